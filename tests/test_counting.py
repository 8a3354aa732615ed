"""Counters and the flow sketch."""

import pytest
from scapy.layers.inet import ICMP, TCP, IPOption_NOP
from scapy.layers.inet6 import ICMPv6EchoRequest, IPv6ExtHdrDestOpt, IPv6ExtHdrFragment
from scapy.layers.l2 import ARP, Dot1AD, Dot1Q

from harness.packets import ether, sized, v4, v6

CLASSES = {
    "tcp": [
        v4(TCP()),
        v6(IPv6ExtHdrDestOpt() / TCP()),
        ether() / Dot1Q() / v4(TCP()).payload,
        v4(TCP(flags="SA")),
        v4(TCP(flags="A")),
    ],
    "udp": [
        sized(v4, 1000),
        v4(ttl=1),
        v4(frag=9),
        v6(IPv6ExtHdrFragment(offset=9, nh=17)),
        ether() / Dot1AD() / Dot1Q() / v6().payload,
    ],
    "icmp": [v4(ICMP()), v6(ICMPv6EchoRequest())],
    "other": [ether() / ARP(), v4(proto=47), v4(proto=58), v6(nh=1)],
}


def test_counters_are_exact_on_both_paths(twins):
    everything = [frame for frames in CLASSES.values() for frame in frames]
    twins.send(everything)
    expected = {"all": everything, **{name: CLASSES[name] for name in ("tcp", "udp", "icmp")}}
    expected["syn"] = CLASSES["tcp"][:3]
    assert twins.shunt.json("status")["counters"] == {
        name: {"packets": len(frames), "bytes": sum(map(len, frames))}
        for name, frames in expected.items()
    }


def flows(twins):
    return twins.shunt.json("status")["flows"]


def test_a_flow_is_its_5_tuple_and_nothing_else(twins):
    twins.send([ether() / ARP()])
    assert flows(twins) == 0
    options = [IPOption_NOP()] * 4
    twins.send(
        [v4(), v4(ttl=9, tos=4, id=7), v4(options=options), ether() / Dot1Q() / v4().payload]
    )
    assert flows(twins) == 1


@pytest.mark.parametrize(
    ("template", "offsets"),
    [(v4(), [28, 32, 34, 36]), (v6(), [22, 26, 30, 36, 40, 44, 48, 52, 54, 56])],
    ids=["ipv4", "ipv6"],
)
@pytest.mark.heavy
def test_flows_that_differ_in_any_one_field_are_told_apart(twins, template, offsets):
    """Counting up in one field is the hardest input for a weak hash."""
    template = bytes(template)
    each = 20_000 // len(offsets)
    for offset in offsets:
        for n in range(each):
            frame = template[:offset] + (0x4000 + n).to_bytes(2, "big") + template[offset + 2 :]
            twins.accelerated.send(frame, 0)
    # Five standard errors.
    assert flows(twins) == pytest.approx(20_000, rel=0.06)
