"""The daemon follows changes by itself, announced or not, and never holds the routing table."""

import errno
import signal

import pytest
from scapy.layers.inet6 import ICMPv6ND_RA, ICMPv6NDOptMTU, ICMPv6NDOptSrcLLAddr

from harness.packets import mac, sized, v4, v6
from harness.programs import drop_through_tcx
from harness.shunt import FAST, wait_until


def plain_routes(verb, count):
    return [
        f"route {verb} 11.{n >> 16}.{n >> 8 & 255}.{n & 255} via 10.0.1.2" for n in range(count)
    ]


@pytest.mark.parametrize(
    ("change", "path"),
    [
        ("tc qdisc add dev eth1 root htb", "qdisc"),
        ("ip route replace 10.1.0.0/16 via 10.0.1.2 mtu 100", "too-big"),
        ("sysctl -qw net.ipv4.conf.all.rp_filter=1", "source-check"),
        ("ip xfrm policy add dst 10.1.0.0/16 dir fwd action block", "ipsec"),
        ("iptables -A FORWARD -j LOG", "firewall"),
        ("iptables-legacy -A FORWARD -j LOG", "firewall"),
    ],
)
def test_without_sync(device, shunt, change, path):
    device.router.run("iptables-legacy -L")
    shunt.start()
    frame = bytes(sized(v4, 200, src="10.2.0.9"))
    device.router.run(change)
    wait_until(lambda: device.send(frame, 0) or shunt.paths()[path], f"a packet is {path}")


@pytest.mark.parametrize(("interface", "direction"), [("eth0", "ingress"), ("eth1", "egress")])
def test_tcx_programs_are_not_bypassed(twins, interface, direction):
    try:
        twins.configure(lambda device: drop_through_tcx(device.router, interface, direction))
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        pytest.skip("needs a kernel with tcx")
    assert twins.expect([v4(), v6()], "tc-filter").left == []


def test_an_interface_that_appears_later_is_picked_up(twins):
    twins.configure(lambda device: device.add_ports([3]))
    assert twins.expect(v4(dst="10.3.0.9"), FAST).ports() == [3]
    assert twins.expect(v6(port=3), FAST, port=3).ports() == [1]


def test_a_reused_ifindex_is_a_new_interface(twins):
    twins.expect(v4(), FAST)
    twins.shunt.freeze()
    twins.change("ip link del eth1", lambda device: device.add_ports([1]))
    assert twins.send([v4()]).ports() == [1]
    twins.shunt.thaw()
    twins.shunt.run("sync")
    assert twins.expect(v4(), FAST).ports() == [1]
    assert twins.expect(v4(port=1, dst="10.2.0.9"), FAST, port=1).ports() == [2]


def test_interfaces_whose_slots_collide_stay_apart(twins):
    twins.configure(lambda device: device.add_ports([3], first_ifindex=1024 + 10 - 3))
    assert twins.expect(v4(dst="10.3.0.9"), FAST).ports() == [3]
    assert twins.expect(v4(port=3, dst="10.0.0.3"), FAST, port=3).ports() == [0]


def test_most_changes_load_no_program_and_scan_no_routes(device, shunt):
    device.router.run("iptables -A FORWARD -p gre -j DROP")
    shunt.start()
    programs, scans = shunt.attached(), shunt.json("status")["route_scans"]
    for change in [
        lambda: device.router.ip(plain_routes("add", 2000)),
        lambda: device.router.ip(plain_routes("del", 2000)),
        lambda: device.router.run("ip address add 10.9.0.1/24 dev eth2"),
        lambda: device.router.run("ip address del 10.9.0.1/24 dev eth2"),
        lambda: device.router.run("ip link set eth2 down"),
        lambda: device.router.run("ip route add 10.8.0.0/16 via 10.0.1.2 mtu 1300"),
        lambda: device.router.run("ip route del 10.8.0.0/16"),
        lambda: device.router.run("iptables -A FORWARD -j DROP"),
    ]:
        change()
        shunt.run("sync")
    assert (shunt.attached(), shunt.json("status")["route_scans"]) == (programs, scans)


@pytest.mark.parametrize("flood", ["routes", "neighbours"])
@pytest.mark.heavy
def test_a_netlink_overrun_loses_no_change(twins, flood):
    lines = plain_routes("add", 80_000)
    if flood == "neighbours":
        lines = [
            f"neighbour replace 10.0.2.3 lladdr 2:0:0:0:2:{n % 2} dev eth2" for n in range(80_000)
        ]
    twins.shunt.freeze()
    twins.accelerated.router.ip(lines)
    twins.change(
        "ip route replace 10.1.0.0/16 via 10.0.1.2 mtu 1000", "tc qdisc add dev eth2 root htb"
    )
    twins.shunt.thaw()
    twins.shunt.run("sync")

    assert twins.shunt.json("status")["netlink_overruns"] == 1
    twins.expect(v4(), FAST)
    twins.expect(sized(v4, 1001), "too-big")
    twins.expect(v4(dst="10.2.0.9"), "qdisc")


@pytest.mark.heavy
def test_more_routes_with_an_mtu_than_are_kept_one_by_one(twins):
    routes = [f"{route} mtu 1000" for route in plain_routes("add", 17_000)]
    twins.configure(lambda device: device.router.ip(routes))
    for destination in ("11.0.0.1", "11.0.66.100"):
        twins.expect(sized(v4, 1000, dst=destination), FAST)
        assert twins.expect(sized(v4, 1001, dst=destination), "too-big").ports() == [1, 1]


def restart(shunt):
    shunt.end(signal.SIGTERM)
    shunt.start()


def test_a_scan_gets_past_a_route_that_is_larger_than_a_page(twins):
    lines = [f"nexthop add id {n} via fe80::{n} dev eth2" for n in range(1, 121)]
    lines += [f"nexthop add id 999 group {'/'.join(map(str, range(1, 121)))}"]
    lines += ["route add default nhid 999", "route replace 10.1.0.0/16 via 10.0.1.2 mtu 1300"]
    twins.change(lambda device: device.router.ip(lines))
    restart(twins.shunt)
    twins.expect(sized(v4, 1400, flags="DF"), "too-big")


def test_a_scan_finds_the_mtu_of_every_ipv6_next_hop(twins):
    twins.change("ip route append 2001:db8:100::/48 via 2001:db8:2::2 mtu 1300")
    restart(twins.shunt)
    assert 0 in twins.expect([sized(v6, 1400, fl=n) for n in range(32)], "too-big").ports()
    twins.expect([sized(v6, 1300, fl=n) for n in range(32)], FAST)
    twins.configure("ip route del 2001:db8:100::/48 via 2001:db8:2::2")
    twins.expect(sized(v6, 1400), FAST)


def test_the_mtu_that_an_advertisement_gives_a_route(twins):
    twins.configure("sysctl -qw net.ipv6.conf.eth1.accept_ra=2")
    for host, preference, mtu in [(2, 1, 1300), (3, 3, 1500)]:
        options = ICMPv6NDOptSrcLLAddr(lladdr=mac(1, host)) / ICMPv6NDOptMTU(mtu=mtu)
        advertisement = ICMPv6ND_RA(prf=preference) / options
        twins.send([v6(advertisement, 1, src=f"fe80::{host}", dst="2001:db8:1::1", hlim=255)], 1)
    twins.configure(f"ip neighbour replace fe80::2 lladdr {mac(1, 2)} dev eth1 router")
    assert twins.expect(sized(v6, 1400, dst="2001:db8:999::1"), "too-big").ports() == [0]
    assert twins.expect(sized(v6, 1300, dst="2001:db8:999::1"), FAST).ports() == [1]
