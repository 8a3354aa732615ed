"""Packets and configurations at which a simpler middlebox would differ from what Linux reads."""

import socket
import struct

import pytest
from scapy.layers.inet import IP, TCP, UDP, fragment
from scapy.layers.l2 import Dot1AD, Dot1Q, Ether
from scapy.layers.vxlan import VXLAN

from harness.middlebox import HOOKS, IPV4, running_middlebox
from harness.packets import ether, mac
from harness.switch import A, B

SOL_PACKET, PACKET_VNET_HDR, NEEDS_CHECKSUM = 263, 15, 1
ENDS = IPV4.ends
NEW_SOURCE = f"add ip-saddr {IPV4.client} mod ip-saddr {IPV4.public}"


@pytest.fixture(params=HOOKS, scope="module")
def box(request):
    with running_middlebox(f"--hook {request.param}") as box:
        yield box


UPPERS = {
    "macvlan": (f"address {mac(0, 9)} type macvlan", ether(dst=mac(0, 9))),
    "802.1Q": ("type vlan id 5", ether() / Dot1Q(vlan=5)),
    "802.1ad": ("type vlan proto 802.1ad id 5", ether() / Dot1AD(vlan=5)),
}


@pytest.mark.parametrize(
    "kind", ["macvlan", "802.1Q", pytest.param("802.1ad", marks=pytest.mark.guest)]
)
def test_out_holds_for_what_a_device_above_routes(box, kind):
    settings, link = UPPERS[kind]
    router, frame = box.device.router, bytes(link / ENDS.udp())
    if router.attempt(f"ip link add link eth0 name upper up {settings}").returncode:
        pytest.skip(f"this kernel has no {kind} devices")
    try:
        router.run("ip address add 10.0.7.1/24 dev upper")
        box.shunt.run("sync")
        for egress, ports in (("eth2", [1]), ("eth1", [])):
            box.start_over(f"add out {egress} drop")
            box.left()
            box.device.send(frame, 0)
            assert [port for port, _ in box.left(len(ports))] == ports
    finally:
        router.run("ip link delete upper")


def test_a_payload_ends_where_the_udp_length_says(box):
    def with_tail(payload):
        return ENDS.ip(proto=17) / (bytes(ENDS.udp(payload))[20:] + b"tail")

    box.start_over(
        "add udp-payload x6162636474 drop", "add udp-dport 2000 mod udp-payload x4142434445"
    )
    box.expect(with_tail(b"abcd"), with_tail(b"ABCD"))


def test_a_first_fragment_without_its_checksum_keeps_its_addresses_or_is_dropped(box):
    def parts(identification):
        return fragment(ENDS.ip(id=identification) / TCP() / bytes(12), 16)

    box.start_over("add all mod ip-dscp 0")
    for part in parts(1):
        box.expect(part)
    box.start_over(NEW_SOURCE)
    with box.counting(fragments=1):
        box.expect_dropped(*parts(2))


def test_an_unfinished_inner_checksum_is_not_taken_for_the_outer(box):
    box.start_over(NEW_SOURCE)
    outer = ether() / ENDS.ip() / UDP(dport=4789, chksum=0) / VXLAN(vni=1)
    headers = outer / Ether(src=A, dst=B) / IP(src="192.0.2.1", dst="192.0.2.2")
    virtio = struct.pack("=BBHHHH", NEEDS_CHECKSUM, 0, 0, 0, len(headers), 16)
    with box.device.wires.socket(socket.AF_PACKET, socket.SOCK_RAW, 0) as sender:
        sender.setsockopt(SOL_PACKET, PACKET_VNET_HDR, 1)
        box.left()
        sender.sendto(virtio + bytes(headers / TCP()), ("wire0", 0))
    [(_, frame)] = box.left(at_least=1)
    assert (Ether(frame)[IP].src, Ether(frame)[UDP].chksum) == (IPV4.public, 0)
