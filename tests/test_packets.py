"""Each branch that a packet alone decides, from eth_type_trans() to the end of forwarding."""

import pytest
from scapy.layers.inet import ICMP, IP, TCP, IPOption_NOP, IPOption_Router_Alert, IPOption_RR
from scapy.layers.inet6 import (
    ICMPv6DestUnreach,
    ICMPv6EchoRequest,
    ICMPv6ND_NS,
    IPv6ExtHdrDestOpt,
    IPv6ExtHdrFragment,
    IPv6ExtHdrHopByHop,
    IPv6ExtHdrRouting,
    RouterAlert,
)
from scapy.layers.l2 import ARP, Dot1AD, Dot1Q
from scapy.packet import Raw

from harness.packets import ether, mac, sized, udp, v4, v6
from harness.shunt import FAST


def to_mac(frame, address):
    frame.dst = address
    return frame


def behind(*headers):
    chain = udp()
    for header in reversed(headers):
        chain = header / chain
    return chain


ECHO = ICMPv6EchoRequest(data=b"ping")
OPTIONS = IPv6ExtHdrDestOpt()

# name: (frame, path, the ports by which something leaves)
CASES = {
    "udp": (v4(), FAST, [1]),
    "tcp": (v4(TCP()), FAST, [1]),
    "echo": (v4(ICMP()), FAST, [1]),
    "unknown protocol": (v4(Raw(b"x" * 9), proto=253), FAST, [1]),
    "to a host on the link": (v4(dst="10.0.2.3"), FAST, [2]),
    "header only": (v4(Raw(), proto=17), FAST, [1]),
    "padding is cut off": (bytes(v4()) + b"\xaa" * 10, FAST, [1]),
    "every TOS bit": (v4(tos=0xFF), FAST, [1]),
    "reserved flag": (v4(flags="evil"), FAST, [1]),
    "first fragment": (v4(flags="MF"), FAST, [1]),
    "later fragment": (v4(frag=100), FAST, [1]),
    "wrong UDP checksum": (v4(udp(chksum=1)), FAST, [1]),
    "source without a route": (v4(src="198.51.100.7"), FAST, [1]),
    "class E source": (v4(src="240.0.0.1"), FAST, [1]),
    "as long as the MTU": (sized(v4, 1500), FAST, [1]),
    "TTL 2": (v4(ttl=2), FAST, [1]),
    "TTL 1": (v4(ttl=1), "ttl", [0]),
    "TTL 0": (v4(ttl=0), "ttl", [0]),
    "wrong checksum": (v4(chksum=0x1234), "bad-header", []),
    "wrong version": (v4(version=6), "bad-header", []),
    "header too short": (v4(ihl=4), "bad-header", []),
    "length above the frame": (v4(len=37), "bad-header", []),
    "length below the header": (v4(len=19), "bad-header", []),
    "length zero": (v4(len=0), "bad-header", []),
    "no-op options": (v4(options=[IPOption_NOP()] * 4), "ip-options", [1]),
    "record route": (v4(options=[IPOption_RR(routers=["0.0.0.0"])]), "ip-options", [1]),
    "router alert": (v4(options=[IPOption_Router_Alert()]), "ip-options", [1]),
    "ICMP error": (v4(ICMP(type=3) / IP() / udp()), "icmp-control", [1]),
    "to the router": (v4(ICMP(), dst="10.0.0.1"), "local-or-no-route", [0]),
    "to its other address": (v4(ICMP(), dst="10.0.1.1"), "local-or-no-route", [0]),
    "to a subnet's broadcast": (v4(dst="10.0.1.255"), "local-or-no-route", []),
    "no route": (v4(dst="198.51.100.7"), "local-or-no-route", [0]),
    "from the router's address": (v4(src="10.0.2.1"), "source-check", []),
    "from a subnet's broadcast": (v4(src="10.0.0.255"), "source-check", None),
    "back out of its port": (v4(dst="10.0.0.3"), "icmp-redirect", [0, 0]),
    **{
        f"{field} {address}": (v4(**{field: address}), "special-address", None)
        for field in ("src", "dst")
        for address in ("0.0.0.0", "0.1.2.3", "127.0.0.1", "224.0.0.5", "255.255.255.255")
    },
    "v6 udp": (v6(), FAST, [1]),
    "v6 tcp": (v6(TCP()), FAST, [1]),
    "v6 echo": (v6(ECHO), FAST, [1]),
    "v6 to a host on the link": (v6(dst="2001:db8:2::3"), FAST, [2]),
    "v6 class and label": (v6(tc=0xFF, fl=0xFFFFF), FAST, [1]),
    "v6 padding is cut off": (bytes(v6()) + b"\xaa" * 10, FAST, [1]),
    "v6 site-local source": (v6(src="fec0::1"), FAST, [1]),
    "v6 from the router's address": (v6(src="2001:db8:2::1"), FAST, [1]),
    "v6 destination options": (v6(behind(OPTIONS)), FAST, [1]),
    "v6 routing header": (v6(behind(IPv6ExtHdrRouting())), FAST, [1]),
    "v6 first fragment": (v6(behind(IPv6ExtHdrFragment(m=1))), FAST, [1]),
    "v6 later fragment": (v6(behind(IPv6ExtHdrFragment(offset=9))), FAST, [1]),
    "v6 four headers": (v6(behind(*[OPTIONS] * 4)), FAST, [1]),
    "v6 as long as the MTU": (sized(v6, 1500), FAST, [1]),
    "v6 hop limit 2": (v6(hlim=2), FAST, [1]),
    "v6 hop limit 1": (v6(hlim=1), "ttl", [0]),
    "v6 hop limit 0": (v6(hlim=0), "ttl", [0]),
    "v6 five headers": (v6(behind(*[OPTIONS] * 5)), "ip-options", [1]),
    "v6 AH": (v6(Raw(bytes(24)), nh=51), "ip-options", [1]),
    "v6 hop-by-hop": (v6(behind(IPv6ExtHdrHopByHop())), "ip-options", [1]),
    "v6 router alert": (v6(behind(IPv6ExtHdrHopByHop(options=[RouterAlert()]))), "ip-options", [1]),
    "v6 wrong version": (v6(version=4), "bad-header", []),
    "v6 length above the frame": (v6(plen=17), "bad-header", []),
    "v6 length zero": (v6(plen=0), "bad-header", [1]),
    "v6 ICMP error": (v6(ICMPv6DestUnreach() / v6().payload), "icmp-control", [1]),
    "v6 solicitation behind a header": (v6(OPTIONS / ICMPv6ND_NS()), "icmp-control", [1]),
    "v6 to the router": (v6(ECHO, dst="2001:db8::1"), "local-or-no-route", [0]),
    "v6 to a subnet's anycast": (v6(dst="2001:db8:1::"), "local-or-no-route", None),
    "v6 no route": (v6(dst="2001:db8:999::1"), "local-or-no-route", [0]),
    "v6 back out of its port": (v6(dst="2001:db8::3"), "icmp-redirect", [0, 0]),
    **{
        f"v6 {field} {address}": (v6(**{field: address}), "special-address", None)
        for field in ("src", "dst")
        for address in ("::", "::1", "::ffff:10.0.0.2", "fe80::2", "febf::2", "ff01::1", "ff0e::1")
    },
    "another station's MAC": (to_mac(v4(), mac(0, 9)), "other-mac", []),
    "another port's MAC": (to_mac(v4(), mac(1)), "other-mac", []),
    "broadcast MAC": (to_mac(v4(), "ff:ff:ff:ff:ff:ff"), "other-mac", []),
    "v6 multicast MAC": (to_mac(v6(), "33:33:00:00:00:01"), "other-mac", []),
    "VLAN": (ether() / Dot1Q(vlan=7) / v4().payload, "vlan", []),
    "priority tag": (ether() / Dot1Q(vlan=0) / v4().payload, "vlan", [1]),
    "two tags": (ether() / Dot1AD(vlan=7) / Dot1Q(vlan=8) / v6().payload, "vlan", []),
    "ARP": (ether() / ARP(hwsrc=mac(0, 2), psrc="10.0.0.2", pdst="10.0.0.1"), "not-ip", [0]),
    "IP under another type": (ether(type=0x88B5) / v4().payload, "not-ip", []),
    "Ethernet header only": (ether(type=0x0800), "bad-header", []),
}


@pytest.mark.parametrize("name", CASES)
def test_packet(shared_twins, name):
    frame, path, ports = CASES[name]
    outcome = shared_twins.expect(frame, path)
    assert ports is None or outcome.ports() == ports


def test_forwarded_bytes(shared_twins):
    expected = ether(src=mac(1), dst=mac(1, 2)) / v4(ttl=63).payload
    assert shared_twins.expect(v4(), FAST).left == [(1, bytes(expected))]


def test_checksum_where_the_increment_carries(shared_twins):
    """The IP ID sets the checksum: these cover 0xfe00 to 0xffff, and on from 0."""
    base = IP(bytes(v4(id=0).payload)).chksum
    frames = [v4(id=(base - checksum) % 0xFFFF) for checksum in range(0xFE00, 0x10010)]
    shared_twins.expect(frames, FAST)


def test_both_forms_of_a_zero_checksum(shared_twins):
    zeroing = IP(bytes(v4(id=0).payload)).chksum
    shared_twins.expect([v4(id=zeroing, chksum=checksum) for checksum in (0, 0xFFFF)], FAST)


@pytest.mark.parametrize("whole", [v4(TCP()), v6(behind(OPTIONS)), CASES["two tags"][0]], ids=len)
def test_every_truncation_goes_to_linux(shared_twins, whole):
    whole = bytes(whole)
    # The kernel refuses to send a tag that is cut short.
    shortest = 14 if whole[12:14] in (b"\x08\x00", b"\x86\xdd") else 24
    outcome = shared_twins.send(whole[:length] for length in range(shortest, len(whole)))
    assert (outcome.fast, outcome.left) == (0, [])


@pytest.mark.heavy
def test_plain_traffic_is_all_fast(shared_twins):
    """More flows than the route cache has room for."""
    templates = [bytearray(bytes(build(udp(chksum=0)))) for build in (v4, v6)]
    frames = []
    for flow in range(20_000):
        frame, port_offset = templates[flow % 2], (34, 54)[flow % 2]
        frame[port_offset : port_offset + 2] = flow.to_bytes(2, "big")
        frames.append(bytes(frame))
    for start in range(0, len(frames), 2000):
        assert len(shared_twins.expect(frames[start : start + 2000], FAST).left) == 2000


def test_packets_on_tc(tc_twins):
    for name, (frame, path, _) in CASES.items():
        _, paths = tc_twins.paths_of(lambda frame=frame: tc_twins.send([frame]))
        assert path != FAST or paths == {FAST: 1}, name
