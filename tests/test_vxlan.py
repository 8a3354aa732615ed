"""Packets into and out of a VXLAN tunnel."""

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from harness.firewall import assert_same_counters, chain, table
from harness.packets import sized, v4, v6
from harness.shunt import FAST, KERNEL
from harness.twins import MLD_ROUTERS
from harness.vxlan import FAR, NEAR, flannel, wrapped

INNER = [v4(dst="10.244.1.9"), v6(dst="fd00:1::9")]


def encapsulated(twins, frames, path):
    """What leaves, which must be alike but for what Linux draws from its secret keys."""
    twins.collect(0)
    before = twins.shunt.paths()
    for device in twins.devices:
        for frame in frames:
            device.send(bytes(frame), 0)
    plain, accelerated = (
        [Ether(frame) for _, frame in left if frame[:6] != MLD_ROUTERS]
        for left, _ in twins.collect(0.2)
    )
    assert twins.shunt.paths() - before == {path: len(frames)}
    for theirs, ours in zip(plain, accelerated, strict=True):
        rebuilt = ours.copy()
        del rebuilt[IP].chksum
        if theirs[UDP].chksum:
            del rebuilt[UDP].chksum
        if twins.hook == "xdp" and path == FAST:
            assert bytes(rebuilt) == bytes(ours), "a checksum is wrong"
            assert 32768 <= ours[UDP].sport < 61000
            ours[UDP].sport = theirs[UDP].sport
            ours[UDP].chksum = ours[UDP].chksum and theirs[UDP].chksum
        ours[IP].id, ours[IP].chksum = theirs[IP].id, theirs[IP].chksum
        assert bytes(ours) == bytes(theirs)
    return accelerated


@pytest.mark.guest
def test_encapsulation(hooked):
    hooked.configure(flannel())
    frames = [
        *INNER,
        *(v4(dst="10.244.1.9", tos=tos) for tos in (0x29, 2, 3)),
        v6(dst="fd00:1::9", tc=3),
    ]
    frames += [sized(v4, length, dst="10.244.1.9") for length in (*range(40, 110, 7), 1450)]
    assert len(encapsulated(hooked, frames, FAST)) == len(frames)
    assert hooked.expect(sized(v4, 1451, dst="10.244.1.9", flags="DF"), "too-big").ports() == [0]
    hooked.configure(flannel("nolearning noudpcsum ttl 9"))
    assert [(left.ttl, left[UDP].chksum) for left in encapsulated(hooked, INNER, FAST)] == [
        (9, 0)
    ] * 2
    hooked.configure(
        f"bridge fdb replace {FAR} dev flannel.1 dst 10.0.2.3", "ip link set eth2 mtu 1400"
    )
    assert {left[IP].dst for left in encapsulated(hooked, INNER, FAST)} == {"10.0.2.3"}


def received(twins, frames, fast):
    """Sends `frames` from the far node; on TC Linux unwraps them, and shunt routes the rest."""
    before = twins.shunt.paths()
    outcome = twins.send(frames, port=1)
    assert (twins.shunt.paths() - before)[FAST] == fast
    if twins.hook == "xdp":
        assert outcome.slow == len(frames) - fast
    return outcome.ports()


@pytest.mark.guest
def test_decapsulation(hooked):
    hooked.configure(flannel())
    inner = v4(src="10.244.1.9", dst="10.2.0.9", tos=2)
    good = [wrapped(inner), wrapped(v6(src="fd00:1::9", dst="2001:db8:200::9"))]
    good += [wrapped(inner, udp={"chksum": 0}), wrapped(inner, tos=2), wrapped(inner, ttl=1)]
    good += [wrapped(inner / (b"\xfe" * size)) for size in (*range(1, 70, 5), 1400)]
    assert received(hooked, good, len(good)) == [2] * len(good)
    congested = [wrapped(inner, tos=3), wrapped(inner, tos=1)]
    assert received(hooked, congested, 2 * (hooked.hook == "tc")) == [2, 2]
    lost = [
        wrapped(inner, udp={"chksum": 1}),
        wrapped(inner, chksum=1),
        wrapped(inner, source=NEAR),
    ]
    lost += [wrapped(inner, vxlan={"vni": 2}), wrapped(inner, vxlan={"flags": 0})]
    lost += [
        wrapped(inner, src="10.0.0.1"),
        wrapped(v4(src="10.244.1.9", dst="10.2.0.9", chksum=1)),
    ]
    assert received(hooked, lost, 0) == []
    # Where XDP cannot see a veth's skb, a tunnel's inner checksum may be unfinished.
    passes_fast = hooked.hook == "tc" or KERNEL >= (6, 3)
    assert received(hooked, [wrapped(inner, dst="10.2.0.9")], int(passes_fast)) == [2]


def test_rules_for_the_inner_packet_are_fast_and_those_for_the_outer_apply(hooked):
    inner = v4(src="10.244.1.9", dst="10.2.0.9")
    hooked.configure(
        flannel(), table(chain("forward", "iifname flannel.1 counter", "oifname flannel.1 counter"))
    )
    assert received(hooked, [wrapped(inner)], 1) == [2]
    assert len(encapsulated(hooked, INNER, FAST)) == 2
    hooked.configure(
        table(*(chain(hook, "udp dport 8472 counter drop") for hook in ("input", "output")))
    )
    assert received(hooked, [wrapped(inner)], 0) == []
    assert encapsulated(hooked, INNER, FAST if hooked.hook == "tc" else "tunnel") == []
    assert_same_counters(hooked)


@pytest.mark.parametrize("options", ["learning", "nolearning tos inherit", "nolearning df set"])
def test_other_options_need_linuxs_device(hooked, options):
    hooked.configure(flannel(options))
    assert len(encapsulated(hooked, INNER, FAST if hooked.hook == "tc" else "tunnel")) == 2
    assert ("--hook auto" in hooked.shunt.run("explain")) == (hooked.hook == "xdp")
