"""What a custom stage sees at each position, and what its verdicts do."""

from collections import Counter
from dataclasses import replace

import pytest

from harness.firewall import both
from harness.frames import DESTINATION_OPTIONS, HOP_BY_HOP, MORE_FRAGMENTS, TCP, UDP, number, packet
from harness.shunt import FAST
from harness.stages import DROPPED, MODES, Fate, dropping, for_udp, in_c, routed, running_lab
from harness.switch import across, make_bridge

DROP, TO_LINUX, SWAP = 1, 2, 3
# Exchanging two words leaves every checksum right.
SWITCHBOARD = for_udp(
    f"""
    COUNT(egress, packet->egress);
    switch (bpf_ntohs(udp->dest)) {{
    case {DROP}: return SHUNT_DROP;
    case {TO_LINUX}: return SHUNT_TO_LINUX;
    case {SWAP}:
        udp->dest = udp->source;
        udp->source = bpf_htons({SWAP});
        return SHUNT_CHANGED;
    }}""",
    "egress",
)
ETH1 = 11
NOT_IP = bytes(packet())[:12] + b"\x88\xb5" + bytes(46)


def swapped(packets):
    return [routed(one, sport=one.dport, dport=one.sport) for one in packets]


@pytest.fixture(scope="module", params=MODES)
def shared_lab(request):
    with running_lab(request.param) as lab:
        yield lab


@pytest.fixture
def lab(shared_lab):
    yield shared_lab
    shared_lab.clear()


@pytest.mark.parametrize("at", [pytest.param("start", marks=pytest.mark.guest), "middle", "end"])
def test_verdicts(lab, at):
    lab.add("board", SWITCHBOARD, f"--at {at}")
    # Twice, since the second packet of a flow meets a cached decision.
    lab.expect(both() * 2, FAST)
    lab.expect(both(dport=DROP) * 2, DROPPED)
    lab.expect(both(dport=SWAP) * 2, FAST, swapped(both(dport=SWAP) * 2))
    lab.expect(both(dport=TO_LINUX) * 2, FAST if at == "end" else "stage")
    assert lab.counters("board") == {("egress", 0 if at == "start" else ETH1): 16}

    slow = both(dport=DROP, extension=HOP_BY_HOP)
    lab.expect(slow, DROPPED if at == "start" else "ip-options")
    assert lab.counters("board").total() == (18 if at == "start" else 16)

    lab.run("stage remove board")
    lab.expect(both(dport=DROP) + both(dport=SWAP), FAST)


def tagged(frame, *tags):
    return bytes(frame)[:12] + b"".join(tag + b"\0\7" for tag in tags) + bytes(frame)[12:]


FIELDS = "version protocol network_offset transport_offset is_fragment"
# A frame, and its values of FIELDS.
PARSED = [
    (packet(), (4, UDP, 14, 34, 0)),
    (packet(protocol=TCP, length=1500), (4, TCP, 14, 34, 0)),
    (packet(extension=0), (4, UDP, 14, 38, 0)),
    (packet(fragment=MORE_FRAGMENTS), (4, UDP, 14, 34, 1)),
    (packet(fragment=100), (4, UDP, 14, 0, 1)),
    (packet(True), (6, UDP, 14, 54, 0)),
    (packet(True, extension=DESTINATION_OPTIONS), (6, UDP, 14, 62, 0)),
    (packet(True, fragment=MORE_FRAGMENTS), (6, UDP, 14, 62, 1)),
    (packet(True, fragment=100), (6, UDP, 14, 0, 1)),
]


def test_the_parsed_packet(lab):
    names = FIELDS.split()
    lab.add("fields", in_c("".join(f"COUNT({n}, packet->{n});" for n in names), FIELDS))

    def seen(frame):
        before = lab.counters("fields")
        lab.send([frame])
        return lab.counters("fields") - before

    for frame, values in PARSED:
        assert seen(frame) == Counter(zip(names, values, strict=True)), frame
    for frame in (NOT_IP, bytes(packet())[:30], bytes(packet(True))[:50]):
        assert seen(frame)["version", 0] == 1, frame.hex()
    for tags in ([b"\x81\0"], [b"\x88\xa8", b"\x81\0"]):
        # Linux takes the outer tag off before TC.
        offset = 14 + 4 * (len(tags) - (lab.mode == "tc"))
        values = 4, UDP, offset, offset + 20, 0
        assert seen(tagged(packet(), *tags)) == Counter(zip(names, values, strict=True)), tags


def test_routing_follows_what_a_stage_has_written(lab):
    turn = """
        struct iphdr *ip = SHUNT_IPV4(packet);
        if (ip) {
            ip->daddr = ip->daddr << 16 | ip->daddr >> 16;
            return SHUNT_CHANGED;
        }"""
    sent, dst = packet(dst="10.1.10.2"), number("10.2.10.1")
    lab.expect([sent], FAST)
    lab.add("turn", in_c(turn))
    lab.expect([sent] * 2, FAST, [routed(sent, 2, dst=dst)] * 2)
    slow = replace(sent, extension=0)
    lab.expect([slow], "ip-options", [routed(slow, 2, dst=dst)])


def test_a_stage_mends_transport_checksums(lab):
    redirect = """
        __be32 *ports = SHUNT_TRANSPORT(packet, __be32), before;
        if (ports) {
            before = *ports;
            *ports = bpf_htonl(1000 << 16 | 8080);
            shunt_mend_transport(packet, before, *ports, false);
            return SHUNT_CHANGED;
        }"""
    lab.add("redirect", in_c(redirect))
    sent = [*both(), *both(protocol=TCP, payload=b"odd"), packet(transport_checksum=0)]
    lab.expect(sent, FAST, [routed(one, dport=8080) for one in sent])


def test_stages_run_in_order_on_their_ports_with_maps_of_their_own(lab):
    lab.add("last", dropping(3), "--at end")
    lab.add("first", dropping(1), "--dev eth0 eth1")
    lab.add("second", dropping(2))
    lab.expect([packet(dport=port) for port in (1, 2, 3)], DROPPED)
    counts = [lab.counters(name).total() for name in ("first", "second", "last")]
    assert counts == [3, 2, 1]
    lab.expect([packet(port=2, src="10.0.2.2", dport=1)], FAST)
    assert lab.counters("first").total() == 3


@pytest.mark.parametrize("mode", MODES)
def test_positions_around_the_middlebox_and_the_firewall(mode):
    with running_lab(mode) as lab:
        for command in ("iptables", "ip6tables"):
            lab.router.run(f"{command} -A FORWARD -p udp --dport 9 -j DROP")
        lab.run("sync")
        lab.add("start", SWITCHBOARD)
        lab.add("middle", dropping(7), "--at middle")
        lab.add("end", dropping(8), "--at end")
        lab.expect(both(dport=9) * 2, DROPPED)
        lab.expect(both(sport=9, dport=SWAP) * 2, DROPPED)
        lab.expect(both() * 2, FAST)
        assert [lab.counters(name).total() for name in ("start", "middle", "end")] == [12, 12, 4]
        lab.expect((both(dport=7) + both(dport=8)) * 2, DROPPED)

        lab.run("rule load -", input="enable eth0\nadd udp-dport 500 mod udp-dport 501\n")
        sent = packet(sport=500, dport=SWAP)
        lab.expect([sent], FAST, [routed(sent, sport=SWAP, dport=501)])

        # The firewall must judge the packet as the stage leaves it, and only Linux then can.
        lab.add("start", SWITCHBOARD, "--replace --at middle")
        lab.expect(both(sport=9, dport=SWAP), "stage", [])
        lab.expect(both(dport=SWAP), "stage", swapped(both(dport=SWAP)))


@pytest.mark.parametrize("mode", ["xdp", "tc"])
def test_bridged_frames_meet_every_position(mode):
    with running_lab(mode) as lab:
        make_bridge(lab.device)
        lab.run("sync")
        for port, at in enumerate(("start", "middle", "end"), 1):
            lab.add(at, dropping(port), f"--at {at}")
        frames = across()
        lab.expect(list(map(bytes, frames)), FAST, [(1, bytes(frame)) for frame in frames])
        for port in (1, 2, 3):
            for frame in frames:
                frame.dport = port
            lab.expect(list(map(bytes, frames)), DROPPED)
        assert [lab.counters(at).total() for at in ("start", "middle", "end")] == [8, 6, 4]


@pytest.mark.parametrize("mode", ["xdp", "emulated"])
def test_a_stage_takes_a_header_off(mode):
    unwrap = """
        const struct ethhdr *outer = shunt_bytes(packet, 0, sizeof(*outer));
        if (outer && outer->h_proto == bpf_htons(0x88b5) && shunt_move_front(packet, ETH_HLEN))
            return SHUNT_CHANGED;"""
    with running_lab(mode) as lab:
        lab.add("unwrap", in_c(unwrap), "--dev eth0")
        lab.expect([NOT_IP[:14] + bytes(one) for one in both()], FAST, map(routed, both()))
        slow = packet(extension=0)
        assert lab.send([NOT_IP[:14] + bytes(slow)]) == Fate([routed(slow)], 1)
