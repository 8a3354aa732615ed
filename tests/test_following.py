"""The daemon follows changes by itself, announced or not, and never holds the routing table."""

import errno

import pytest

from harness.packets import sized, v4, v6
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
        ("iptables -A FORWARD -j ACCEPT", "firewall"),
        ("iptables-legacy -P FORWARD DROP", "firewall"),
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


def test_more_routes_with_an_mtu_than_are_kept_one_by_one(twins):
    routes = [f"{route} mtu 1000" for route in plain_routes("add", 17_000)]
    twins.configure(lambda device: device.router.ip(routes))
    for destination in ("11.0.0.1", "11.0.66.100"):
        twins.expect(sized(v4, 1000, dst=destination), FAST)
        assert twins.expect(sized(v4, 1001, dst=destination), "too-big").ports() == [1, 1]
