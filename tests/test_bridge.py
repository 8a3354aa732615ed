"""Bridging, and routing into and out of a bridge, on both hooks."""

import json
import time

import pytest
from scapy.layers.inet import ICMP, IPOption_NOP
from scapy.layers.inet6 import ICMPv6ND_NS
from scapy.layers.l2 import ARP, Ether

from harness.packets import mac, sized, v4, v6
from harness.shunt import FAST, wait_until
from harness.switch import (
    AGEING,
    BROADCAST,
    STRANGER,
    A,
    B,
    across,
    between,
    hello,
    inward,
    outward,
    tagged,
)

OTHER = Ether(src=A, dst=B, type=0x88B5) / bytes(range(50))
UNWATCHED = "sysctl -qw net.bridge.bridge-nf-call-iptables=0 net.bridge.bridge-nf-call-ip6tables=0"


def port(settings, name="eth1"):
    return f"ip link set {name} type bridge_slave {settings}"


def stations(device):
    listed = json.loads(device.router.run("bridge -json -statistics fdb show br br0"))
    return {entry["mac"]: entry for entry in listed if "master" in entry}


@pytest.mark.guest
def test_each_kind_of_frame(switch):
    padded = [bytes(frame) + b"\xee" * 9 for frame in across()]
    for frames, path, ports in [
        (across(), FAST, [1, 1]),
        (padded, FAST, [1, 1]),
        ([OTHER, Ether(src=A, dst=B, type=3) / b"llc"], FAST, [1, 1]),
        ([between(v4(ttl=1)), between(v6(src="fe80::2", dst="fe80::3"))], FAST, [1, 1]),
        ([between(v4(ICMP(type=3)))], FAST, [1]),
        ([tagged(frame, 7, prio=5) for frame in [*across(), OTHER]], FAST, [1] * 3),
        ([between(sized(v4, 1500))], FAST, [1]),
        (outward(), FAST, [2, 2]),
        (across(destination=STRANGER), "unknown-station", [1, 1]),
        (across(destination=BROADCAST), "other-mac", [1, 1]),
        (across(destination="01:80:c2:00:00:0e"), "other-mac", []),
        (across(source="01:00:00:00:00:01"), "other-mac", []),
        (across(source="00:00:00:00:00:00"), "other-mac", []),
        (across(source=mac(1)), "unknown-station", [1, 1]),
        (across(destination=A), "bridge-port", []),
        ([between(frame, A, mac(1)) for frame in outward()], "other-mac", []),
        ([Ether(src=A, dst=B) / ARP(op=2, hwsrc=A, psrc="10.0.0.2")], "not-ip", [1]),
        ([between(v6(ICMPv6ND_NS()))], "icmp-control", [1]),
        ([between(v4(options=[IPOption_NOP()] * 4))], "ip-options", [1]),
        ([tagged(OTHER, 0, prio=3), tagged(tagged(OTHER, 7), 8)], "vlan", [1, 1]),
        ([tagged(frame, 7) for frame in outward()], "vlan", []),
    ]:
        assert switch.expect(frames, path).ports() == ports, frames
    assert switch.expect(inward(), FAST, port=2).ports() == [1, 1]
    assert switch.expect(inward(2), FAST, port=2).ports() == [0, 0]
    switch.expect(between(v4(chksum=1)), "bad-header")


def test_only_br_netfilter_cuts_off_padding(switch):
    frame = bytes(across()[0]) + b"\xee" * 9
    assert switch.expect(frame, FAST).left == [(1, frame[:-9])]
    switch.configure(UNWATCHED)
    assert switch.expect(frame, FAST).left == [(1, frame)]


SETTINGS = {
    "egress is disabled": (["bridge link set dev eth1 state 0"], "bridge-port", []),
    "ingress is disabled": (["bridge link set dev eth0 state 0"], "bridge-port", []),
    "one port is isolated": ([port("isolated on")], FAST, [1, 1]),
    "both are isolated": ([port("isolated on"), port("isolated on", "eth0")], "bridge-port", []),
    "locked, known": (["bridge link set dev eth0 locked on"], FAST, [1, 1]),
    "locked, unknown": (
        ["bridge link set dev eth0 locked on learning off", f"bridge fdb del {A} dev eth0 master"],
        "unknown-station",
        [],
    ),
    "no learning": (
        [port("learning off", "eth0"), f"bridge fdb del {A} dev eth0 master"],
        FAST,
        [1, 1],
    ),
    "static entry": ([f"bridge fdb replace {B} dev eth1 master static"], FAST, [1, 1]),
    "entry is made local": ([f"bridge fdb replace {B} dev eth1 master"], "other-mac", []),
    "hairpin": (
        [port("hairpin on", "eth0"), f"bridge fdb replace {B} dev eth0 master static"],
        FAST,
        [0, 0],
    ),
    "entry is deleted": ([f"bridge fdb del {B} dev eth1 master"], "unknown-station", [1, 1]),
    "egress leaves": (["ip link set eth1 nomaster"], "unknown-station", []),
    "promiscuous": (["ip link set br0 promisc on"], FAST, [1, 1]),
    "ebtables": (["ebtables-nft -A FORWARD -p IPv4 -j DROP"], "firewall", [1]),
    "ebtables, emptied": (["ebtables-nft -A FORWARD -j DROP; ebtables-nft -F"], FAST, [1, 1]),
    "bridge family": (
        ["nft 'table bridge t { chain c { type filter hook forward priority 0; policy drop; }; }'"],
        "firewall",
        [],
    ),
    "ingress chain": (
        [
            "nft 'table netdev t { chain c {"
            " type filter hook ingress device eth0 priority 0; policy drop; }; }'"
        ],
        "firewall",
        [],
    ),
}


@pytest.mark.parametrize("setting", SETTINGS)
def test_settings(switch, setting):
    steps, path, ports = SETTINGS[setting]
    assert switch.expect(across(), FAST).ports() == [1, 1]
    switch.configure(*steps)
    assert switch.expect(across(), path).ports() == ports


def test_a_port_that_stp_has_not_opened_forwards_nothing(switch):
    switch.configure(
        f"bridge fdb replace {B} dev eth1 master static",
        "ip link set br0 type bridge forward_delay 3000 stp_state 1 hello_time 1000",
        "ip link set eth1 down; ip link set eth1 up",
        lambda device: device.wait_for_carrier([1]),
    )
    outcome, paths = switch.paths_of(lambda: switch.send(across()))
    assert (outcome.ports(), set(paths) - {"station-refresh"}) == ([], {"bridge-port"})


def test_a_frame_must_fit_the_egress_port(switch):
    switch.configure("ip link set eth1 mtu 1300")
    assert switch.expect(between(sized(v4, 1300)), FAST).ports() == [1]
    assert switch.expect(OTHER / bytes(1400), "too-big").ports() == []
    assert switch.expect(sized(v4, 1301, port=2, dst="10.0.0.3"), "too-big", 2).ports() == [1, 1]


def test_a_station_that_moves_is_followed(switch):
    switch.configure("ip address flush dev eth2", "ip link set eth2 master br0")
    assert switch.expect(across(), FAST).ports() == [1, 1]
    switch.expect(between(OTHER, B, A), "unknown-station", port=2)
    switch.shunt.run("sync")
    assert switch.expect(across(), FAST).ports() == [2, 2]
    switch.send([hello(B)], port=1)
    switch.shunt.run("sync")
    assert switch.expect(across(), FAST).ports() == [1, 1]


def test_a_busy_station_stays_and_a_silent_one_ages_out(switch):
    switch.configure(
        f"bridge fdb replace {STRANGER} dev eth1 master static",
        "ip link set br0 type bridge ageing_time 200",
        # It was last heard before the daemon started, and may have aged out.
        lambda device: device.send(bytes(hello(A)), 0),
    )
    before, end = switch.shunt.paths(), time.monotonic() + 5
    while time.monotonic() < end:
        assert switch.send(across(destination=STRANGER) * 20).ports() == [1] * 40
    paths = switch.shunt.paths() - before
    assert set(paths) == {FAST, "station-refresh"}
    assert A in stations(switch.accelerated)
    wait_until(lambda: B not in stations(switch.accelerated), "B ages out")
    switch.configure(f"ip link set br0 type bridge ageing_time {AGEING}")
    switch.expect(across(), "unknown-station")


def test_linux_does_not_see_what_is_bridged_fast(switch):
    time.sleep(1.1)
    switch.expect(across(), FAST)
    plain, accelerated = (stations(device)[B]["used"] for device in switch.devices)
    assert plain < accelerated


def test_routing_from_bridge_to_bridge(switch):
    switch.configure(
        f"ip link add br1 address {mac(2)} up type bridge mcast_snooping 0",
        "ip address flush dev eth2; ip link set eth2 master br1",
        "ip address add 10.0.2.1/24 dev br1; ip route add 10.2.0.0/16 via 10.0.2.2",
        f"ip neighbour add 10.0.2.2 lladdr {mac(2, 2)} dev br1",
        lambda device: device.wait_for_carrier([], bridge="br1"),
    )
    assert switch.expect(outward()[0], "unknown-station").ports() == [2]
    switch.configure(f"bridge fdb add {mac(2, 2)} dev eth2 master static")
    assert switch.expect(outward()[0], FAST).ports() == [2]
    assert switch.expect(inward()[0], FAST, port=2).ports() == [1]


def test_each_port_gets_only_its_own_stages(switch):
    def stages():
        plan = switch.shunt.json(f"plan --hook {switch.hook}")["interfaces"]
        return {entry["name"]: [stage["stage"] for stage in entry["stages"]][4:] for entry in plan}

    routes = ["route-ipv4", "route-ipv6", "bridge-out"]
    bridging = ["bridge", *routes]
    assert stages() == {"lo": [], "eth0": bridging, "eth1": bridging, "eth2": routes, "br0": []}
    switch.configure("sysctl -qw net.ipv4.ip_forward=0 net.ipv6.conf.all.forwarding=0")
    assert stages()["eth0"] == ["bridge"]
    assert switch.expect(across(), FAST).ports() == [1, 1]


def test_explain_follows_a_frame_through_the_bridge(switch):
    way = switch.shunt.json("explain iif eth0 from 10.0.0.2 to 10.2.0.9")
    assert (way["path"], way["egress"]) == (FAST, "eth2")
    way = switch.shunt.json(f"explain iif eth0 hex {bytes(tagged(OTHER, 7)).hex()}")
    assert (way["path"], way["egress"]) == (FAST, "eth1")


def test_a_flood_of_addresses_overflows_to_linux(switch):
    sources = [b"\2\1" + n.to_bytes(4) for n in range(70_000)]
    sample = bytes(between(OTHER, A, A))
    frames = [sample[:6] + source + sample[12:] for source in sources]
    for device in switch.devices:
        for frame in frames:
            device.send(frame, 0)
    switch.shunt.run("sync")
    to_each = [source + bytes(between(OTHER, B, A))[6:] for source in sources[::100]]
    outcome, paths = switch.paths_of(lambda: switch.send(to_each, port=1))
    assert outcome.ports() == [0] * len(to_each)
    assert set(paths) == {FAST, "unknown-station"}


def test_a_reused_ifindex_gets_nothing_of_the_old_device(switch):
    switch.expect(across(), FAST)
    switch.shunt.freeze()
    switch.change("ip link delete eth1", lambda device: device.add_ports([1]))
    assert switch.send(across()).ports() == []
    switch.shunt.thaw()
    switch.shunt.run("sync")
    assert switch.expect(across(), "unknown-station").ports() == []


def test_a_renamed_port_keeps_working(switch):
    switch.configure(
        "ip link set eth1 down; ip link set eth1 name eth7 up",
        lambda device: wait_until(
            lambda: "forwarding" in device.router.run("bridge link show dev eth7"), "it forwards"
        ),
        f"bridge fdb replace {B} dev eth7 master static",
    )
    assert switch.expect(across(), FAST).ports() == [1, 1]
