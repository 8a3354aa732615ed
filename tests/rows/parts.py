"""The headers and options that rows build their frames from."""

from scapy.layers.inet import ICMP, TCP, UDP, IPOption_Router_Alert
from scapy.layers.inet6 import (
    ICMPv6Unknown,
    IPv6ExtHdrDestOpt,
    IPv6ExtHdrHopByHop,
    IPv6ExtHdrRouting,
)
from scapy.layers.l2 import ARP
from scapy.packet import Raw

from harness.packets import ether, mac, v4, v6

DATA = b"payload"


def tcp(options=b"", data=DATA, **header):
    """`options` are bytes, which are filled up with zeros."""
    options += bytes(-len(options) % 4)
    usual = {"sport": 1000, "dport": 2000, "seq": 5, "ack": 6, "dataofs": 5 + len(options) // 4}
    return TCP(**{**usual, **header}) / Raw(options + data)


def udp(data=DATA, **header):
    return UDP(**{"sport": 1000, "dport": 2000, **header}) / Raw(data)


def icmp(data=b"\0\1\0\2ping", type=8, code=0, chksum=None):
    return ICMP(type=type, code=code, chksum=chksum, **unused_or_echo(type, data)) / Raw(data[4:])


def unused_or_echo(icmp_type, data):
    if icmp_type in (0, 8):
        return {"id": int.from_bytes(data[:2]), "seq": int.from_bytes(data[2:4])}
    return {"unused": int.from_bytes(data[:4])}


def icmp6(data=b"\0\1\0\2ping", type=128, code=0, chksum=None):
    return ICMPv6Unknown(type=type, code=code, cksum=chksum, msgbody=data)


def unassigned(build, data=DATA, protocol=253, **header):
    return build(Raw(data), **{"proto" if build is v4 else "nh": protocol}, **header)


def option(kind, data=b""):
    return bytes([kind, 2 + len(data)]) + data


def mss(value):
    return option(2, value.to_bytes(2))


NOP, MSS, WSCALE, SACKP = b"\1", mss(1460), option(3, b"\7"), option(4)
TIMESTAMP, SACK = option(8, bytes(range(8))), option(5, bytes(range(8)))
SYN_OPTIONS = MSS + SACKP + TIMESTAMP + NOP + WSCALE
ARP_REQUEST = ether() / ARP(hwsrc=mac(0, 2), psrc="10.0.0.2", pdst="10.0.0.3")
EXPERIMENTAL = ether(type=0x88B5) / Raw(bytes(46))
ROUTER_ALERT = [IPOption_Router_Alert()]


def syn(options=b"", **header):
    return v4(tcp(options, **header))


def behind_extensions(segment, **header):
    return v6(IPv6ExtHdrHopByHop() / IPv6ExtHdrRouting() / IPv6ExtHdrDestOpt() / segment, **header)


def in_tags(frame, *kinds):
    frame = bytes(frame)
    return frame[:12] + b"".join(kind.to_bytes(2) + b"\0\5" for kind in kinds) + frame[12:]
