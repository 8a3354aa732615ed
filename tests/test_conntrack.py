"""Connection tracking: Linux makes the entries, and the fast path must keep them true."""

import contextlib
import os
import re
import time
from dataclasses import replace

import pytest

from harness.firewall import (
    BACK_ENDS,
    assert_same_counters,
    chatter,
    connect,
    dropped,
    exchange,
    expect,
    iptables,
)
from harness.frames import (
    ACK,
    FIN,
    ICMP,
    ICMPV6,
    MORE_FRAGMENTS,
    RST,
    SYN,
    TCP,
    UDP,
    Flow,
    packet,
    parsed,
)
from harness.gateway import (
    EXTENSION,
    HANDOVER,
    STATE,
    assert_carried,
    entries,
    flows_of,
    gateway,
    nat_rules,
    sysctl,
)
from harness.shunt import FAST, wait_until
from harness.twins import Twins


def test_a_tcp_flow_is_fast_between_its_handshake_and_its_end(twins):
    twins.configure(gateway())
    for flow in flows_of(TCP):
        [left] = expect(twins, [flow.request(SYN)], STATE).left
        flow.arrived(parsed(*left))
        expect(twins, [flow.reply(SYN | ACK)], STATE)
        expect(twins, [flow.request()], STATE, HANDOVER)
        twins.shunt.run("sync")
        assert_carried(twins, [flow])
        ending = [flow.request(FIN | ACK), flow.reply(), flow.reply(FIN | ACK), flow.request()]
        assert len(expect(twins, ending, STATE).left) == len(ending)
    assert entries(twins.accelerated) == entries(twins.plain)
    assert_same_counters(twins)


@pytest.mark.heavy
def test_in_a_flood_of_connections_only_long_ones_are_handed_over(device, shunt):
    def fast_among(segments):
        before = shunt.paths()[FAST]
        for segment in segments:
            device.send(bytes(segment), segment.port)
        shunt.run("sync")
        return shunt.paths()[FAST] - before

    device.router.run("iptables -A FORWARD -m conntrack --ctstate INVALID -j DROP")
    shunt.start()
    flows = [Flow(packet(protocol=TCP, sport=10_000 + n)) for n in range(20_000)]
    for flow in flows:
        flow.arrived(replace(flow.client, port=1))
    cpus = os.sched_getaffinity(0)
    # Each CPU has its own budget, and works where the sender does.
    os.sched_setaffinity(0, {min(cpus)})
    try:
        opening = [(f.request(SYN), f.reply(SYN | ACK), f.request()) for f in flows]
        assert fast_among(segment for handshake in opening for segment in handshake) == 0
        assert 4096 <= fast_among(flow.request() for flow in flows) < len(flows)
        fast_among(chatter(flows[-1:], 32))
        assert fast_among(chatter(flows[-1:], 5)) == 10
    finally:
        os.sched_setaffinity(0, cpus)


def test_a_udp_flow_is_fast_after_its_first_reply_and_becomes_assured(twins):
    twins.configure(gateway(), sysctl(udp_timeout=300))
    flows = flows_of(UDP)
    for flow in flows:
        left = expect(twins, [flow.request()] * 3, STATE).left
        flow.arrived(parsed(*left[0]))
        expect(twins, [flow.reply()], STATE)
    assert_carried(twins, flows)
    time.sleep(2.5)
    assert_carried(twins, flows)
    assert ["ASSURED" in entry for entry in entries(twins.accelerated)] == [True, True]
    expect(twins, chatter(flows), FAST)


def test_packets_that_conntrack_must_see_itself(twins):
    twins.configure(gateway())
    flows = flows_of(UDP)
    connect(twins, flows)
    for flow in flows:
        six = flow.client.six
        ping = Flow(packet(six, protocol=ICMPV6 if six else ICMP, icmp_type=128 if six else 8))
        connect(twins, [ping])
        assert len(expect(twins, chatter([ping], 2), STATE).left) == 4
        stranger = replace(flow.client, port=2, sport=9)
        assert expect(twins, [stranger], STATE).left == []
        # Linux holds it back until the rest has come.
        fragment = flow.request(fragment=MORE_FRAGMENTS, payload=bytes(1232))
        assert expect(twins, [fragment], STATE).left == []


def test_what_comes_before_conntrack_needs_no_entry(twins):
    early = ["udp dport 53 counter notrack", "udp dport 19 counter drop"]
    twins.configure(gateway("ct state untracked counter accept", before=early))
    untracked = [packet(six, dport=53) for six in (False, True)]
    left = expect(twins, untracked, FAST).left
    assert {parsed(*frame).src for frame in left} == {sent.src for sent in untracked}
    assert expect(twins, [packet(six, dport=19) for six in (False, True)], FAST).left == []
    assert entries(twins.accelerated) == []
    assert_same_counters(twins)


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_iptables_conntrack_matches(twins, back_end):
    matches = [f"conntrack --ctstate {state}" for state in ("SNAT", "DNAT", "NEW", "UNTRACKED")]
    matches += [
        f"conntrack --ctstatus {status}" for status in ("ASSURED", "SEEN_REPLY", "EXPECTED")
    ]
    matches += ["conntrack ! --ctstate INVALID", "state --state ESTABLISHED", "connmark --mark 0"]
    raw = [
        "-A PREROUTING -p udp --dport 53 -j CT --notrack",
        "-A PREROUTING -p udp --dport 54 -j NOTRACK",
    ]
    twins.configure(
        nat_rules(back_end, False),
        iptables(back_end, False, raw=raw, filter=[f"-A FORWARD -m {match}" for match in matches]),
    )
    flows = [Flow(packet(protocol=TCP, sport=sport)) for sport in (1000, 1001, 1004, 1006)]
    connect(twins, flows)
    assert_carried(twins, flows)
    assert expect(twins, [packet(dport=53), packet(dport=54)], FAST).ports() == [1, 1]
    assert_same_counters(twins)


def test_linux_accepts_replies_to_data_that_it_never_saw(twins):
    twins.configure(gateway("iifname eth1 tcp sport 2000 log"))
    flows = flows_of(TCP)
    connect(twins, flows)
    for flow in flows:
        # Many windows' worth.
        packets = chatter([flow], rounds=50, payload=bytes(1000))
        outcome = expect(twins, packets, FAST, "firewall")
        assert (outcome.fast, len(outcome.left)) == (50, 100)
    assert_same_counters(twins)


def test_fin_and_rst_are_valid_after_many_windows(twins):
    twins.configure(gateway())
    endings = {
        1000: lambda f: [f.request(FIN | ACK), f.reply(FIN | ACK), f.request()],
        1001: lambda f: [f.reply(FIN | ACK), f.request(FIN | ACK), f.reply()],
        1002: lambda f: [f.request(RST)],
        1003: lambda f: [f.reply(RST | ACK)],
    }
    flows = [flow for sport in endings for flow in flows_of(TCP, sport=sport)]
    twins.change(sysctl(tcp_timeout_close=300))
    connect(twins, flows)
    for flow in flows:
        assert_carried(twins, [flow], rounds=50, payload=bytes(1400))
        packets = endings[flow.client.sport](flow)
        assert len(expect(twins, packets, STATE).left) == len(packets)
    assert not [entry for entry in entries(twins.accelerated) if "ESTABLISHED" in entry]
    assert_same_counters(twins)


@pytest.mark.heavy
def test_a_busy_entry_lives_and_an_idle_one_expires(twins):
    seconds = 4
    timeouts = ("tcp_timeout_established", "udp_timeout", "udp_timeout_stream")
    flows = flows_of(TCP, UDP)
    twins.configure(gateway())
    twins.configure(sysctl(tcp_loose=0, **dict.fromkeys(timeouts, seconds)))
    connect(twins, flows)
    end, sent, fast = time.monotonic() + 3 * seconds, 0, 0
    while time.monotonic() < end:
        # Only the servers send, and they cannot make a new entry.
        outcome = exchange(twins, [flow.reply() for flow in flows] * 5)
        assert len(outcome.left) == 5 * len(flows)
        sent, fast = sent + len(outcome.left), fast + outcome.fast
        time.sleep(0.1)
    assert fast >= 0.95 * sent
    wait_until(lambda: not any(map(entries, twins.devices)), "the entries expire", 5 * seconds)
    assert forwarded(exchange(twins, [flow.reply() for flow in flows])) == []


def forwarded(outcome):
    """What reached the clients. The router answers the servers itself once it has no entry."""
    return [frame for port, frame in outcome.left if port == 0]


@pytest.mark.parametrize(
    "removal",
    [
        "conntrack -D -f ipv4 -p tcp --sport 1000; conntrack -D -f ipv4 -p udp --sport 1000;"
        "conntrack -D -f ipv6 -p tcp --sport 1000; conntrack -D -f ipv6 -p udp --sport 1000; true",
        "conntrack -F",
    ],
    ids=["delete", "flush"],
)
def test_a_removed_entry_stops_its_flow(twins, removal):
    twins.configure(gateway())
    flows = flows_of(TCP, UDP)
    connect(twins, flows)
    assert_carried(twins, flows)
    twins.configure(removal)
    outcome = exchange(twins, [flow.reply() for flow in flows])
    assert (outcome.fast, forwarded(outcome)) == (0, [])


def test_a_new_connection_does_not_inherit_from_one_with_the_same_ports(twins):
    twins.configure(gateway())
    flows = flows_of(TCP, UDP)
    connect(twins, flows)
    assert_carried(twins, flows)
    twins.configure("nft insert rule inet gateway out accept")
    # A connection keeps its translation when the rules change.
    assert_carried(twins, flows)
    twins.configure("conntrack -F")
    flows = flows_of(TCP, UDP)
    connect(twins, flows)
    assert [flow.server.dst for flow in flows] == [flow.client.src for flow in flows]
    assert_carried(twins, flows, rounds=20, payload=bytes(1400))
    assert len(exchange(twins, [flow.request(FIN | ACK) for flow in flows]).left) == len(flows)


@pytest.mark.guest
def test_a_connection_older_than_shunt_is_accelerated_until_it_is_removed():
    with contextlib.closing(Twins()) as twins:
        twins.change(gateway())
        flows = flows_of(TCP, UDP)
        for flow in flows:
            [left] = exchange(twins, [flow.request(SYN)]).left
            flow.arrived(parsed(*left))
            exchange(twins, [flow.reply(SYN | ACK), flow.request()])
        twins.shunt.start()
        exchange(twins, chatter(flows, 1))
        twins.shunt.run("sync")
        assert_carried(twins, flows)
        twins.configure("conntrack -F")
        outcome = exchange(twins, [flow.reply() for flow in flows])
        assert (outcome.fast, forwarded(outcome)) == (0, [])


def test_a_flow_goes_on_in_linux_when_shunt_stops(twins):
    twins.configure(gateway())
    flows = flows_of(TCP)
    connect(twins, flows)
    assert_carried(twins, flows, rounds=30, payload=bytes(1400))
    twins.shunt.run("stop")
    twins.shunt.process.wait(60)
    outcome = exchange(twins, chatter(flows))
    assert (outcome.fast, len(outcome.left)) == (0, 20)


def test_new_rules_of_any_back_end_reach_an_established_flow(twins):
    twins.configure(gateway(), "ipset create bad hash:ip,port")
    twins.configure("iptables-nft -t mangle -A FORWARD -m set --match-set bad src,src -j DROP")
    flows = [Flow(packet(protocol=TCP, sport=sport)) for sport in (1000, 1001, 1002)]
    connect(twins, flows)
    assert_carried(twins, flows)
    changes = [
        "nft insert rule inet gateway gate tcp sport 1000 drop",
        "iptables-legacy -t raw -A PREROUTING -p tcp --sport 1001 -j DROP",
        "ipset add bad 10.0.0.2,tcp:1002",
    ]
    for stopped, change in enumerate(changes, start=1):
        twins.configure(change)
        left = expect(twins, [flow.request() for flow in flows], FAST).left
        assert len(left) == len(flows) - stopped
    assert dropped(twins.shunt) == 1 + 2 + 3


def test_connection_marks(twins):
    rules = [
        "ct state new tcp sport 1001 ct mark set 0x15",
        "tcp dport 2000 ip dscp 10 ct mark set 2",
        "ct mark & 0xf == 5 counter",
        "ct mark 2 counter drop",
    ]
    twins.configure(gateway(*rules))
    flows = changed, marked = [Flow(packet(protocol=TCP, sport=sport)) for sport in (1000, 1001)]
    connect(twins, flows)
    assert_carried(twins, flows)
    assert expect(twins, [changed.request(dscp=10)], "connection-mark").left == []
    assert expect(twins, [changed.request(), changed.reply()], FAST).left == []
    assert_carried(twins, [marked])
    assert_same_counters(twins)


def test_a_helper_keeps_its_connection(twins):
    helper = 'ct helper files { type "ftp" protocol tcp; }'
    assignment = 'ct state new tcp dport 21 ct helper set "files"'
    twins.configure(gateway(assignment, declarations=helper))
    flows = control, other = [
        Flow(packet(src="10.0.0.200", protocol=TCP, dport=n)) for n in (21, 80)
    ]
    twins.configure("ip neighbour add 10.0.0.200 lladdr 02:00:00:00:00:02 dev eth0")
    connect(twins, flows)
    expect(twins, [control.request(payload=b"USER anonymous\r\n")], EXTENSION)
    # Where nf_nat_ftp is loaded this becomes shorter, and sequence numbers are adjusted after it.
    expect(twins, [control.request(payload=b"PORT 10,0,0,200,19,136\r\n")], EXTENSION)
    assert expect(twins, [control.request(payload=b"LIST\r\n")], EXTENSION).ports() == [1]
    assert_carried(twins, [other])


def test_accounting_and_timeout_policies_keep_their_connections(twins):
    policy = "ct timeout brief { protocol tcp; l3proto ip; policy = { established : 500 }; }"
    twins.configure(
        gateway('ct state new tcp dport 81 ct timeout set "brief"', declarations=policy)
    )
    usual, timed = (Flow(packet(protocol=TCP, dport=dport)) for dport in (80, 81))
    connect(twins, [usual, timed])
    expect(twins, chatter([timed]), EXTENSION)

    twins.configure(sysctl(acct=1))
    accounted = flows_of(TCP, UDP)
    connect(twins, accounted)
    expect(twins, chatter(accounted), EXTENSION)
    assert sum("packets=" in entry for entry in entries(twins.accelerated)) == len(accounted)
    counts = [re.findall(r"packets=\d+ bytes=\d+", "".join(entries(d))) for d in twins.devices]
    assert counts[0] == counts[1]
    assert_carried(twins, [usual])
