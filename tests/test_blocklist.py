"""Drops on the NIC, in emulation. With the daemon killed and its lease over, only the NIC drops."""

import contextlib
import signal
import time
from dataclasses import replace

import pytest

from harness.firewall import (
    assert_same_counters,
    chain,
    dropped,
    exchange,
    expect,
    iptables,
    table,
)
from harness.frames import MORE_FRAGMENTS, packet
from harness.shunt import FAST, LEASE_SECONDS
from harness.twins import Twins

pytestmark = pytest.mark.differential

BLOCKED = [packet(src="10.0.0.7"), packet(True, src="2001:db8::7")]
SETS = [
    "set four { type ipv4_addr; elements = { 10.0.0.7, 10.0.0.8 } }",
    "set six { type ipv6_addr; elements = { 2001:db8::7 } }",
]
DROPS = ["ip saddr @four counter drop", "ip6 saddr @six counter drop"]
TRACKING = chain("input", "ct state invalid drop")


def early(*rules, priority=-300):
    return chain("prerouting", *rules, priority=priority)


@pytest.fixture
def offloading():
    with contextlib.closing(Twins()) as twins:
        twins.shunt.start("--hook xdp --offload emulated --offload-drops")
        yield twins


def on_the_nic(shunt, options="--offload-drops"):
    plan = shunt.json(f"plan --hook xdp --offload emulated {options}")
    return [
        interface["name"]
        for interface in plan["interfaces"]
        for stage in interface["stages"]
        if (stage["stage"], stage["place"]) == ("blocklist", "nic")
    ]


ALL = ["eth0", "eth1", "eth2"]
CASES = {
    "before conntrack": ([early(*DROPS), TRACKING], ALL),
    "with no conntrack": ([early(*DROPS, priority=0)], ALL),
    "on ingress": ([chain("ingress device eth1", *DROPS)], ["eth1"]),
    "for one interface": ([early("iifname eth1 ip saddr @four drop")], ["eth1"]),
    "behind a rule for one interface": ([early("iifname eth0 accept", *DROPS)], ALL[1:]),
    "after conntrack": ([early(*DROPS, priority=0), TRACKING], []),
    "in the forward chain": ([chain("forward", *DROPS)], []),
    "behind an exception": ([early("udp dport 53 accept", *DROPS)], []),
    "behind a counter": ([early("counter", *DROPS)], []),
    "for one port": ([early("ip saddr @four udp dport 53 drop")], []),
    "logged": ([early("ip saddr @four log drop")], []),
    "negated": ([early("ip saddr != @four drop")], []),
    "a network": ([early("ip saddr 10.0.0.0/24 drop")], []),
}


def test_only_what_cannot_change_the_result_goes_to_the_nic(device, shunt):
    found = {}
    for name, (chains, _) in CASES.items():
        device.router.run("nft flush ruleset")
        table(*SETS, *chains)(device)
        found[name] = [port for port in on_the_nic(shunt) if port in ALL]
    assert found == {name: ports for name, (_, ports) in CASES.items()}


def test_it_takes_the_option_and_the_plan_says_why(device, shunt):
    table(*SETS, early(*DROPS))(device)
    assert on_the_nic(shunt, options="") == []
    assert "linger there until the daemon removes it" in shunt.run("plan --nic agilio-cx")


@pytest.mark.parametrize("hook", ["prerouting", "ingress device eth0"])
def test_drops_and_counters_are_those_of_linux(offloading, hook):
    offloading.configure(table(*SETS, chain(hook, *DROPS, priority=-300)))
    padded = [replace(blocked, padding=9) for blocked in BLOCKED]
    # The host would have left these to Linux.
    expiring = [replace(blocked, ttl=1) for blocked in BLOCKED]
    assert expect(offloading, BLOCKED + padded + expiring, FAST).left == []
    assert dropped(offloading.shunt) == 6
    assert expect(offloading, [packet(), packet(True)], FAST).ports() == [1, 1]

    frame = bytes(BLOCKED[0])
    offloading.expect(b"\x06" + frame[1:], "other-mac")
    offloading.expect([frame[:24] + b"\0\0" + frame[26:], frame[:-1]], "bad-header")
    exchange(offloading, [replace(BLOCKED[0], fragment=MORE_FRAGMENTS, length=44)])
    assert_same_counters(offloading)

    offloading.configure("nft delete element inet t four { 10.0.0.7 }")
    assert expect(offloading, BLOCKED, FAST).ports() == [1]
    assert_same_counters(offloading)


@pytest.mark.parametrize(
    ("ending", "lingers"), [(signal.SIGKILL, True), (signal.SIGTERM, False)], ids=["kill", "term"]
)
def test_entries_outlive_only_a_daemon_that_is_killed(offloading, ending, lingers):
    offloading.configure(
        "ipset create s hash:ip && ipset add s 10.0.0.7",
        iptables("legacy", False, raw=["-A PREROUTING -m set --match-set s src -j DROP"]),
    )
    offloading.shunt.end(ending)
    time.sleep(LEASE_SECONDS + 0.2)
    assert exchange(offloading, BLOCKED[:1]).fast == lingers


@pytest.mark.heavy
def test_the_host_drops_what_the_nic_has_no_room_for(offloading):
    sources = [f"10.{8 + (n >> 16)}.{n >> 8 & 255}.{n & 255}" for n in range(70_000)]
    many = f"set four {{ type ipv4_addr; elements = {{ {', '.join(sources)} }}; }}"
    offloading.configure(table(many, early(DROPS[0])))
    samples = [packet(src=source) for source in sources[1::500]]
    assert expect(offloading, [*samples, packet()], FAST).ports() == [1]
    assert_same_counters(offloading)
