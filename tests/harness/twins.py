"""The differential fixture: two identical routers, one with shunt, that must behave alike."""

import re
import select
from collections import Counter
from dataclasses import dataclass

from scapy.layers.l2 import Ether

from harness.device import Device, drain
from harness.shunt import FAST, Shunt

QUIET_SECONDS = 0.02
PORT = re.compile(r"eth\d+")
IPV4, IPV6, VLAN = b"\x08\x00", b"\x86\xdd", b"\x81\x00"
MLD_ROUTERS = bytes.fromhex("333300000016")
ICMP, ICMPV6 = 1, 58


@dataclass
class Outcome:
    # (port, frame) for everything that left the router with shunt.
    left: list
    # How many frames took the fast path, and how many the slow one.
    fast: int
    slow: int

    def ports(self):
        return sorted(port for port, _ in self.left)


def made_by_router(frame):
    """Whether the source is one of the router's own addresses."""
    if frame[12:14] == IPV4:
        return frame[26:28] == b"\x0a\x00" and frame[29] == 1
    return frame[12:14] == IPV6 and (
        frame[22:24] == b"\xfe\x80" or frame[28:38] == bytes(9) + b"\1"
    )


def comparable(frames, unlimited_icmp):
    """What left a router, without what differs by chance between two plain ones."""
    kept = Counter()
    for wire, frame in frames:
        if frame[12:14] == VLAN:
            wire, frame = f"{wire} tag {frame[14:16].hex()}", frame[:12] + frame[16:]
        ipv4 = frame[12:14] == IPV4
        if frame[:6] == MLD_ROUTERS:
            continue
        icmp_type = frame[34:35] if ipv4 else frame[54:55]
        is_icmp = frame[23] == ICMP if ipv4 else frame[12:14] == IPV6 and frame[20] == ICMPV6
        if is_icmp and made_by_router(frame):
            if not unlimited_icmp:
                # The clock decides how many of these a host gets, but it always gets the first.
                kept[wire, (frame[30:34] if ipv4 else frame[38:54]).hex(), icmp_type.hex()] = 1
                continue
            if ipv4:
                # Its IP ID is random, and the header checksum with it.
                frame = frame[:18] + bytes(2) + frame[20:24] + bytes(2) + frame[26:]
        kept[wire, frame] += 1
    return kept


def describe(frames):
    return [
        f"{count} x {wire} {Ether(rest[0]).summary()} {rest[0].hex()}"
        if isinstance(rest[0], bytes)
        else f"{wire} ICMP {rest}"
        for (wire, *rest), count in list(frames.items())[:5]
    ]


class Twins:
    def __init__(self, hook="xdp"):
        self.hook = hook
        self.plain, self.accelerated = self.devices = Device(), Device()
        self.shunt = Shunt(self.accelerated.router)

    def close(self):
        try:
            self.shunt.close()
        finally:
            for device in self.devices:
                device.close()

    def change(self, *steps):
        """Takes each step on both: a shell line in the router, or a function of the device."""
        for device in self.devices:
            for step in steps:
                step(device) if callable(step) else device.router.run(step)

    def configure(self, *steps):
        self.change(*steps)
        self.shunt.run("sync")

    def send(self, frames, port=0, exact_icmp=True):
        """Sends `frames` into both, and asserts that the same comes out. Needs no daemon."""
        frames = [bytes(frame) for frame in frames]
        return self.observe(
            lambda device: [device.send(frame, port) for frame in frames], exact_icmp, frames
        )

    def observe(self, action, exact_icmp=True, sent=()):
        self.collect(0)
        for device in self.devices:
            action(device)
        (plain_left, plain_saw), (left, saw) = self.collect(QUIET_SECONDS)

        expected, got = comparable(plain_left, exact_icmp), comparable(left, exact_icmp)
        assert not describe(expected - got), (
            f"only Linux sent these, for {describe(got - expected)}"
        )
        assert not describe(got - expected), "only the router with shunt sent these"
        as_sent = set(sent)
        # Some kernels write a tunnel's ECN bits into the copy that the tap holds.
        unlike = Counter(seen for seen in saw if seen[1] not in as_sent) - Counter(plain_saw)
        assert not describe(unlike), "Linux got these altered"
        left = [(int(wire[4:]), frame) for wire, frame in left if frame[:6] != MLD_ROUTERS]
        return Outcome(left, fast=len(plain_saw) - len(saw), slow=len(saw))

    def collect(self, quiet):
        """For each device, what left it and what its Linux saw arrive on a port."""
        taps = {tap: [] for d in self.devices for tap in (d.wire_tap, d.linux_tap)}
        while ready := select.select(list(taps), [], [], quiet)[0]:
            for tap in ready:
                taps[tap] += drain(tap)
        return [
            (taps[d.wire_tap], [seen for seen in taps[d.linux_tap] if PORT.fullmatch(seen[0])])
            for d in self.devices
        ]

    def paths_of(self, action):
        """The outcome of `action`, and the paths that shunt counted meanwhile."""
        before, received = self.shunt.paths(), self.accelerated.received_by_ip()
        outcome = action()
        paths = self.shunt.paths() - before
        if self.hook == "tc":
            # Taps come before TC, so IP's own counters are the witness.
            outcome.fast, outcome.slow = paths[FAST], paths.total() - paths[FAST]
            assert self.accelerated.received_by_ip() - received <= outcome.slow, (
                "IP got fast packets"
            )
        assert paths[FAST] == outcome.fast, "shunt's count disagrees with what Linux saw"
        return outcome, paths

    def expect(self, frames, path, port=0):
        """Sends a frame or a list, all of which must take `path`: FAST, or a reason."""
        frames = frames if isinstance(frames, list) else [frames]
        outcome, paths = self.paths_of(lambda: self.send(frames, port))
        assert paths == {path: len(frames)}
        return outcome
