"""A row for each field, which is matched and rewritten."""

from harness.packets import v4, v6
from rows.parts import (
    ARP_REQUEST,
    EXPERIMENTAL,
    MSS,
    NOP,
    ROUTER_ALERT,
    SACK,
    SACKP,
    SYN_OPTIONS,
    icmp,
    icmp6,
    in_tags,
    option,
    syn,
    tcp,
    udp,
    unassigned,
)
from rows.row import DROPPED, Row, takes


def of_ipv4(name, scale=1, **header):
    return lambda value: v4(tcp(), **{name: value * scale}, **header)


def of_ipv6(name, **header):
    return lambda value: v6(tcp(), **{name: value}, **header)


# name: (the frame with a given value, two values)
NETWORK_FIELDS = {
    "ip-dscp": (lambda value: v4(tos=value << 2 | 1), 0x2A, 0x15),
    "ip-ecn": (lambda value: v4(tos=0xB4 | value), 1, 2),
    "ip-id": (of_ipv4("id"), 0x00FF, 0xFF00),
    "ip-flags": (lambda value: unassigned(v4, flags=value), 2, 4),
    "ip-res": (lambda value: v4(flags=value << 2 | 2), 0, 1),
    "ip-df": (lambda value: v4(flags=value << 1 | 4), 0, 1),
    "ip-mf": (lambda value: unassigned(v4, bytes(8), flags=value | 4, id=1), 0, 1),
    "ip-frag-offset": (lambda value: unassigned(v4, frag=value, flags=2, id=2), 0x1F00, 0xFF),
    "ip-ttl": (of_ipv4("ttl"), 0, 255),
    "ip-proto": (lambda value: unassigned(v4, protocol=value), 253, 254),
    "ip-checksum": (of_ipv4("chksum"), 0x1234, 0xFFFF),
    "ip-saddr": (of_ipv4("src"), "10.0.0.2", "192.0.2.255"),
    "ip-daddr": (of_ipv4("dst"), "10.1.0.9", "198.51.100.1"),
    "ip4-ttl": (of_ipv4("ttl"), 1, 64),
    "ip6-traffic-class": (of_ipv6("tc", fl=0xFFFFF), 0x0F, 0xF0),
    "ip6-flow-label": (of_ipv6("fl", tc=0xFF), 0xF0001, 0x0FFFE),
    "ip6-next": (lambda value: unassigned(v6, protocol=value), 253, 254),
    "ip6-hop-limit": (of_ipv6("hlim"), 0, 255),
    "ip6-saddr": (of_ipv6("src"), "2001:db8::2", "fd00:1:2:3:4:5:6:7"),
    "ip6-daddr": (of_ipv6("dst"), "2001:db8:100::9", "2001:db8:100::1:0:9"),
    "ip-payload": (lambda value: unassigned(v4, value + b"!"), b"abc", b"abd"),
    "ip6-payload": (lambda value: unassigned(v6, value + b"!"), b"abc", b"bbc"),
}
TCP_FLAGS = ["fin", "syn", "rst", "push", "ack", "urg", "ece", "cwr"]


def of_tcp(name):
    return lambda value: tcp(**{name: value})


def of_flag(bit):
    return lambda value: tcp(flags=0xA5 & ~(1 << bit) | value << bit)


def of_option(kind, size=None):
    def build(value):
        return tcp(NOP + option(kind, value.to_bytes(size) if size else value) + option(77))

    return build


# The same, but each builds what follows the IP header.
TRANSPORT_FIELDS = {
    "udp-sport": (lambda value: udp(sport=value), 1, 256),
    "udp-dport": (lambda value: udp(dport=value), 0, 65535),
    "udp-checksum": (lambda value: udp(chksum=value), 0, 0x1234),
    "udp-payload": (lambda value: udp(value + b"!"), b"\0\0\1", b"\0\0\2"),
    "tcp-sport": (of_tcp("sport"), 1, 256),
    "tcp-dport": (of_tcp("dport"), 0, 65535),
    "tcp-seq-num": (of_tcp("seq"), 1, 0xFFFF0001),
    "tcp-ack-num": (of_tcp("ack"), 0, 0xFFFFFFFF),
    # scapy counts the lowest reserved bit among the flags.
    "tcp-reserved": (lambda value: tcp(reserved=value >> 1, flags=(value & 1) << 8 | 2), 9, 6),
    "tcp-flags": (lambda value: tcp(flags=0x100 | value), 0x12, 0xED),
    **{f"tcp-{name}": (of_flag(bit), 0, 1) for bit, name in enumerate(TCP_FLAGS)},
    "tcp-win": (of_tcp("window"), 0, 65535),
    "tcp-checksum": (of_tcp("chksum"), 0, 0x1234),
    "tcp-urg-ptr": (of_tcp("urgptr"), 1, 256),
    "tcp-payload": (lambda value: tcp(MSS, value + b"!"), bytes(64), bytes(63) + b"\1"),
    "tcp-opt-mss": (of_option(2, 2), 536, 1460),
    "tcp-opt-wscale": (of_option(3, 1), 0, 14),
    "tcp-opt-timestamp": (of_option(8, 8), 1 << 63 | 1, 1),
    "tcp-opt-sack": (of_option(5), bytes(32), bytes(31) + b"\1"),
    "tcp-opt-fast-open": (of_option(34), b"cookie", b"Cookie"),
    "tcp-opt-mptcp": (of_option(30), b"\1\x81", b"\1\1"),
    "tcp-opt 254": (of_option(254), b"\xf9\x89\1", b"\xf9\x89\2"),
}
# name: (the argument of `icmp` and `icmp6`, two values)
ICMP_FIELDS = {
    "icmp-type": ("type", 8, 200),
    "icmp-code": ("code", 0, 255),
    "icmp-checksum": ("chksum", 0, 0x1234),
    "icmp-payload": ("data", b"\0\1\0\2ping", b"\0\1\0\2pong"),
}


def swapping(name, build, first, second, bystander, prefix=""):
    """Two rules that turn each value into the other, and leave the other IP version alone."""
    one, other = (f"x{v.hex()}" if isinstance(v, bytes) else v for v in (first, second))
    rules = [f"{prefix}{name} {a} mod {name} {b}" for a, b in ((one, other), (other, one))]
    first, second = build(first), build(second)
    return Row(rules, [(first, second), (second, first), bystander], [1, 1])


def over(ip, build, keyword=None):
    return lambda value: ip(build(**{keyword: value}) if keyword else build(value))


def field_rows():
    for name, (build, *values) in NETWORK_FIELDS.items():
        yield name, swapping(name, build, *values, v4() if "ip6" in name else v6())
    for version, ip, other, prefix in (("", v4, v6, ""), (" in IPv6", v6, v4, "net-proto ip6 ")):
        for name, (build, *values) in TRANSPORT_FIELDS.items():
            bystander = other(build(values[0]))
            yield name + version, swapping(name, over(ip, build), *values, bystander, prefix)
        for name, (keyword, *values) in ICMP_FIELDS.items():
            build = over(ip, icmp if ip is v4 else icmp6, keyword)
            yield name + version, swapping(name, build, *values, ip(udp()), prefix)


def changes(rule, before, after, other):
    return Row([rule], [(before, after), other], [1])


ECN_NAMES = ["ip-non-ect", "ip-ect1", "ip-ect0", "ip-ce"]
WITH_OPTIONS = {"options": ROUTER_ALERT}
FIELDS = {
    **dict(field_rows()),
    "all": takes("all", [v4(), syn(), unassigned(v4)], [v6(), ARP_REQUEST]),
    "all in IPv6": changes("all mod ip6-hop-limit 5", v6(), v6(hlim=5), v4()),
    "in": Row(
        ["in eth0 mod ip-ttl 5", "in eth1 drop", "in != eth0 drop", "! in eth1 mod ip-id 7"],
        [(v4(), v4(ttl=5, id=7)), v6()],
        [1, 0, 0, 1],
    ),
    "net-proto": Row(
        [f"net-proto {name} drop" for name in ("ip", "ip4", "ip6", "x0806")],
        [*((frame, DROPPED) for frame in (v4(), v6(), v6(), ARP_REQUEST)), EXPERIMENTAL],
        [1, 1, 2, 1],
    ),
    "net-proto !=": takes("net-proto != ip", [v6(), ARP_REQUEST, EXPERIMENTAL], [v4()]),
    "net-proto behind tags": takes(
        "net-proto ip6",
        [in_tags(v6(), 0x8100), in_tags(v6(), 0x88A8, 0x8100)],
        [in_tags(v4(), 0x8100)],
    ),
    **{
        name: takes(name, [v4(tos=4 | ecn)], [v4(tos=4 | n) for n in range(4) if n != ecn])
        for ecn, name in enumerate(ECN_NAMES)
    },
    "ip-ver": changes("ip-ver 4 mod ip-ver 5", v4(), v4(version=5), v4(version=7)),
    "ip-ihl": changes(
        "ip-ihl 6 mod ip-ihl 7",
        unassigned(v4, bytes(8), **WITH_OPTIONS),
        unassigned(v4, bytes(8), ihl=7, **WITH_OPTIONS),
        v4(),
    ),
    "ip-len": changes("ip-len 27 mod ip-len 26", unassigned(v4), unassigned(v4, len=26), v4()),
    "ip6-ver": changes("ip6-ver 6 mod ip6-ver 5", v6(), v6(version=5), v6(version=7)),
    "ip6-len": changes("ip6-len 7 mod ip6-len 6", unassigned(v6), unassigned(v6, plen=6), v6()),
    "udp-len": changes(
        "udp-len 15 mod udp-len 9", v4(udp(chksum=0)), v4(udp(chksum=0, len=9)), v4()
    ),
    "udp-len in IPv6": changes(
        "net-proto ip6 udp-len 15 mod udp-len 9 mod udp-checksum 7",
        v6(udp()),
        v6(udp(len=9, chksum=7)),
        v6(),
    ),
    "tcp-offset": changes("tcp-offset 6 mod tcp-offset 5", syn(MSS), syn(MSS, dataofs=5), syn()),
    "tcp-offset in IPv6": changes(
        "net-proto ip6 tcp-offset 6 mod tcp-offset 5",
        v6(tcp(MSS)),
        v6(tcp(MSS, dataofs=5)),
        v6(tcp()),
    ),
    "tcp-opt-sackp": takes("tcp-opt-sackp", [syn(SYN_OPTIONS)], [syn(MSS + SACK), v4()]),
    "tcp-opt-sackp in IPv6": takes(
        "net-proto ip6 tcp-opt-sackp", [v6(tcp(SYN_OPTIONS))], [v6(tcp(MSS)), syn(SACKP)]
    ),
    "tcp-opt": takes("tcp-opt", [syn(SACKP), syn(NOP + option(99))], [syn(), syn(NOP * 3), v4()]),
    "tcp-opt in IPv6": takes("net-proto ip6 tcp-opt", [v6(tcp(MSS))], [v6(tcp()), syn(MSS)]),
    "tcp-opt KIND": takes("tcp-opt 99", [syn(MSS + option(99))], [syn(option(98, b"\x63\2"))]),
    "tcp-opt KIND of a named option": takes("tcp-opt 3", [syn(SYN_OPTIONS)], [syn(MSS)]),
}
