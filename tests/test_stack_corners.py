"""Corners of bridges, VXLAN and the TC hook, where a shortcut skips something that Linux does."""

import contextlib
import signal
import socket

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether
from scapy.layers.vxlan import VXLAN

from harness.firewall import assert_same_counters, chain, table
from harness.namespace import Namespace
from harness.packets import ether, mac, sized, udp, v4
from harness.shunt import FAST, wait_until
from harness.switch import STRANGER, A, B, across, between, outward

NEAR, FAR = "02:00:00:00:07:01", "02:00:00:00:07:02"
ROUTE_BY_TUNNEL = [
    "link set vx0 addrgenmode none",
    "link set vx0 up",
    "address add 10.0.7.1/24 dev vx0",
    f"neighbour add 10.0.7.2 lladdr {FAR} dev vx0",
    "route add 10.7.0.0/16 via 10.0.7.2",
]


def tunnel(mtu=1450):
    """10.7.0.0/16 lies behind vx0, whose far end is 10.1.0.9."""

    def make(device):
        settings = "id 7 local 10.0.1.1 dstport 4789 nolearning noudpcsum"
        device.router.ip([f"link add vx0 index 30 address {NEAR} mtu {mtu} type vxlan {settings}"])
        device.router.ip(ROUTE_BY_TUNNEL)
        device.router.run(f"bridge fdb add {FAR} dev vx0 dst 10.1.0.9")

    return make


def left_by_each(twins, frames):
    """For tunnels, whose outer headers differ by chance: each port and outer destination."""
    twins.collect(0)
    for device in twins.devices:
        for frame in frames:
            device.send(bytes(frame), 0)
    return [
        sorted((wire, Ether(frame)[IP].dst) for wire, frame in left if IP in Ether(frame))
        for left, _ in twins.collect(0.05)
    ]


def test_a_bridges_ingress_chain_does_not_see_what_is_bridged(switch):
    switch.configure(table(chain("ingress device br0", "counter drop"), family="netdev"))
    assert switch.send(across()).ports() == [1, 1]
    assert switch.send(outward()).ports() == []
    assert_same_counters(switch)


def test_a_promiscuous_bridge_also_routes_what_it_translates(switch):
    nat = "chain c { type nat hook prerouting priority 0; ip daddr 10.96.0.1 dnat to 10.0.0.3; }"
    switch.configure(
        "sysctl -qw net.ipv4.conf.all.send_redirects=0 net.ipv4.conf.br0.send_redirects=0",
        table(nat, chain("forward", "counter"), family="ip"),
    )
    request = v4(dst="10.96.0.1")
    reply = between(v4(udp(sport=2000, dport=1000), src="10.0.0.3", dst="10.0.0.2"), B, A)
    for _ in range(3):
        switch.send([request])
        switch.send([reply], 1)
    switch.configure("ip link set br0 promisc on")
    switch.send([request] * 3)
    assert_same_counters(switch)


def test_a_mark_crosses_a_veth_into_a_bridge(switch):
    switch.configure(
        "sysctl -qw net.ipv6.conf.default.disable_ipv6=1",
        "ip link add near up type veth peer far; ip link set far master br0 up",
        "ethtool -K near txvlan off; ethtool -K far rxvlan off rx-vlan-stag-hw-parse off",
        lambda device: wait_until(
            lambda: "forwarding" in device.router.run("bridge link show dev far"), "it forwards"
        ),
        f"bridge fdb add {STRANGER} dev far master static",
        table(chain("forward", "meta mark 5 counter drop")),
    )

    def send(device):
        with device.router.socket(socket.AF_PACKET, socket.SOCK_RAW) as sender:
            sender.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, 5)
            sender.sendto(bytes(across(source=STRANGER)[0]), ("near", 0))

    assert switch.observe(send).ports() == []


def test_an_egress_filter_sees_the_bridge_as_the_ingress_device(switch):
    switch.configure(
        "tc qdisc add dev eth2 clsact",
        "tc filter add dev eth2 egress protocol ip u32 match u32 0 0 indev br0"
        " action mirred egress redirect dev eth1",
    )
    assert switch.send(outward()[:1]).ports() == [1]


def test_a_veth_without_offloads_finishes_the_checksum(tc_twins):
    tc_twins.configure(
        lambda device: device.wires.ip(
            [
                "link set dev wire0 xdpdrv off",
                "link set dev wire1 xdpdrv off",
                f"link set wire1 address {mac(1, 2)}",
                "address add 10.0.0.2/24 dev wire0",
                f"neighbour add 10.0.0.1 lladdr {mac(0)} dev wire0",
                "route add default via 10.0.0.1",
            ]
        ),
        "ethtool -K eth1 tx off",
    )
    for device in tc_twins.devices:
        with device.wires.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
            sender.bind(("10.0.0.2", 1000))
            sender.sendto(b"payload!", ("10.1.0.9", 2000))
    expected, got = (
        [Ether(frame)[UDP].chksum for wire, frame in left if UDP in Ether(frame)]
        for left, _ in tc_twins.collect(0.05)
    )
    assert got == expected == [Ether(bytes(v4()))[UDP].chksum]


def test_a_tunnel_learns_that_its_path_is_narrower(hooked):
    hooked.configure(tunnel(mtu=1500), "sysctl -qw net.ipv4.ip_forward_use_pmtu=1")
    expected, got = left_by_each(hooked, [sized(v4, 1500, dst="10.7.0.9", flags="DF")] * 3)
    assert ("wire0", "10.0.0.2") in expected
    assert got == expected


def test_the_outer_packet_follows_policy_rules(hooked):
    selector = "iif lo ipproto udp dport 4789"
    hooked.configure(
        tunnel(), "ip route add default via 10.0.2.2 table 7", f"ip rule add {selector} table 7"
    )
    expected, got = left_by_each(hooked, [v4(dst="10.7.0.9")])
    assert got == expected == [("wire2", "10.1.0.9")]


def test_a_tunnel_that_was_away_brings_its_own_stations(hooked):
    def travel(device):
        with contextlib.closing(Namespace()) as away:
            device.router.ip([f"link set vx0 netns {away.path}"])
            away.run(f"bridge fdb replace {FAR} dev vx0 dst 10.2.0.9")
            away.ip([f"link set vx0 netns {device.router.path}"])
        device.router.ip(ROUTE_BY_TUNNEL)

    hooked.configure(tunnel())
    hooked.configure(travel)
    expected, got = left_by_each(hooked, [v4(dst="10.7.0.9")])
    assert got == expected == [("wire2", "10.2.0.9")]


def test_an_ingress_chain_sees_the_outer_packet(hooked):
    inner = Ether(src=FAR, dst=NEAR) / IP(src="10.7.0.9", dst="10.2.0.9") / udp()
    outer = IP(src="10.1.0.9", dst="10.0.1.1") / UDP(dport=4789) / VXLAN(flags=8, vni=7)
    hooked.configure(tunnel())
    assert hooked.send([ether(1) / outer / inner], 1).ports() == [2]
    hooked.configure(table(chain("ingress device eth1", "udp dport 4789 drop"), family="netdev"))
    assert hooked.send([ether(1) / outer / inner], 1).ports() == []


def test_runts_are_bridged(switch):
    runts = [bytes(Ether(src=A, dst=B, type=0x88B5)) + bytes(n) for n in range(4)]
    assert switch.send(runts).ports() == [1] * 4


def test_ports_that_come_and_go_cause_no_error(tc_twins):
    router = tc_twins.accelerated.router
    with contextlib.closing(Namespace()) as away:
        router.ip(["link add br1 up type bridge"])
        for n in range(25):
            router.ip(
                [
                    f"link add a{n} type veth peer b{n}",
                    f"link set a{n} master br1 up",
                    f"link set b{n} name c{n}",
                    f"link set c{n} up",
                ]
            )
            router.run(f"tc qdisc add dev a{n} clsact; tc filter add dev a{n} ingress u32")
            router.ip([f"link set c{n} netns {away.path}", f"link delete a{n}"])
    tc_twins.shunt.run("sync")
    log = tc_twins.shunt.log()
    assert not [line for line in log.splitlines() if "WARN" in line or "ERROR" in line]
    tc_twins.expect(v4(), FAST)


FILTER = "protocol ip u32 match ip dport 7 0xffff action mirred egress redirect dev eth2"
FILTERS = {
    "ingress qdisc": ["qdisc add dev eth0 ingress", f"filter add dev eth0 ingress {FILTER}"],
    "last priority": [
        "qdisc add dev eth0 clsact",
        f"filter add dev eth0 ingress priority 65535 {FILTER}",
    ],
    "shared block": ["qdisc add dev eth0 ingress_block 7 clsact", f"filter add block 7 {FILTER}"],
}


@pytest.mark.parametrize("place", FILTERS)
def test_another_filter_runs_first_also_after_a_crash(tc_twins, place):
    frames = [v4(), v4(udp(dport=7))]
    tc_twins.configure(*(f"tc {line}" for line in FILTERS[place]))
    assert tc_twins.send(frames).ports() == [1, 2]
    tc_twins.shunt.end(signal.SIGKILL)
    tc_twins.shunt.start("--hook tc")
    assert tc_twins.send(frames).ports() == [1, 2]
    assert tc_twins.shunt.end(signal.SIGINT) == 0
    assert tc_twins.send(frames).ports() == [1, 2]
    assert "shunt" not in tc_twins.accelerated.router.run("tc filter show dev eth0 ingress")
