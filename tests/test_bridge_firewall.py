"""br_netfilter: bridged packets meet the rules of iptables and nftables, conntrack and NAT."""

from dataclasses import dataclass, replace

import pytest

from harness.firewall import assert_same_counters, both_families, chain, table
from harness.frames import ACK, SYN, TCP, Flow, Packet, packet, parsed
from harness.shunt import FAST
from harness.switch import A, B, across, inward, outward, tagged

HOOKS = ["prerouting", "forward", "postrouting"]


def test_rules_see_the_bridge_and_an_unchanged_ttl(switch):
    rules = ["oifname br0 counter", "oifname eth2 counter", "ip ttl 64 counter"]
    rules += ["ip6 hoplimit 63 counter", "meta pkttype host counter"]
    # The router sends multicast reports by the clock.
    rules.insert(0, "meta l4proto != udp accept")
    entering = ["iifname br0 counter", "iifname eth0 counter", f"ether saddr {A} counter"]
    entering += ["udp dport 7 counter drop"]
    chains = [chain(hook, *rules, *entering * (hook != "postrouting")) for hook in HOOKS]
    switch.configure(table(*chains))
    assert switch.expect(across(), FAST).ports() == [1, 1]
    assert switch.expect(outward(), FAST).ports() == [2, 2]
    assert switch.expect(inward(), FAST, port=2).ports() == [1, 1]
    refused = across()
    for frame in refused:
        frame.dport = 7
    assert switch.expect(refused, FAST).ports() == []
    assert switch.expect([tagged(frame, 5) for frame in refused], FAST).ports() == [1, 1]
    assert_same_counters(switch)


def test_the_switches_of_br_netfilter(switch):
    switch.configure(table(chain("forward", "counter drop")))
    for step, frames, path, ports in [
        ("sysctl -w net.bridge.bridge-nf-call-iptables=0", across(), FAST, [1]),
        ("sysctl -w net.bridge.bridge-nf-call-ip6tables=0", across(), FAST, [1, 1]),
        ("ip link set br0 type bridge nf_call_iptables 1", across(), FAST, [1]),
        (
            "sysctl -w net.bridge.bridge-nf-filter-vlan-tagged=1",
            [tagged(across()[0], 5)],
            "firewall",
            [],
        ),
    ]:
        switch.configure(step)
        assert switch.expect(frames, path).ports() == ports
    assert_same_counters(switch)


def test_at_postrouting_a_bridged_packet_has_no_ingress_interface(switch):
    switch.configure(table(chain("postrouting", "iifname br0 counter drop")))
    assert switch.expect(across(), "firewall").ports() == [1, 1]
    assert switch.expect(outward(), FAST).ports() == []


@pytest.mark.parametrize("back_end", ["nft", "legacy"])
def test_physdev(switch, back_end):
    tests = ["--physdev-is-in", "--physdev-is-out", "--physdev-is-bridged"]
    rules = [f"-A FORWARD -m physdev {no} {test}" for test in tests for no in ("", "!")]
    named = "-A FORWARD -p udp --dport 7 -m physdev --physdev-in eth0 -j DROP"
    switch.configure(*both_families(back_end, filter=[*rules, named]))
    for frames, port in ((across(), 0), (outward() * 2, 0), (inward() * 4, 2)):
        assert len(switch.expect(frames, FAST, port).left) == len(frames)
    refused = across()[0]
    refused.dport = 7
    assert switch.expect(refused, "firewall").ports() == []
    assert_same_counters(switch)


@dataclass
class Framed(Packet):
    """With MAC addresses of its own."""

    macs: bytes = b""

    def __bytes__(self):
        return self.macs + super().__bytes__()[12:]


def raw(address):
    return bytes.fromhex(address.replace(":", ""))


GATEWAY = "02:00:00:00:00:01"
# The first frame's destination, the rules, and the port by which requests leave.
SERVICES = {
    "plain": (B, "{b}", [], [], 1),
    "to a pod on the bridge": (GATEWAY, "{service}", ["dnat to {b}"], [], 1),
    "the same, masqueraded": (GATEWAY, "{service}", ["dnat to {b}"], ["masquerade"], 1),
    "to the pod itself": (GATEWAY, "{service}", ["dnat to {a}"], ["masquerade"], 0),
    "to another node": (GATEWAY, "{service}", ["dnat to {far}"], ["masquerade"], 2),
    "to another port": (B, "{b}", ["tcp dport 2000 dnat to :81"], [], 1),
}
ADDRESSES = {
    False: {"a": "10.0.0.2", "b": "10.0.0.3", "service": "10.96.0.1", "far": "10.2.0.9"},
    True: {"a": "2001:db8::2", "b": "2001:db8::3", "service": "fd00::1", "far": "2001:db8:200::9"},
}


@pytest.mark.parametrize(
    "service",
    [pytest.param(name, marks=[pytest.mark.guest] * ("same" in name)) for name in SERVICES],
)
def test_connections_and_their_translation(switch, service):
    first_hop, target, before, after, port = SERVICES[service]
    switch.change("ip link set eth0 type bridge_slave hairpin on")
    for six, names in ADDRESSES.items():
        nat = [
            f"chain {hook} {{ type nat hook {hook} priority 0; {'; '.join(rules)}\n}}".replace(
                "{a}", names["a"]
            )
            .replace("{b}", names["b"])
            .replace("{far}", names["far"])
            for hook, rules in (("prerouting", before), ("postrouting", after))
        ]
        guard = chain(
            "forward",
            "ct state invalid drop",
            "ct state established oifname br0 counter",
            "counter",
        )
        switch.configure(table(*nat, guard, family="ip6" if six else "ip"))
        client = packet(six, dst=target.format(**names), protocol=TCP)
        flow = Flow(Framed(**vars(client), macs=raw(first_hop) + raw(A)))

        def send(sent):
            return switch.send([sent], sent.port)

        [(left_by, frame)] = send(flow.request(SYN)).left
        assert left_by == port
        flow.arrived(Framed(**vars(parsed(port, frame))))
        # The server answers a station of its own network directly, and others through the router.
        flow.server = replace(flow.server, macs=frame[6:12] + frame[:6])
        if after and port != 2:
            flow.server.macs = raw(GATEWAY) + frame[:6]
        assert len(send(flow.reply(SYN | ACK)).left + send(flow.request()).left) == 2
        switch.shunt.run("sync")
        for _ in range(2):
            assert switch.expect(flow.request(payload=b"ping"), FAST).ports() == [port]
            assert switch.expect(flow.reply(payload=b"pong"), FAST, port).ports() == [0]
    assert_same_counters(switch)
