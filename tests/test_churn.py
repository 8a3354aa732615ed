"""Numbered packets flow while the configuration and the daemon change at random."""

import contextlib
import os
import random
import re
import signal
import time
from pathlib import Path

import pytest

from harness.device import drain
from harness.frames import packet
from harness.packets import mac
from harness.shunt import BINARY, FAST, LEASE_SECONDS
from harness.streams import Paced

# Each is made by the first command and undone by the second. None may touch the numbered packets,
# apart from the port by which they leave.
TOGGLES = [
    ("ip route add 10.1.0.0/24 via 10.0.2.2", "ip route del 10.1.0.0/24"),
    ("ip route add 2001:db8:100::/64 via 2001:db8:2::2", "ip route del 2001:db8:100::/64"),
    ("ip rule add from 10.9.0.0/16 table 9", "ip rule del from 10.9.0.0/16"),
    ("ip address add 10.8.0.1/24 dev eth1", "ip address del 10.8.0.1/24 dev eth1"),
    ("ip neigh add 10.0.1.9 lladdr 2:0:0:0:1:9 dev eth1", "ip neigh del 10.0.1.9 dev eth1"),
    (
        "iptables -A FORWARD -p udp --dport 9 -j DROP",
        "iptables -D FORWARD -p udp --dport 9 -j DROP",
    ),
    ("ip6tables-legacy -A FORWARD -p tcp -j DROP", "ip6tables-legacy -F"),
    ("iptables -t nat -A POSTROUTING -o none -j MASQUERADE", "iptables -t nat -F"),
    (
        "nft 'table inet t { chain c { type filter hook forward priority 1; udp dport 7 log; }; }'",
        "nft delete table inet t",
    ),
    ("ip link add new up type veth peer far; ip link set far up", "ip link del new"),
    ("ip link set spare master br0", "ip link set spare nomaster"),
    ("ip link add br1 up type bridge", "ip link del br1"),
    ("ip link set spare mtu 1400", "ip link set spare mtu 1500"),
    ("sysctl net.ipv4.conf.eth0.rp_filter=2", "sysctl net.ipv4.conf.eth0.rp_filter=0"),
    (f"{BINARY} stage add protocols", f"{BINARY} stage remove protocols"),
    (f"{BINARY} rule add udp-dport 9 drop", f"{BINARY} rule flush"),
    (f"{BINARY} rule enable eth0", f"{BINARY} rule disable eth0"),
]
# For so long the daemon keeps a program that is on no hook.
SPARE_SECONDS = 5
MISHAPS = ["kill", "restart", "freeze", "reload", "upgrade"]


class Churn:
    def __init__(self, device, shunt, hook, seed):
        self.device, self.shunt, self.options = device, shunt, f"--hook {hook}"
        self.chance = random.Random(seed)
        self.made = set()
        device.router.ip(["link add br0 up type bridge", "link add spare up type veth peer other"])
        device.router.ip(["link set other up"])
        shunt.start(self.options)

    def toggle(self, index):
        self.device.router.run(TOGGLES[index][index in self.made])
        self.made ^= {index}

    def change(self, count):
        for _ in range(count):
            self.toggle(self.chance.randrange(len(TOGGLES)))
            if self.chance.random() < 0.3:
                self.shunt.run("sync")

    def undo(self):
        for index in sorted(self.made):
            self.toggle(index)
        self.shunt.run("sync")

    def suffer(self, mishap, previous):
        shunt = self.shunt
        if mishap == "reload":
            shunt.run("reload")
        elif mishap == "freeze":
            shunt.freeze()
            self.toggle(0)
            time.sleep(self.chance.choice([0.1, LEASE_SECONDS + 0.2]))
            shunt.thaw()
        else:
            shunt.end(signal.SIGKILL if mishap == "kill" else signal.SIGTERM)
            if mishap == "upgrade":
                shunt.start(self.options, previous)
                time.sleep(0.3)
                shunt.end(signal.SIGTERM)
            self.toggle(0)
            shunt.start(f"{self.options} --offload {self.chance.choice(['off', 'emulated'])}")


def numbered(number):
    return packet(bool(number % 2), sport=1000 + number % 7, payload=number.to_bytes(8) * 4)


def arrivals(device):
    """The numbers that have left since the last call, each of them checked."""
    for wire, frame in drain(device.wire_tap):
        number = int.from_bytes(frame[-8:])
        if frame[-32:] == frame[-8:] * 4 and frame[0] & 1 == 0:
            expected, port = numbered(number), int(wire[-1])
            expected.ttl -= 1
            macs = bytes.fromhex((mac(port, 2) + mac(port)).replace(":", ""))
            assert (port > 0, frame) == (True, macs + bytes(expected)[12:]), number
            yield number


@pytest.fixture
def changes(request):
    return request.config.getoption("changes")


@pytest.mark.parametrize("hook", ["xdp", "tc"])
def test_no_packet_is_lost_doubled_or_changed(device, shunt, hook, changes, request):
    previous = request.config.getoption("previous") or BINARY
    churn, fast, sent = Churn(device, shunt, hook, changes), 0, 0
    for turn in range(max(changes // 30, len(MISHAPS))):
        first = sent
        with Paced(
            lambda n, first=first: device.send(bytes(numbered(first + n)), 0), 0.0005
        ) as stream:
            churn.change(15)
            fast += shunt.paths()[FAST]
            churn.suffer(MISHAPS[turn % len(MISHAPS)], previous)
            churn.change(15)
        sent += stream.sent
        time.sleep(0.1)
        assert sorted(arrivals(device)) == list(range(first, sent)), f"turn {turn}"
        drain(device.linux_tap)
    assert fast > 0
    print(f"{hook}: {sent} packets, none lost")


def holdings(shunt):
    process = Path(f"/proc/{shunt.process.pid}")
    texts = [file.read_text() for file in (process / "fdinfo").iterdir()]
    status = (process / "status").read_text()
    return {
        "descriptors": len(os.listdir(process / "fd")),
        "maps": sum("map_id" in text for text in texts),
        "programs": sum("prog_id" in text for text in texts),
        "threads": int(re.search(r"Threads:\s+(\d+)", status)[1]),
        "kilobytes": int(re.search(r"RssAnon:\s+(\d+)", status)[1]),
    }


def test_the_daemon_does_not_grow(device, shunt, changes):
    churn = Churn(device, shunt, "xdp", 1)
    # Some maps are made at their first use.
    for index in range(len(TOGGLES)):
        churn.toggle(index)
        shunt.run("sync")

    def at_rest():
        churn.undo()
        time.sleep(SPARE_SECONDS + 2)
        samples = []
        while len(samples) < 5:
            # Each poll opens files for a moment.
            with contextlib.suppress(FileNotFoundError):
                samples.append(holdings(shunt))
            time.sleep(0.1)
        return {name: min(sample[name] for sample in samples) for name in samples[0]}

    early = at_rest()
    churn.change(changes)
    late = at_rest()
    print(f"{early}, and after {changes} changes {late}")
    assert late.pop("kilobytes") < early.pop("kilobytes") + 16_384
    assert {name: count for name, count in late.items() if count > early[name]} == {}
