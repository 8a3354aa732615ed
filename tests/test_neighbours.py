"""Neighbours are resolved, probed and given up as without shunt."""

import json

import pytest
from scapy.layers.inet import ICMP, IP
from scapy.layers.inet6 import (
    ICMPv6EchoRequest,
    ICMPv6ND_NA,
    ICMPv6ND_NS,
    ICMPv6ND_Redirect,
    ICMPv6NDOptDstLLAddr,
    ICMPv6NDOptRedirectedHdr,
    IPv6,
)
from scapy.layers.l2 import ARP, Ether

from harness.device import drain
from harness.packets import ether, mac, v4, v6
from harness.shunt import FAST, wait_until

FAMILIES = {"ipv4": (v4, "10.0.1.2"), "ipv6": (v6, "2001:db8:1::2")}


def answer(address):
    if ":" not in address:
        return ether(1) / ARP(op=2, hwsrc=mac(1, 2), psrc=address, hwdst=mac(1), pdst="10.0.1.1")
    advertisement = ICMPv6ND_NA(tgt=address, R=1, S=1, O=1) / ICMPv6NDOptDstLLAddr(lladdr=mac(1, 2))
    return ether(1) / IPv6(src=address, dst="2001:db8:1::1") / advertisement


def state(device, address):
    return json.loads(device.router.run(f"ip -json neighbour show {address}"))[0]["state"][0]


def make_stale(address):
    return f"ip neighbour replace {address} lladdr {mac(1, 2)} dev eth1 nud stale"


@pytest.mark.parametrize("family", FAMILIES)
def test_linux_resolves_and_then_the_flow_is_fast(twins, family):
    build, address = FAMILIES[family]
    twins.configure(f"ip neighbour del {address} dev eth1")
    [(_, question)] = twins.expect(build(), "no-neighbour").left
    assert ARP in Ether(question) or ICMPv6ND_NS in Ether(question)

    assert twins.send([answer(address)], port=1).ports() == [1], "the queued packet leaves"
    twins.shunt.run("sync")
    assert twins.expect(build(), FAST).ports() == [1]


@pytest.mark.parametrize("family", FAMILIES)
def test_one_packet_starts_the_probe_of_a_stale_neighbour(twins, family):
    build, address = FAMILIES[family]
    twins.configure(
        f"sysctl -qw net.{family}.neigh.eth1.delay_first_probe_time=600", make_stale(address)
    )
    twins.shunt.run(f"explain iif eth0 from {build().payload.src} to {build().payload.dst}")
    assert [state(device, address) for device in twins.devices] == ["STALE", "STALE"]

    _, paths = twins.paths_of(lambda: twins.send([build()] * 10))
    assert paths == {"stale-neighbour": 1, FAST: 9}
    assert [state(device, address) for device in twins.devices] == ["DELAY", "DELAY"]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_busy_neighbour_that_stops_answering_is_given_up(device, shunt, family):
    build, address = FAMILIES[family]
    timers = {"delay_first_probe_time": 1, "retrans_time_ms": 100, "base_reachable_time_ms": 1000}
    device.router.sysctl({f"{family}/neigh/eth1/{name}": value for name, value in timers.items()})
    shunt.start()
    device.router.run(f"ip neighbour replace {address} lladdr {mac(1, 2)} dev eth1 nud reachable")
    frame = bytes(build())

    def given_up():
        device.send(frame, 0)
        return state(device, address) in ("FAILED", "INCOMPLETE")

    wait_until(given_up, "Linux gives the neighbour up")
    assert shunt.paths()[FAST] > 0
    probes = [Ether(frame) for _, frame in drain(device.wire_tap)]
    assert any(p.dst == mac(1, 2) and (ARP in p or ICMPv6ND_NS in p) for p in probes)


def test_a_route_that_an_icmp_redirect_made_is_respected(twins):
    twins.configure(
        "sysctl -qw net.ipv4.conf.all.accept_redirects=1 net.ipv4.conf.eth1.accept_redirects=1",
        "sysctl -qw net.ipv4.conf.eth2.accept_redirects=0",
        "sysctl -qw net.ipv4.conf.all.secure_redirects=0 net.ipv4.conf.eth1.secure_redirects=0",
    )
    twins.expect(v4(), FAST)
    quoted = IP(src="10.0.1.1", dst="10.1.0.9") / ICMP(type=0)
    twins.send([v4(ICMP(type=5, code=1, gw="10.0.1.3") / quoted, port=1, dst="10.0.1.1")], port=1)
    twins.shunt.run("sync")

    [(_, frame)] = twins.expect(v4(), "special-route").left
    assert Ether(frame).dst == mac(1, 3)
    twins.expect(v4(dst="10.2.0.9"), FAST)


def test_a_route_that_an_icmpv6_redirect_made_is_respected(twins):
    twins.configure(
        "sysctl -qw net.ipv6.conf.eth1.forwarding=0",
        *[f"ip neighbour add fe80::{n} lladdr {mac(1, n)} dev eth1" for n in (2, 3)],
        "ip route replace 2001:db8:100::/48 via fe80::2 dev eth1",
    )
    twins.expect(v6(), FAST)
    redirect = ICMPv6ND_Redirect(tgt="fe80::3", dst="2001:db8:100::9")
    redirect /= ICMPv6NDOptRedirectedHdr(
        pkt=v6(src="2001:db8:1::1", payload=ICMPv6EchoRequest()).payload
    )
    twins.send([v6(redirect, port=1, src="fe80::2", dst="2001:db8:1::1", hlim=255)], port=1)
    twins.shunt.run("sync")

    [(_, frame)] = twins.expect(v6(), "special-route").left
    assert Ether(frame).dst == mac(1, 3)
    twins.expect(v6(dst="2001:db8:100::10"), FAST)
