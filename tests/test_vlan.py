"""802.1Q devices and bridges that filter VLANs, on both hooks. Setting up costs the most in a
guest, so each test takes one router through many configurations."""

import contextlib

import pytest

from harness.firewall import assert_same_counters, chain, table
from harness.namespace import Namespace
from harness.packets import mac, sized, v4, v6
from harness.shunt import FAST
from harness.switch import (
    A,
    B,
    across,
    addresses_of_bridge,
    hello,
    inward,
    outward,
    show_tags,
    tagged,
)

pytestmark = pytest.mark.guest


@pytest.fixture(autouse=True, scope="module")
def vlans():
    with contextlib.closing(Namespace()) as probe:
        if probe.attempt("ip link add br0 type bridge vlan_filtering 1").returncode:
            pytest.skip("needs a kernel with VLANs: use --guest 6.12")


def all_tagged(frames, vlan, **fields):
    return [tagged(frame, vlan, **fields) for frame in frames]


def tags(outcome):
    """Each frame's port, and the control word of its tag."""
    return [
        (port, int.from_bytes(frame[14:16]) if frame[12:14] == b"\x81\0" else None)
        for port, frame in outcome.left
    ]


def move_to_vlan(n, vlan):
    def step(device):
        name = f"eth{n}.{vlan}"
        lines = [f"address flush dev eth{n}", f"link add {name} link eth{n} up type vlan id {vlan}"]
        lines += [f"address add 10.0.{n}.1/24 dev {name}"]
        lines += [f"address add 2001:db8:{n}::1/64 dev {name} nodad"]
        lines += [line.replace(f"eth{n}", name) for line in device.neighbourhood(n)]
        device.router.ip(lines)
        device.wait_for_carrier([], bridge=name)

    return step


def test_routing_between_vlan_devices(hooked):
    both = [v4(), v6()]
    hooked.configure(show_tags, move_to_vlan(0, 10), move_to_vlan(1, 20))
    assert tags(hooked.expect(all_tagged(both, 10, prio=5), FAST)) == [(1, 20)] * 2
    assert tags(hooked.expect(all_tagged(outward(), 10), FAST)) == [(2, None)] * 2
    assert tags(hooked.expect(inward(), FAST, port=2)) == [(0, 10)] * 2
    assert tags(hooked.expect(tagged(sized(v4, 1500), 10), FAST)) == [(1, 20)]
    assert hooked.expect(all_tagged(both, 11), "vlan").left == []
    assert hooked.expect(tagged(v4(ttl=1), 10), "ttl").ports() == [0]

    hooked.configure(table(chain("forward", "iifname eth0.10 oifname eth1.20 counter drop")))
    assert hooked.expect(all_tagged(both, 10), FAST).left == []
    assert_same_counters(hooked)
    hooked.configure("ip link set eth0.10 type vlan egress 0:3")
    assert tags(hooked.expect(inward(), "vlan", port=2)) == [(0, 0x600A)] * 2
    hooked.configure("ip link set eth0.10 type vlan egress 0:0", "ip link set eth0.10 down")
    assert hooked.expect(all_tagged(outward(), 10), "ingress-device").left == []


def learn(vlan, tagged_on=(0, 1)):
    def step(device):
        for port, station in enumerate((A, B)):
            device.send(bytes(hello(station, vlan if port in tagged_on else None)), port)

    return step


def test_a_bridge_that_filters(switch):
    switch.configure(
        "ip link set br0 type bridge vlan_filtering 1",
        "bridge vlan add dev eth0 vid 10 pvid untagged; bridge vlan add dev eth0 vid 20-22",
        "bridge vlan add dev eth1 vid 10; bridge vlan add dev eth1 vid 20 pvid untagged",
        "bridge vlan add dev eth1 vid 21",
        learn(10),
        learn(20),
        learn(21),
        learn(22),
    )
    assert tags(switch.expect(across(), FAST)) == [(1, 10)] * 2
    assert tags(switch.expect(all_tagged(across(), 20, prio=2), FAST)) == [(1, None)] * 2
    assert tags(switch.expect(all_tagged(across(), 21, prio=2), FAST)) == [(1, 0x4015)] * 2
    assert tags(switch.expect(across(B, A), FAST, port=1)) == [(0, 20)] * 2
    assert tags(switch.expect(all_tagged(across(), 0, prio=1), "vlan")) == [(1, 0x200A)] * 2
    assert switch.expect(all_tagged(across(), 22), "unknown-station").left == []
    assert switch.expect(all_tagged(across(), 30), "vlan").left == []
    for port in ("eth1", "eth0"):
        switch.configure(f"bridge vlan set dev {port} vid 21 state blocking")
        assert switch.expect(all_tagged(across(), 21), "vlan").left == []
        switch.configure(f"bridge vlan set dev {port} vid 21 state forwarding")

    # br_netfilter runs prerouting for the bridge, and IP the rest for the device on it.
    switch.configure(
        "ip address flush dev br0; bridge vlan add dev br0 vid 10 self",
        "ip link add br0.10 link br0 up type vlan id 10",
        lambda device: device.router.ip(addresses_of_bridge("br0.10")),
        lambda device: device.wait_for_carrier([], bridge="br0.10"),
        table(
            *(
                chain(hook, "iifname br0 counter", "iifname br0.10 counter")
                for hook in ("prerouting", "forward")
            )
        ),
    )
    assert tags(switch.expect(outward(), FAST)) == [(2, None)] * 2
    assert tags(switch.expect(all_tagged(outward(), 10), FAST)) == [(2, None)] * 2
    assert tags(switch.expect(inward(), FAST, port=2)) == [(1, 10)] * 2
    assert tags(switch.expect(inward(2), FAST, port=2)) == [(0, None)] * 2
    assert tags(switch.expect(across(), "firewall")) == [(1, 10)] * 2
    assert_same_counters(switch)

    switch.configure("bridge vlan del dev eth0 vid 10")
    assert switch.expect(across(), "vlan").left == []


def test_a_vlan_device_takes_its_frames_before_the_bridge(switch):
    switch.configure("ip link add eth0.7 link eth0 up type vlan id 7")
    assert switch.expect(all_tagged(across(), 7), "other-mac").left == []
    assert tags(switch.expect(all_tagged(across(), 8), FAST)) == [(1, 8)] * 2
    switch.configure(lambda d: d.router.run(f"ip link set eth0.7 netns {d.wires.path}"))
    assert switch.expect(all_tagged(across(), 7), "vlan").left == []

    switch.configure(
        "ip link set eth1 nomaster",
        "ip link add eth1.9 link eth1 up master br0 type vlan id 9",
        lambda device: device.wait_for_carrier([], bridge="eth1.9"),
        f"bridge fdb replace {B} dev eth1.9 master static",
    )
    assert tags(switch.expect(across(), FAST)) == [(1, 9)] * 2
    assert tags(switch.expect(all_tagged(across(B, A), 9), FAST, port=1)) == [(0, None)] * 2


def test_tags_that_are_kept_beside_the_frame(switch):
    """As after a NIC has stripped them."""
    switch.configure(
        lambda device: device.wires.run(
            "ethtool -K wire0 txvlan on; ip link add v7 link wire0 up type vlan id 7"
        ),
        "ethtool -K eth0 rxvlan on",
    )

    def send(device):
        for frame in across():
            device.wire_tap.sendto(bytes(frame), ("v7", 0))

    outcome, paths = switch.paths_of(lambda: switch.observe(send))
    assert tags(outcome) == [(1, 7)] * 2
    assert paths == {FAST if switch.hook == "tc" else "vlan": 2}


def test_a_watched_bond_counts_each_frame_once(shunt, device):
    lines = ["link add bond0 up type bond", "link set eth2 down", "link set eth2 master bond0"]
    device.router.ip(lines)
    device.wait_for_carrier([2], bridge="bond0")
    shunt.start("")
    shunt.run("monitor list")
    device.send(bytes(v4()), 2)
    assert shunt.json("status")["counters"]["udp"]["packets"] == 1


def test_bonds_and_vrfs(hooked):
    hooked.configure(
        f"ip link add bond0 address {mac(1)} type bond mode active-backup",
        "ip address flush dev eth1; ip link set eth1 down; ip link set eth1 master bond0",
        "ip link set bond0 up; ip address add 10.0.1.1/24 dev bond0",
        f"ip neighbour add 10.0.1.2 lladdr {mac(1, 2)} dev bond0",
        "ip route add 10.1.0.0/16 via 10.0.1.2",
        lambda device: device.wait_for_carrier([1], bridge="bond0"),
    )
    assert hooked.expect(v4(), FAST if hooked.hook == "tc" else "egress-device").ports() == [1]
    outcome, paths = hooked.paths_of(lambda: hooked.send([v4(port=1, dst="10.2.0.9")], port=1))
    assert outcome.ports() == [2]
    assert paths == {"ingress-device": 1} | ({FAST: 1} if hooked.hook == "tc" else {})

    hooked.configure("ip link add red up type vrf table 9; ip link set eth0 master red")
    hooked.change("ip route add table 9 blackhole default")
    before = hooked.shunt.paths()
    assert hooked.send([v4()]).left == []
    assert hooked.shunt.paths() - before == {"ingress-device": 1}
