"""Each kind of change to rules and sets reaches the fast path."""

import pytest

from harness.firewall import (
    BACK_ENDS,
    assert_same_counters,
    both,
    chain,
    chatter,
    connect,
    exchange,
    expect,
    nft,
    table,
)
from harness.frames import ACK, TCP, URG, Flow, packet, parsed
from harness.shunt import FAST, wait_until
from harness.verdicts import DROPPED, check


def blocked(twins, *hosts):
    """Of the sources 10.3.0.1 to 10.3.0.4, the fast path drops just these."""
    packets = [packet(src=f"10.3.0.{host}") for host in range(1, 5)]
    left = expect(twins, packets, FAST).left
    assert {1, 2, 3, 4} - {parsed(*frame).src & 0xFF for frame in left} == set(hosts)


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_ipset_changes_are_followed(twins, back_end):
    twins.configure(
        "ipset create live hash:net && ipset create spare hash:net && ipset add spare 10.3.0.2/31",
        f"iptables-{back_end} -A FORWARD -m set --match-set live src -j DROP",
    )
    blocked(twins)
    for change, hosts in [
        ("add live 10.3.0.1", [1]),
        # The number of entries stays the same.
        ("del live 10.3.0.1 && ipset add live 10.3.0.4", [4]),
        ("swap live spare", [2, 3]),
        ("add live 10.3.0.3 nomatch", [2]),
        ("-exist add live 10.3.0.3", [2, 3]),
        ("flush live", []),
    ]:
        twins.configure(f"ipset {change}")
        blocked(twins, *hosts)


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_iptables_changes_are_followed(twins, back_end):
    for change, hosts in [
        ("-A FORWARD -s 10.3.0.1 -j DROP", [1]),
        # The table keeps its size.
        ("-R FORWARD 1 -s 10.3.0.2 -j DROP", [2]),
        ("-t raw -A PREROUTING -s 10.3.0.3 -j DROP", [2, 3]),
        ("-I FORWARD -s 10.3.0.2 -j ACCEPT", [3]),
        ("-P FORWARD DROP", [1, 3, 4]),
    ]:
        twins.configure(f"iptables-{back_end} {change}")
        blocked(twins, *hosts)


def test_nftables_changes_are_followed(twins):
    twins.configure(
        table(
            "set bad { type ipv4_addr; }",
            "map fate { type ipv4_addr : verdict; }",
            chain("forward", "ip saddr vmap @fate", "ip saddr @bad drop", name="c"),
        )
    )
    for change, hosts in [
        ("add element inet t bad { 10.3.0.1, 10.3.0.2 }", [1, 2]),
        ("add element inet t fate { 10.3.0.1 : accept, 10.3.0.3 : drop }", [2, 3]),
        ("delete element inet t bad { 10.3.0.2 }", [3]),
        ("add chain inet t c { policy drop; }", [2, 3, 4]),
        ("add table inet t { flags dormant; }", []),
    ]:
        twins.configure(nft(change))
        blocked(twins, *hosts)


def test_interface_names_are_followed(twins):
    twins.configure(table(chain("forward", 'iifname "eth7*" drop')))
    check(twins, {"before": ([packet()], FAST, 1)})
    twins.configure(
        "ip link set eth0 down && ip link set eth0 name eth70 up",
        lambda device: wait_until(
            lambda: "state UP" in device.wires.run("ip link show wire0"), "the link is up"
        ),
    )
    check(twins, {"after": ([packet()], FAST, DROPPED)})


def test_rules_see_every_packet_of_a_flow(twins):
    rules = [
        "meta length > 1000 counter drop",
        "tcp flags urg counter drop",
        "ip ttl < 5 counter drop",
        "ip6 hoplimit < 5 counter drop",
        "ct state established counter accept",
    ]
    twins.configure(table(chain("forward", *rules)))
    flows = [Flow(client, advancing=False) for client in both(protocol=TCP)]
    connect(twins, flows)
    senders = [send for flow in flows for send in (flow.request, flow.reply)]
    for fields in ({"length": 1001}, {"flags": ACK | URG}, {"ttl": 4}):
        assert len(expect(twins, chatter(flows, 1), FAST).left) == len(senders)
        assert expect(twins, [send(**fields) for send in senders], FAST).left == []
    assert_same_counters(twins)


@pytest.mark.parametrize(
    ("change", "ports"),
    [("add element inet t bad { 1 }", []), ("delete element inet t bad { 2 }", [1] * 4)],
    ids=["tightened", "loosened"],
)
def test_old_rules_decide_nothing_while_the_daemon_is_frozen(twins, change, ports):
    bad = "set bad { type inet_service; elements = { 2 }; }"
    twins.configure(table(bad, chain("forward", "counter", "udp dport @bad drop")))
    packets = both(dport=1) + both(dport=2)
    assert expect(twins, packets, FAST).ports() == [1, 1]
    # The twin goes first, so that the lease is spent on the router under test alone.
    nft(change)(twins.plain)
    twins.shunt.freeze()
    nft(change)(twins.accelerated)
    outcome = exchange(twins, packets)
    twins.shunt.thaw()
    assert (outcome.fast, outcome.ports()) == (0, ports)
    twins.shunt.run("sync")
    assert expect(twins, packets, FAST).ports() == ports
    assert_same_counters(twins)
