"""Frames for the test router. Port N has 10.0.N.1 and 2001:db8:N::1, and hosts .2 and .3."""

from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether


def mac(port, host=1):
    return f"02:00:00:00:{port:02x}:{host:02x}"


def ether(port=0, **fields):
    return Ether(**{"src": mac(port, 2), "dst": mac(port), **fields})


def udp(**fields):
    return UDP(**{"sport": 1000, "dport": 2000, **fields}) / b"payload!"


def v4(payload=None, port=0, **fields):
    """From the host on port 0 to a network behind port 1, unless `fields` say otherwise."""
    header = IP(**{"src": f"10.0.{port}.2", "dst": "10.1.0.9", **fields})
    return ether(port) / header / (udp() if payload is None else payload)


def v6(payload=None, port=0, **fields):
    header = IPv6(**{"src": f"2001:db8:{port}::2", "dst": "2001:db8:100::9", **fields})
    return ether(port) / header / (udp() if payload is None else payload)


def sized(build, length, **fields):
    """A UDP packet of `length` bytes, its IP header included."""
    frame = build(**fields)
    return frame / bytes(length - len(frame.payload))
