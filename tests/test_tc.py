"""What is particular to the TC hook."""

import json
import signal
import socket

import pytest

from harness.firewall import chain, table
from harness.packets import v4, v6
from harness.programs import bystander, drop_through_tcx
from harness.shunt import FAST
from harness.switch import across, make_bridge, outward
from harness.transfers import DATA, SERVERS, transfer

BOTH = [v4(), v6()]


def tc_filter(section, priority, direction="ingress"):
    return (
        f"tc qdisc replace dev eth0 clsact; tc filter add dev eth0 {direction} pref {priority}"
        f" bpf direct-action object-file {bystander()} section {section}"
    )


@pytest.mark.guest
def test_it_runs_after_other_filters(tc_twins):
    assert tc_twins.expect(BOTH, FAST).ports() == [1, 1]
    tc_twins.configure(tc_filter("tc/onward", 5))
    assert tc_twins.expect(BOTH, FAST).ports() == [1, 1]
    tc_twins.configure(tc_filter("tc", 60000))
    assert tc_twins.send(BOTH).left == []
    tc_twins.configure("tc filter del dev eth0 ingress pref 60000")
    assert tc_twins.expect(BOTH, FAST).ports() == [1, 1]

    tc_twins.shunt.run("stop")
    router = tc_twins.accelerated.router
    assert {
        found["pref"] for found in json.loads(router.run("tc -j filter show dev eth0 ingress"))
    } == {5}
    assert "clsact" not in router.run("tc qdisc show dev eth1")


def test_it_gives_way_to_a_later_tcx_program(tc_twins):
    try:
        tc_twins.configure(lambda device: drop_through_tcx(device.router, "eth0", "ingress"))
    except OSError:
        pytest.skip("needs a kernel with tcx")
    assert tc_twins.send(BOTH).left == []
    assert tc_twins.shunt.interfaces()["eth0"]["hook"] == "tc"


def test_a_filter_in_the_last_place_keeps_it_off(tc_twins):
    tc_twins.configure(tc_filter("tc", 65535))
    assert tc_twins.send(BOTH).left == []
    assert "last priority" in tc_twins.shunt.interfaces()["eth0"]["left_to_linux"]["detail"]


def test_the_egress_qdisc_gets_the_priority_and_the_mark(tc_twins):
    classes = [f"tc class add dev eth1 parent 1: classid 1:{n} htb rate 1gbit" for n in (1, 2)]
    tc_twins.configure(
        "tc qdisc add dev eth1 root handle 1: htb default 1",
        *classes,
        # Only UDP, since the router sends multicast reports of its own.
        "tc filter add dev eth1 parent 1: protocol ip u32 match ip protocol 17 0xff flowid 1:2",
        "tc filter add dev eth1 parent 1: protocol ipv6 u32 match ip6 protocol 17 0xff flowid 1:2",
    )
    assert tc_twins.expect(BOTH, FAST).ports() == [1, 1]
    assert "2 pkt" in tc_twins.accelerated.router.run("tc -s class show dev eth1 classid 1:2")

    tc_twins.configure(
        table(chain("postrouting", "udp dport 2000 meta mark set 7")),
        "tc qdisc add dev eth1 clsact; tc filter add dev eth1 egress bpf direct-action"
        f" object-file {bystander()} section tc/picky",
    )
    interactive, bulk = v4(tos=0x10), v4(tos=0x08)
    assert tc_twins.expect([interactive, bulk], FAST).ports() == [1]
    tc_twins.configure("sysctl -w net.ipv4.ip_forward_update_priority=0")
    assert tc_twins.expect([interactive, bulk], FAST).left == []


@pytest.mark.guest
def test_a_restart_takes_over_what_a_killed_daemon_left(tc_twins):
    tc_twins.shunt.end(signal.SIGKILL)
    tc_twins.shunt.start("")
    assert tc_twins.expect(BOTH, FAST).ports() == [1, 1]
    tc_twins.shunt.end(signal.SIGKILL)
    tc_twins.shunt.start("--hook xdp")
    tc_twins.shunt.end(signal.SIGKILL)
    tc_twins.shunt.start("")
    assert tc_twins.shunt.attached() == {}
    assert tc_twins.expect(BOTH, FAST).ports() == [1, 1]
    tc_twins.shunt.end(signal.SIGKILL)
    assert tc_twins.shunt.json("stop")["detached"] == ["eth0", "eth1", "eth2"]
    assert tc_twins.shunt.json("stop")["detached"] == []


def test_an_emulated_card_counts_and_tc_forwards(tc_twins):
    tc_twins.shunt.end(signal.SIGINT)
    tc_twins.shunt.start("--offload emulated --nic agilio-cx")
    assert tc_twins.expect(BOTH, FAST).ports() == [1, 1]
    status = tc_twins.shunt.json("status")
    assert status["counters"]["udp"]["packets"] == 2
    assert {(port["hook"], port["offload"]) for port in status["interfaces"][1:]} == {
        ("tc", "emulated")
    }


def sent_by_router(shunt):
    links = json.loads(shunt.namespace.run("ip -j -s link"))
    return sum(link["stats64"]["tx"]["packets"] for link in links)


@pytest.mark.parametrize(
    "family", [pytest.param(socket.AF_INET, marks=pytest.mark.guest), socket.AF_INET6]
)
def test_tcp_keeps_its_offloads_and_goes_straight_into_the_container(shunt, hosts, family):
    for host in hosts:
        host.run("ip link set net xdpdrv off")
    nat = "chain c { type nat hook postrouting priority 0; masquerade random; }"
    shunt.namespace.run(["nft", f"table inet t {{ {nat}; }}"])
    shunt.start("")
    assert transfer(*hosts, family, port=5000) == DATA
    shunt.run("sync")
    before, sent = shunt.paths(), sent_by_router(shunt)
    for port in range(5001, 5009):
        assert transfer(*hosts, family, port, connected=lambda: shunt.run("sync")) == DATA
    paths = shunt.paths() - before
    assert 0 < paths[FAST] < 8 * len(DATA) / 1500 / 2, "segments are not cut up"
    assert sent_by_router(shunt) - sent < paths.total() - paths[FAST] / 2


def test_segments_that_are_too_long_get_linuxs_answer(shunt, hosts):
    for host in hosts:
        host.run("ip link set net xdpdrv off")
    shunt.namespace.run("ip route replace 10.0.9.0/24 dev eth9 mtu 1300")
    shunt.start("")
    assert transfer(*hosts, socket.AF_INET, port=5000) == DATA
    assert "mtu 1300" in hosts[0].run(f"ip route get {SERVERS[socket.AF_INET]}")


def test_a_program_on_a_bridge_is_not_passed_by(tc_twins):
    tc_twins.configure(make_bridge, f"ip link set br0 xdpgeneric object {bystander()} section xdp")
    assert tc_twins.expect(outward(), "ingress-device").ports() == [2, 2]
    assert tc_twins.expect(across(), FAST).ports() == [1, 1]
