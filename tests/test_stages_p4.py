"""The shipped P4 stages, on packets. None of this needs p4c."""

import ipaddress
import random
from collections import Counter
from dataclasses import replace

import pytest
from scapy.layers.inet6 import IPv6ExtHdrDestOpt, IPv6ExtHdrFragment, PadN

from harness.firewall import both
from harness.frames import DESTINATION_OPTIONS, ICMP, ICMPV6, MORE_FRAGMENTS, TCP, UDP, packet
from harness.packets import udp, v6
from harness.shunt import FAST
from harness.stages import DROPPED, MODES, places, routed, running_lab


@pytest.fixture(scope="module", params=MODES)
def shared_lab(request):
    with running_lab(request.param) as lab:
        yield lab


@pytest.fixture
def lab(shared_lab):
    yield shared_lab
    shared_lab.clear()


def add(lab, name, entries=""):
    lab.write("entries", entries)
    report = lab.json(f"stage add {name} --entries entries")
    assert set(places(report).values()) == {"nic" if lab.mode == "emulated" else "host"}, report


def tagged(one):
    frame = bytes(one)
    return frame[:12] + b"\x88\xa8\x00\x05\x81\x00\x00\x06" + frame[12:]


def disguised(**fields):
    """Behind tags, options or extension headers, and as a first fragment."""
    plain = both(**fields)
    longer = both(extension=DESTINATION_OPTIONS, **fields) + both(fragment=MORE_FRAGMENTS, **fields)
    return [*plain, *map(tagged, plain), *longer]


def test_acl(lab):
    lines = "add {0} protocol=udp destination_port=53 deny\n"
    add(lab, "acl", lines.format("ipv4") + lines.format("ipv6"))
    lab.expect(both() + both(protocol=TCP, dport=53), FAST)
    lab.expect(disguised(dport=53), DROPPED)
    assert lab.counters("acl") == {("denied", 4): 4, ("denied", 6): 4}
    # What a later fragment has in the place of ports is data.
    later = both(dport=53, fragment=100)
    assert lab.send(later).left == sorted(map(routed, later))

    lab.run("stage table add acl ipv4 source=10.0.0.2 priority=1 permit")
    lab.run("stage table default acl ipv6 deny")
    lab.expect([packet(dport=53)], FAST)
    lab.expect([packet(src="10.0.0.3", dport=53), packet(six=True)], DROPPED)


def test_acl_drops_what_hides_its_ports(lab):
    add(lab, "acl")
    short, long = IPv6ExtHdrDestOpt(), IPv6ExtHdrDestOpt(options=PadN(optdata=bytes(220)))
    chains = [short / short / short / short / short, long, IPv6ExtHdrFragment() / long]
    lab.expect([bytes(v6(chain / udp())) for chain in chains], DROPPED)
    assert lab.counters("acl") == {("unreadable", 6): 3}


def test_acl_drops_what_hides_behind_priority_tags(lab):
    add(lab, "acl")
    frames = [frame[:12] + b"\x81\x00\x00\x00" * 4 + frame[12:] for frame in map(bytes, both())]
    lab.expect(frames, DROPPED)
    assert lab.counters("acl") == {("unreadable", 0): 2}


@pytest.mark.parametrize("six", [False, True])
def test_acl_agrees_with_a_linear_search(lab, six):
    dice, base, bits = random.Random(9), packet(six), 128 if six else 32
    network = ipaddress.IPv6Network if six else ipaddress.IPv4Network
    rules = {}
    for priority in dice.sample(range(1000), 40):
        free = dice.choice([0, 2, 5, 7])
        prefix = network(((base.dst & ~0xFF | dice.randrange(256)) >> free << free, bits - free))
        key = prefix, dice.choice([None, TCP, UDP]), dice.choice([None, 1, 2])
        rules[key] = priority, dice.choice(["permit", "deny"])

    def line(key):
        fields = zip(["destination", "protocol", "destination_port"], key, strict=True)
        words = " ".join(f"{name}={value}" for name, value in fields if value)
        return f"ipv{6 if six else 4} {words} priority={rules[key][0]} {rules[key][1]}\n"

    def action(one):
        matching = [
            rule
            for (prefix, protocol, port), rule in rules.items()
            if int(prefix[0]) <= one.dst <= int(prefix[-1])
            and protocol in (None, one.protocol)
            and port in (None, one.dport)
        ]
        return max(matching, default=(0, "permit"))[1]

    add(lab, "acl", "".join(f"add {line(key)}" for key in rules))
    # Which leaves holes among the masks.
    gone = [key for key in rules if key[0].prefixlen == bits - 2]
    lab.write("fewer", "".join(f"delete {line(key)}" for key in gone))
    lab.run("stage table load acl fewer")
    rules = {key: rule for key, rule in rules.items() if key not in gone}
    packets = [
        replace(base, dst=base.dst & ~0xFF | host, protocol=protocol, dport=1 + host % 3)
        for host in range(1, 255, 4)
        for protocol in (TCP, UDP)
    ]
    denied = [one for one in packets if action(one) == "deny"]
    assert 10 < len(denied) < len(packets) - 10
    lab.expect(denied, DROPPED)
    lab.expect([one for one in packets if one not in denied], FAST)


def test_amplification(lab):
    add(lab, "amplification")
    lab.expect(disguised(sport=11211), DROPPED)
    lab.expect(both(sport=53, payload=bytes(1233)), DROPPED)
    assert lab.counters("amplification") == {("dropped", 4): 5, ("dropped", 6): 5}
    harmless = both(dport=11211) + both(sport=11211, protocol=TCP)
    lab.expect(harmless + both(sport=53, payload=bytes(1232)), FAST)

    lab.run("stage table add amplification trusted_ipv4 source=10.0.0.2 trust")
    lab.run("stage table add amplification trusted_ipv6 source=2001:db8::2 trust")
    lab.expect(both(sport=19), FAST)
    lab.expect(
        [packet(False, "10.0.0.3", sport=19), packet(True, "2001:db8::3", sport=19)], DROPPED
    )


def test_protocols(lab):
    add(lab, "protocols")
    before = lab.counters("protocols")
    pings = [packet(protocol=ICMP), packet(six=True, protocol=ICMPV6)]
    lab.send(disguised(protocol=TCP) + pings + [bytes(packet())[:12] + b"\x88\xb5" + bytes(46)])
    counted = {("ipv4", TCP): 4, ("ipv6", TCP): 4, ("ipv4", ICMP): 1, ("other", 0): 1}
    seen = lab.counters("protocols") - before
    # Hosts send ICMPv6 of their own.
    assert seen.pop(("ipv6", ICMPV6)) >= 1
    assert seen == Counter(counted)


def test_dscp(lab):
    lab.write(
        "entries", "add classes destination_port=5060 mark dscp=46\nadd classes dscp=8 mark dscp=0"
    )
    lab.run("stage add dscp --entries entries")
    calls = both(dport=5060, ecn=3, id=0xFFFF) + both(dport=5060, dscp=46)
    lab.expect(calls, FAST, [routed(one, dscp=46) for one in calls])
    lab.expect(both(dscp=9), FAST)
    others = both(dscp=8, extension=DESTINATION_OPTIONS) + both(dscp=8, fragment=100)
    assert lab.send(others).left == sorted(routed(one, dscp=0) for one in others)
    assert lab.counters("dscp") == {("remarked", 46): 2, ("remarked", 0): 4}


@pytest.mark.parametrize("shared_lab", ["xdp", "tc", "emulated"], indirect=True)
def test_all_four_together(lab):
    lab.write("deny", "add ipv4 destination_port=1 deny\nadd ipv6 destination_port=1 deny")
    lab.write("mark", "default classes mark dscp=10")
    for stage in ["protocols", "acl --entries deny", "amplification", "dscp --entries mark"]:
        lab.run(f"stage add {stage}")
    lab.expect(both(dport=1) + both(sport=19), DROPPED)
    lab.expect(both(), FAST, [routed(one, dscp=10) for one in both()])
    assert lab.counters("protocols")["ipv4", UDP] == 3
