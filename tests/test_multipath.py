"""ECMP: every flow must take the next hop that Linux gives it."""

from collections import Counter

import pytest
from scapy.layers.inet import ICMP, IP
from scapy.layers.inet6 import ICMPv6EchoRequest, ICMPv6PacketTooBig, IPv6, IPv6ExtHdrDestOpt

from harness.packets import udp, v4, v6
from harness.shunt import FAST

ROUTES = [
    "ip route replace 10.1.0.0/16 nexthop via 10.0.1.2 nexthop via 10.0.2.2 weight 2",
    "ip route append 2001:db8:100::/48 via 2001:db8:2::2",
]


def groups(kind=""):
    return [
        "sysctl -qw net.ipv4.nexthop_compat_mode=0",
        *[f"ip nexthop add id {n} via 10.0.{n}.2 dev eth{n}" for n in (1, 2)],
        *[f"ip nexthop add id 1{n} via 2001:db8:{n}::2 dev eth{n}" for n in (1, 2)],
        f"ip nexthop add id 4 group 1/2 {kind}",
        f"ip nexthop add id 6 group 11/12 {kind}",
        "ip route replace 10.1.0.0/16 nhid 4",
        "ip route replace 2001:db8:100::/48 nhid 6",
    ]


SETUPS = {"routes": ROUTES, "groups": groups(), "resilient": groups("type resilient buckets 16")}
FLOWS = [
    [v4(udp(sport=n), dst=f"10.1.0.{n}") for n in range(1, 65)],
    [v6(udp(sport=n), dst=f"2001:db8:100::{n}") for n in range(1, 65)],
    [v6(fl=n) for n in range(1, 65)],
    [v6(IPv6ExtHdrDestOpt() / udp(), fl=n) for n in range(1, 65)],
    [v6(ICMPv6EchoRequest(), fl=n) for n in range(1, 65)],
]


@pytest.mark.parametrize("setup", SETUPS)
def test_flows_are_spread_as_by_linux(twins, setup):
    twins.configure(*SETUPS[setup])
    for flows in FLOWS:
        assert set(twins.expect(flows, FAST).ports()) == {1, 2}


def test_icmp_errors_follow_the_flow_that_they_quote(twins):
    twins.configure(*ROUTES)
    errors = [v4(ICMP(type=3) / IP(src=f"10.1.0.{n}") / udp()) for n in range(32)]
    errors += [v6(ICMPv6PacketTooBig() / IPv6(src=f"2001:db8:100::{n}") / udp()) for n in range(32)]
    assert set(twins.expect(errors, "icmp-control").ports()) == {1, 2}


@pytest.mark.parametrize(("setup", "policy"), [("routes", 1), ("routes", 2), ("groups", 3)])
def test_other_hash_policies_leave_only_multipath_hops_to_linux(twins, setup, policy):
    policies = [f"sysctl -qw net.ipv{n}.fib_multipath_hash_policy={policy}" for n in (4, 6)]
    twins.configure(*SETUPS[setup], *policies)
    for flows in FLOWS[:2]:
        assert set(twins.expect(flows, "multipath-hash").ports()) == {1, 2}
    twins.expect([v4(dst="10.0.1.3"), v6(dst="2001:db8:2::3")], FAST)

    twins.configure("ip route replace 10.1.0.0/16 via 10.0.1.2", "ip nexthop flush")
    twins.expect(FLOWS[0], FAST)


def test_a_dead_next_hop_is_avoided(twins):
    twins.configure(*ROUTES, "ip link set eth1 down")
    assert Counter(twins.expect(FLOWS[0] + FLOWS[1], FAST).ports()) == {2: 128}
