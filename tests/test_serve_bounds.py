"""A server takes nothing that is Linux's, although it is for the server's address and port."""

import socket
import struct

import pytest

from harness.firewall import table, user_chain
from harness.packets import mac
from harness.server import CLIENT, CONNECTED, FOUR, REFUSED, SECOND, SIX, Site, snmp
from harness.shunt import wait_until


@pytest.fixture
def site():
    with Site() as site:
        site.router = site.host
        yield site


def inside(site):
    site.host.sysctl({"ipv4/ip_forward": 1})
    return site.plug(site.host, 1)


@pytest.mark.guest
def test_a_connection_that_linux_masquerades_onto_the_port(site):
    behind = inside(site)
    table(user_chain("out", "type nat hook postrouting priority 100", "masquerade"))(site)
    with site.serving(listen=f"{FOUR}:40000"), site.client.socket() as far, behind.socket() as near:
        far.bind(("", 7))
        far.listen()
        near.bind(("", 40000))
        near.settimeout(15)
        near.connect((CLIENT[FOUR], 7))
        accepted, peer = far.accept()
        accepted.close()
        assert peer == (FOUR, 40000)
        site.fetch(addresses=[FOUR], port=40000)


def test_connections_that_outlive_their_listener(site):
    listener = site.listener(FOUR, 80, [socket.SO_REUSEADDR])
    with site.connect(), listener.accept()[0]:
        listener.close()
        site.launch().assert_fails(f"a socket of Linux already has {FOUR}:80")


def test_an_address_that_has_moved_to_another_host(site):
    behind, address = inside(site), SECOND[FOUR]
    site.host.ip([f"address add {address}/32 dev lo", f"route add {address} via 10.0.1.2"])
    behind.ip([f"address add {address}/32 dev lo"])
    site.client.ip([f"route add {address} via {FOUR}"])
    site.start(listen=f"{address}:80")
    for change, outcome in (("del", REFUSED), ("add", CONNECTED)):
        site.host.ip([f"address {change} {address}/32 dev lo"])
        wait_until(
            lambda outcome=outcome: site.knock([(CLIENT[FOUR], address, 80)], [None]) == [outcome],
            outcome,
            20,
        )


def test_a_frame_whose_ip_version_is_not_that_of_its_ether_type(site):
    """Read as IPv4, this IPv6 packet is TCP for the server."""
    source = bytes(8) + socket.inet_aton(FOUR) + struct.pack("!HH", 0, 80)
    header = struct.pack("!IHBB", 0x65 << 24, 28, 0, 0) + b"\x26\x06" + source[2:]
    packet = header + socket.inet_pton(socket.AF_INET6, SIX) + bytes(28)
    server = site.start()
    with site.client.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire:
        wire.sendto(
            bytes.fromhex((mac(0) + mac(0, 2)).replace(":", "") + "0800") + packet, ("net", 0)
        )
    wait_until(lambda: snmp(site.host)["IpInHdrErrors"] == 1, "Linux discards it")
    server.end()
    assert server.counts["steered"] == 0


def test_a_queue_that_could_not_send_is_refused():
    with Site(queues=2) as site:
        site.host.run("ethtool -L eth0 tx 1")
        site.launch().assert_fails("fewer queues to send", "ethtool -L eth0")
