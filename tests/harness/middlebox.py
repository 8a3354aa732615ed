"""`shunt rule` on the test router, and the packets of a connection through it."""

import contextlib
import json
import select
from collections import Counter
from dataclasses import dataclass, replace

import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP, fragment
from scapy.layers.inet6 import (
    ICMPv6DestUnreach,
    ICMPv6EchoReply,
    ICMPv6EchoRequest,
    IPv6,
    IPv6ExtHdrFragment,
    fragment6,
)
from scapy.layers.l2 import Ether

from harness.device import Device, drain
from harness.packets import ether, mac
from harness.shunt import BINARY, FAST, Shunt
from harness.twins import QUIET_SECONDS

HOOKS = ["xdp", "tc"]
INSIDE, OUTSIDE = 0, 1
ENABLE = ["enable eth0", "enable eth1", "enable eth2"]
PATIENCE_SECONDS = 10


@dataclass(frozen=True)
class Ends:
    """One direction of a connection. Its methods build IP packets."""

    src: str
    dst: str
    sport: int = 1000
    dport: int = 2000

    @classmethod
    def of(cls, packet):
        return cls(packet.src, packet.dst, packet.sport, packet.dport)

    @property
    def six(self):
        return ":" in self.src

    def but(self, **changes):
        return replace(self, **changes)

    def reversed(self):
        return Ends(self.dst, self.src, self.dport, self.sport)

    def ip(self, **fields):
        return (IPv6 if self.six else IP)(src=self.src, dst=self.dst, **fields)

    def udp(self, payload=b"payload", **ip_fields):
        return self.ip(**ip_fields) / UDP(sport=self.sport, dport=self.dport) / payload

    def fragments(self, identification):
        """A datagram in three parts."""
        data = bytes(range(200))
        if self.six:
            header = self.ip() / IPv6ExtHdrFragment(id=identification)
            return fragment6(header / self.udp(data).payload, 128)
        return fragment(self.udp(data, id=identification), 80)

    def tcp(self, flags="A", **fields):
        return self.ip() / TCP(sport=self.sport, dport=self.dport, flags=flags, **fields)

    def ping(self, identifier, reply=False):
        if self.six:
            echo = ICMPv6EchoReply if reply else ICMPv6EchoRequest
            return self.ip() / echo(id=identifier, data=b"ping")
        return self.ip() / ICMP(type=0 if reply else 8, id=identifier) / b"ping"

    def unreachable(self, packet, keep=None):
        """An ICMP error that quotes `packet`, or only `keep` bytes behind its IP header."""
        end = None if keep is None else (40 if self.six else 20) + keep
        error = ICMPv6DestUnreach(code=4) if self.six else ICMP(type=3, code=3)
        return self.ip() / error / bytes(packet)[:end]


@dataclass(frozen=True)
class Family:
    """What differs between IPv4 and IPv6. Rules name these as `{ip}-saddr {client}`."""

    ip: str
    client: str
    neighbour: str
    # These two end where a host's number would follow. The pool is nobody's own.
    servers: str
    pool: str
    # The length of a prefix of four addresses.
    four: int

    @property
    def ends(self):
        return Ends(self.client, f"{self.servers}9")

    @property
    def public(self):
        return f"{self.pool}1"

    def fill(self, text):
        return text.format(public=self.public, **vars(self))


IPV4 = Family("ip", "10.0.0.2", "10.0.0.3", "10.1.0.", "10.99.0.", 30)
IPV6 = Family("ip6", "2001:db8::2", "2001:db8::3", "2001:db8:100::", "2001:db8:9900::", 126)
both_families = pytest.mark.parametrize("family", [IPV4, IPV6], ids=["ipv4", "ipv6"])


def routed(packet, port):
    """The frame in which `packet` leaves by `port`."""
    packet = packet.copy()
    if isinstance(packet, IP):
        packet.ttl -= 1
    else:
        packet.hlim -= 1
    host = 3 if packet.dst in (IPV4.neighbour, IPV6.neighbour) else 2
    return bytes(ether(src=mac(port), dst=mac(port, host)) / packet)


def ip_of(frame):
    return (IP if frame[12:14] == b"\x08\x00" else IPv6)(frame[14:])


class Middlebox:
    def __init__(self, device, shunt):
        self.device, self.shunt = device, shunt

    def attempt(self, *words, **options):
        """Runs `shunt rule` with each of `words` as one argument."""
        return self.device.router.attempt([BINARY, "rule", *map(str, words)], **options)

    def run(self, *words, **options):
        return self.device.router.run([BINARY, "rule", *map(str, words)], **options)

    def json(self, *words):
        return json.loads(self.run(*words, "--json"))

    def load(self, *lines, family=None):
        """Rules that are there already keep their hits and connections."""
        text = "".join(f"{line}\n" for line in lines)
        self.run("load", "-", input=family.fill(text) if family else text)

    def start_over(self, *lines, family=None):
        self.run("flush")
        self.load(*lines, family=family)

    def hits(self):
        return [rule["hits"] for rule in self.json("list")["rules"]]

    def connections(self):
        return self.json("show", "connections", "verbose")["connections"]

    @contextlib.contextmanager
    def counting(self, **expected):
        """In the `with` block, the middlebox's counters grow by this much and no more."""
        before = Counter(self.json("list")["counters"])
        yield
        grown = Counter(self.json("list")["counters"]) - before
        assert grown == Counter(expected), grown

    @contextlib.contextmanager
    def all_fast(self):
        before = self.shunt.paths()
        yield
        paths = self.shunt.paths() - before
        assert set(paths) == {FAST}, paths

    def left(self, at_least=0):
        """(port, frame) for each unicast frame that has left since the last call."""
        tap, frames = self.device.wire_tap, []
        wait = PATIENCE_SECONDS if at_least else QUIET_SECONDS
        while select.select([tap], [], [], wait)[0]:
            frames += [(int(wire[4:]), frame) for wire, frame in drain(tap) if not frame[0] & 1]
            if 0 < at_least <= len(frames):
                break
        return frames

    def send(self, packet, port=INSIDE):
        self.device.send(bytes(ether(port) / packet), port)

    def through(self, packet, port=INSIDE):
        """The one frame that `packet` becomes on the other side."""
        drain(self.device.wire_tap)
        self.send(packet, port)
        left = self.left(at_least=1)
        assert [port for port, _ in left] == [1 - port], f"{packet!r} left as {left}"
        return left[0][1]

    def expect(self, packet, becomes=None, port=INSIDE):
        """`packet` leaves on the other side as exactly `becomes`, or else as it came."""
        got = self.through(packet, port)
        expected = routed(packet if becomes is None else becomes, 1 - port)
        assert got == expected, f"\nexpected {Ether(expected)!r}\n     got {Ether(got)!r}"

    def expect_back(self, packet, becomes=None):
        self.expect(packet, becomes, OUTSIDE)

    def expect_dropped(self, *packets, port=INSIDE):
        drain(self.device.wire_tap)
        for packet in packets:
            self.send(packet, port)
        left = [ip_of(frame) for _, frame in self.left()]
        assert left == [], left

    def open(self, ends, build=Ends.udp):
        """Sends `build(ends)`, of which only addresses and ports may change. Returns those."""
        got = self.through(build(ends))
        seen = Ends.of(ip_of(got))
        assert got == routed(build(seen), OUTSIDE), repr(ip_of(got))
        return seen

    def shake_hands(self, ends):
        seen = self.open(ends, lambda ends: ends.tcp("S"))
        self.expect_back(seen.reversed().tcp("SA"), ends.reversed().tcp("SA"))
        self.expect(ends.tcp(), seen.tcp())
        return seen


@contextlib.contextmanager
def running_middlebox(arguments, steps=()):
    """A router whose three ports are enabled. Each of `steps` gets the device first."""
    with contextlib.closing(Device()) as device, contextlib.closing(Shunt(device.router)) as shunt:
        for step in steps:
            step(device)
        shunt.start(arguments)
        box = Middlebox(device, shunt)
        box.load(*ENABLE)
        yield box
