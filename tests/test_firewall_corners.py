"""Rule sets that are small, or shaped so that one shortcut of the fast path decides the result."""

import re
from pathlib import Path

import pytest

from harness.firewall import assert_same_counters, chatter, exchange, expect, nft
from harness.frames import ACK, SYN, TCP, Flow, packet, parsed
from harness.shunt import FAST

FORWARD, PREROUTING, INGRESS = "forward", "prerouting", "ingress device eth0"


def chain(hook, *rules, family="inet", declarations=""):
    head = f"type filter hook {hook} priority 0"
    lines = [f"table {family} t {{", declarations, f"chain {hook.split()[0]}_chain {{", head]
    return nft("\n".join([*lines, *rules, "}", "}"]))


ON_LINK = """set -e
ip route add 2001:db8:7::/64 dev eth1
ip neighbour add 2001:db8:7:: lladdr 02:00:00:00:01:02 dev eth1
"""

# Each is the only rule: its hook, the match, a packet that meets it, and further configuration.
LONE_RULES = {
    "ipv6 next header": (FORWARD, "ip6 nexthdr udp", packet(True)),
    "ipv6 payload length": (FORWARD, "ip6 length 60", packet(True, length=100)),
    "padded length at ingress": (INGRESS, "meta length 46", packet(padding=18)),
    "bytes after the ipv4 header": (FORWARD, "meta nfproto ipv4 @nh,176,16 2000", packet()),
    "ipv4 checksum after the hop": (
        FORWARD,
        f"ip checksum {int.from_bytes(bytes(packet(ttl=63))[24:26])}",
        packet(),
    ),
    "anycast address of an on-link route": (
        FORWARD,
        "fib daddr type anycast",
        packet(True, dst="2001:db8:7::"),
        ON_LINK,
    ),
}


@pytest.mark.parametrize("name", LONE_RULES)
def test_a_lone_rule_drops_what_it_matches(twins, name):
    hook, match, sent, *steps = LONE_RULES[name]
    twins.configure(*steps, chain(hook, f"{match} counter drop"))
    assert exchange(twins, [sent]).left == []
    assert_same_counters(twins)


def test_the_first_matching_rule_decides_among_many_for_each_address(twins):
    """Rules that differ only in ranges and negations share a hash, and overflow their bucket."""
    known = [f"10.3.{n}.{n * 37 % 251}" for n in range(100)]
    rules = ["ip id != 0 drop"]
    for host in known:
        rules += [f"ip saddr {host} ip id != 0 ip ttl != {n} drop" for n in range(1, 5)]
        rules += [f"ip saddr {host} accept"]
    rules += ["ip id != 7 drop"]
    rules += [f"ip saddr 10.4.{n // 7}.{n * 41 % 251} accept" for n in range(1000)]
    twins.configure(chain(FORWARD, *rules, family="ip"))
    assert len(expect(twins, [packet(src=host) for host in known], FAST).left) == len(known)


LOOP = """set -e
ip link add there type veth peer back address 02:00:00:00:09:02
ip link set there up
ip link set back up
ethtool -K back gro on
ip route add 10.1.0.0/16 via 10.9.0.2 dev there onlink table 9
ip neighbour add 10.9.0.2 lladdr 02:00:00:00:09:02 dev there
ip rule add iif eth0 table 9
until ip link show there | grep -q 'state UP'; do sleep 0.1; done
"""


def test_a_mark_crosses_a_veth_pair_inside_the_namespace(twins):
    rules = ["iifname eth0 meta mark set 1", "iifname back meta mark 1 counter drop"]
    twins.configure(LOOP, chain(FORWARD, *rules, family="ip"))
    assert exchange(twins, [packet()]).left == []


def seconds_left(device):
    return int(re.match(r"tcp +6 (\d+)", device.router.run("conntrack -L -p tcp"))[1])


def test_a_connection_handed_over_with_data_in_flight_keeps_its_timeout(twins):
    """Linux cuts the timeout to five minutes for as long as it has seen no ACK of the data."""
    twins.configure(chain(FORWARD, "ct state invalid drop"))
    flow = Flow(packet(protocol=TCP))
    [left] = exchange(twins, [flow.request(SYN)]).left
    flow.arrived(parsed(*left))
    exchange(twins, [flow.reply(SYN | ACK), flow.request(payload=b"hello")])
    twins.shunt.run("sync")
    expect(twins, chatter([flow], rounds=30, payload=bytes(1400)), FAST)
    twins.shunt.run("stop")
    twins.shunt.process.wait(60)
    exchange(twins, [*chatter([flow]), flow.request()])
    in_linux, with_shunt = map(seconds_left, twins.devices)
    assert with_shunt == pytest.approx(in_linux, abs=60)


def test_a_jump_follows_its_chain_when_two_swap_names(twins):
    targets = "chain a { drop; }\nchain b { accept; }"
    twins.configure(
        chain(FORWARD, "udp dport 1 jump a", "udp dport 2 jump b", declarations=targets)
    )
    swap = " && ".join(f"nft rename chain inet t {names}" for names in ("a c", "b a", "c b"))
    twins.shunt.freeze()
    twins.change(swap)
    twins.shunt.thaw()
    twins.shunt.run("sync")
    assert expect(twins, [packet(dport=1), packet(dport=2)], FAST).ports() == [1]


def test_no_next_header_is_in_no_ipset_with_ports(twins):
    """ipv6_skip_exthdr() fails for it, so ip_set_get_ip6_port() finds no protocol."""
    twins.configure(
        "ipset create bad hash:ip,port family inet6 && ipset add bad 2001:db8::2,59:0",
        "ip6tables-legacy -A FORWARD -m set --match-set bad src,src -j DROP",
    )
    assert exchange(twins, [packet(True, protocol=59)]).ports() == [1]


def test_a_route_lookup_sees_the_mark_that_its_own_rule_has_set(twins):
    twins.configure(
        "ip -4 rule add fwmark 7 table 7 && ip -4 route add blackhole 10.0.0.0/24 table 7",
        "ip -6 rule add fwmark 7 table 7 && ip -6 route add blackhole 2001:db8::/64 table 7",
        chain(PREROUTING, "udp dport 1 meta mark set 7 fib saddr . mark . iif oif missing drop"),
    )
    assert expect(twins, [packet(dport=1), packet(True, dport=1)], "firewall").left == []
    assert expect(twins, [packet(), packet(True)], FAST).ports() == [1, 1]


STILL_FAST = {
    "anonymous chain": [chain(FORWARD, "udp dport 1 jump { counter; }")],
    "reverse path beside a rule for other marks": [
        "ip -4 rule add fwmark 0x80000/0xff0000 table main",
        "ip -6 rule add fwmark 0x80000/0xff0000 table main",
        chain(PREROUTING, "fib saddr . mark . iif oif missing drop"),
    ],
}


@pytest.mark.parametrize("name", STILL_FAST)
def test_ordinary_packets_stay_fast(twins, name):
    twins.configure(*STILL_FAST[name])
    assert expect(twins, [packet(), packet(True)], FAST).ports() == [1, 1]


def test_rules_share_a_verdict_map(twins):
    elements = ", ".join(f"10.5.{n // 256}.{n % 256} : drop" for n in range(10_000))
    shared = f"map fate {{ type ipv4_addr : verdict; elements = {{ {elements} }}; }}"
    rules = [f"udp dport {n} ip saddr vmap @fate" for n in range(50)]
    twins.configure(chain(FORWARD, *rules, declarations=shared))
    status = Path(f"/proc/{twins.shunt.process.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) < 200_000
