"""NAT: Linux chooses the translation, and the fast path must apply the same."""

import pytest

from harness.firewall import (
    BACK_ENDS,
    assert_same_counters,
    chatter,
    connect,
    exchange,
    expect,
    expect_fast,
    nft,
)
from harness.frames import (
    TCP,
    UDP,
    Flow,
    packet,
    parsed,
    written,
)
from harness.gateway import assert_carried, entries, flows_of, gateway, nat_rules, translations
from harness.shunt import FAST


@pytest.mark.parametrize("six", [False, True], ids=["ipv4", "ipv6"])
@pytest.mark.parametrize(
    "tool", ["nftables", *(pytest.param(name, marks=pytest.mark.heavy) for name in BACK_ENDS)]
)
def test_translations_in_both_directions(twins, tool, six):
    twins.configure(nat_rules(tool, six))
    flows = [
        Flow(packet(six, protocol=protocol, sport=sport))
        for sport in translations(six)
        for protocol in (TCP, UDP)
    ]
    connect(twins, flows)
    for flow in flows:
        server = flow.server
        seen = written(server.dst, six), server.dport, written(server.src, six), server.sport
        assert seen == translations(six)[flow.client.sport][2]
    assert_carried(twins, flows, payload=b"of odd length")


def test_each_hook_sees_the_addresses_that_it_would_in_linux(twins):
    addresses = ["saddr 10.0.0.2", "saddr 10.1.0.9", "saddr 10.2.0.8", "saddr 10.255.255.7"]
    addresses += [address.replace("saddr", "daddr") for address in addresses]
    rules = "; ".join(f"ip {address} counter" for address in addresses)
    rules += "; tcp sport 7000 counter; tcp dport 7000 counter"
    places = [("prerouting", -101), ("prerouting", -99), ("forward", 0)]
    places += [("postrouting", 99), ("postrouting", 101)]
    chains = "\n".join(
        f"chain c{n} {{ type filter hook {hook} priority {priority}; {rules}; }}"
        for n, (hook, priority) in enumerate(places)
    )
    twins.configure(nat_rules("nftables", False), nft(f"table ip watch {{\n{chains}\n}}"))
    flows = [Flow(packet(protocol=TCP, sport=1006))]
    connect(twins, flows)
    # Unequal numbers, so that the directions cannot stand in for each other.
    assert len(expect(twins, [*chatter(flows), flows[0].request()], FAST).left) == 11
    assert_same_counters(twins)


def transport_checksum(frame):
    seen = parsed(0, frame)
    at = (54 if seen.six else 34) + (16 if seen.protocol == TCP else 6)
    return frame[at : at + 2]


def test_checksums_at_their_edges(twins):
    twins.configure(gateway())
    flows = flows_of(TCP, UDP)
    connect(twins, flows)
    for flow in flows:
        flow.advancing = False
        for send in (flow.request, flow.reply):
            blank = send(payload=bytes(2))
            [(_, translated)] = exchange(twins, [blank]).left
            # With its own checksum as its payload, a packet sums to zero: before NAT, or after.
            payloads = [transport_checksum(bytes(blank)), transport_checksum(translated)]
            packets = [send(payload=payload) for payload in payloads] * 2
            assert len(expect_fast(twins, [flow], packets).left) == len(packets)

    udp4, udp6 = flows[1], flows[3]
    unchecked = [udp4.request(transport_checksum=0), udp4.reply(transport_checksum=0)] * 2
    left = expect_fast(twins, [udp4], unchecked).left
    assert [transport_checksum(frame) for _, frame in left] == [bytes(2)] * 4
    unchecked = [udp6.request(transport_checksum=0), udp6.reply(transport_checksum=0)]
    assert len(exchange(twins, unchecked).left) == 2


def test_a_masqueraded_flow_ends_when_its_route_moves(twins):
    """nf_nat_oif_changed: the address that it was given belongs to the other port."""
    twins.configure(gateway())
    flows = flows_of(TCP, UDP)
    connect(twins, flows)
    assert_carried(twins, flows)
    twins.configure(
        "ip route replace 10.1.0.0/16 via 10.0.2.2",
        "ip route replace 2001:db8:100::/48 via 2001:db8:2::2",
    )
    assert exchange(twins, [flow.request() for flow in flows]).left == []
    assert entries(twins.accelerated) == entries(twins.plain) == []


def test_errors_about_a_translated_packet_come_from_linux(twins):
    twins.configure(gateway(), "ip link set eth1 mtu 1300")
    flows = flows_of(TCP)
    connect(twins, flows)
    assert_carried(twins, flows)
    for fields in ({"ttl": 1}, {"length": 1400, "fragment": 0x4000}):
        outcome = exchange(twins, [flow.request(**fields) for flow in flows])
        assert (outcome.fast, outcome.ports()) == (0, [0, 0])
