"""Each field, condition and target of stateless rules, with the expected bytes built by scapy."""

import itertools
import operator
from collections import Counter
from dataclasses import dataclass, field

import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP, IPOption_Router_Alert
from scapy.layers.inet6 import (
    ICMPv6Unknown,
    IPv6ExtHdrDestOpt,
    IPv6ExtHdrFragment,
    IPv6ExtHdrHopByHop,
    IPv6ExtHdrRouting,
)
from scapy.layers.l2 import ARP, Ether
from scapy.packet import Raw

from harness.packets import ether, mac, v4, v6
from harness.switch import STRANGER, B
from reference import fields
from reference.bench import addressed, running_bench
from reference.interpreter import Interpreter

DATA = b"payload"
DROPPED = None
# The middlebox remembers first fragments, so no two datagrams share an identifier.
identifiers = itertools.count(100)


@pytest.fixture(params=["xdp", "tc"], scope="module")
def bench(request):
    with running_bench(request.param) as bench:
        yield bench


@dataclass
class Row:
    rules: list
    # Each is a frame and what it becomes, or a frame that stays as it is.
    frames: list
    # Of each rule. None where the manual does not say.
    hits: list | None
    counters: dict = field(default_factory=dict)

    def cases(self):
        pairs = (case if isinstance(case, tuple) else (case, case) for case in self.frames)
        return [(addressed(sent), left and addressed(left)) for sent, left in pairs]

    def check(self, bench):
        bench.rules.load(self.rules)
        self.assert_counted(bench.check(self.cases()))

    def assert_counted(self, counted):
        if self.hits is None:
            counted = {name: count for name, count in counted.items() if isinstance(name, str)}
        assert dict(counted) == +Counter({**dict(enumerate(self.hits or [])), **self.counters})


def takes(match, taken, others):
    return Row([f"{match} drop"], [*((frame, DROPPED) for frame in taken), *others], [len(taken)])


def rewrites(rule, *frames, **counters):
    """One rule, which matches all the frames."""
    return Row([rule], frames, [len(frames)], counters)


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


# Fields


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


# Conditions

COMPARISONS = {
    "": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def comparing(name, build, pivot, below, above):
    """Every condition, plain and negated. The nth frame is sent 2^n times, so hits tell which."""
    ranks = [-1] * len(below) + [0] + [1] * len(above)
    frames = [bytes(build(value)) for value in (*below, pivot, *above)]
    rules, hits = [], []
    for negated, (word, compare) in itertools.product((False, True), COMPARISONS.items()):
        rules.append(f"{'!' * negated} {name} {word} {pivot} accept")
        hits.append(sum(1 << n for n, rank in enumerate(ranks) if compare(rank, 0) != negated))
    return Row(rules, [frame for n, frame in enumerate(frames) for _ in range(1 << n)], hits)


def from_each(build, addresses):
    return [build(src=address) for address in addresses.split()]


WITHOUT_PAYLOAD = v4(udp(b""))
CONDITIONS = {
    "on 6 bits": comparing("ip-dscp", lambda value: v4(tos=value << 2 | 3), 32, [0, 31], [33, 63]),
    "on 16 bits": comparing("tcp-dport", lambda v: syn(dport=v), 256, [1, 255], [257, 65535]),
    "on 32 bits": comparing(
        "tcp-seq-num", lambda value: syn(seq=value), 1 << 31, [0, (1 << 31) - 1], [0xFFFFFFFF]
    ),
    "on the least value": comparing("ip-ttl", of_ipv4("ttl"), 0, [], [1, 255]),
    "on the greatest value": comparing("ip-ttl", of_ipv4("ttl"), 255, [0, 254], []),
    "on an address": comparing(
        "ip-saddr", of_ipv4("src"), "10.0.1.0", ["9.255.255.255", "10.0.0.255"], ["192.0.2.0"]
    ),
    "on an IPv6 address": comparing(
        "ip6-daddr",
        of_ipv6("dst"),
        "2001:db8:0:1::5",
        ["2001:db8::ffff:0:0:9", "2001:db8:0:1::4"],
        ["2001:db8:0:1:8000::", "fd00::"],
    ),
    "on an option": comparing("tcp-opt-mss", lambda v: syn(mss(v)), 1400, [255, 1399], [1401]),
    "on a timestamp": comparing(
        "tcp-opt-timestamp",
        lambda value: syn(option(8, value.to_bytes(8))),
        1 << 32 | 5,
        [0xFFFFFFFF, 1 << 32 | 4],
        [2 << 32, 1 << 63],
    ),
    "a range": takes(
        "udp-dport >= 10 udp-dport < 20",
        [v4(udp(dport=port)) for port in (10, 19)],
        [v4(udp(dport=port)) for port in (9, 20)],
    ),
    "a contradiction": takes("udp-dport 10 udp-dport 20", [], [v4(udp(dport=n)) for n in (10, 20)]),
    "hexadecimal": takes("udp-sport x3e8 udp-dport 0x7D0", [v4()], [v4(udp(dport=0x7D))]),
    "a prefix": takes(
        "ip-saddr 10.2.0.0/15",
        from_each(v4, "10.2.0.0 10.3.255.255"),
        from_each(v4, "10.1.255.255 10.4.0.0"),
    ),
    "not a prefix": takes("ip-saddr != 10.0.0.0/31", [v4()], from_each(v4, "10.0.0.1")),
    "the empty prefix": takes("ip-daddr 0.0.0.0/0", [v4()], [v6()]),
    "an IPv6 prefix": takes(
        "ip6-saddr 2001:db8::/65",
        from_each(v6, "2001:db8:: 2001:db8::7fff:0:0:1"),
        from_each(v6, "2001:db8::8000:0:0:0 2001:db9::"),
    ),
    "protocols by name": takes(
        "ip-proto != udp ip-proto != tcp ip-proto != icmp",
        [unassigned(v4)],
        [v4(), syn(), v4(icmp())],
    ),
    "icmp is ICMPv6": takes("ip6-next icmp", [v6(icmp6())], [unassigned(v6, protocol=1)]),
    "ip6-next is the fixed header's": takes("ip6-next udp", [v6()], [behind_extensions(udp())]),
    "ip6-next and a port": takes("ip6-next 0 udp-dport 2000", [behind_extensions(udp())], [v6()]),
    "a field alone": takes("udp-dport", [v4(udp(dport=0))], [syn(), v6()]),
    "a bit alone": takes("tcp-syn ! tcp-ack", [syn()], [syn(flags="SA"), syn(flags="R")]),
    "! keeps the protocol": takes("! tcp-dport 2000", [syn(dport=1)], [syn(), v4(udp(dport=1))]),
    "a target implies its protocol": changes("all mod tcp-win 1", syn(), syn(window=1), v4()),
    "! option": takes("! tcp-opt-mss", [syn(), syn(SACKP)], [syn(MSS), v4()]),
    "! any option": takes("! tcp-opt", [syn(), syn(NOP * 4)], [syn(MSS), v4()]),
    "! option value": takes("! tcp-opt-mss 1460", [syn(), syn(mss(1))], [syn(MSS), v4()]),
    "option != value": takes("tcp-opt-mss != 1460", [syn(mss(1))], [syn(), syn(MSS)]),
    "an option's value is all of it": takes(
        "tcp-opt 99 x0102",
        [syn(option(99, b"\1\2"))],
        [syn(option(99, b"\1\2\0")), syn(option(99, b"\1") + b"\2\4\0\0")],
    ),
    "either of two options": takes(
        "tcp-opt-mss > 1400 tcp-opt-mss != 1460",
        [syn(MSS + mss(536)), syn(mss(536) + MSS)],
        [syn(MSS + MSS)],
    ),
    "a range holds for one of two options": takes(
        "tcp-opt-mss > 600 tcp-opt-mss < 1400", [syn(MSS + mss(1000))], [syn(MSS + mss(536))]
    ),
    "the last of 40 bytes": takes("tcp-opt-sackp", [syn(NOP * 38 + SACKP)], [syn(NOP * 40)]),
    "nothing follows the end of options": takes("tcp-opt-sackp", [], [syn(MSS + b"\0\2" + SACKP)]),
    "a payload alone": takes("udp-payload", [v4(udp(b"\0"))], [WITHOUT_PAYLOAD]),
    "! payload": takes("! udp-payload x70", [WITHOUT_PAYLOAD, v4(udp(b"q"))], [v4()]),
    "payload != value": takes(
        "udp-payload != x7061", [v4(udp(b"pb")), v4(udp(b"p"))], [v4(), WITHOUT_PAYLOAD]
    ),
    "padding is no payload": takes(
        "udp-payload x7000", [v4(udp(b"p\0"))], [bytes(v4(udp(b"p"))) + bytes(17)]
    ),
    "padding behind an empty IPv6 packet is no payload": takes(
        "ip6-payload", [unassigned(v6)], [bytes(unassigned(v6, b"")) + bytes(6)]
    ),
    "ip-payload is behind options": takes(
        "ip-payload x03e807d0", [v4(), v4(**WITH_OPTIONS)], [v4(udp(dport=1))]
    ),
    "ip6-payload is behind extensions": takes(
        "ip6-payload x03e807d0", [v6(), behind_extensions(udp())], [v6(udp(dport=1))]
    ),
}


# Targets


def with_sum_of_zero(build):
    """The destination port that gives the frame from `build` a checksum of zero."""
    return Ether(bytes(build(0))).payload.payload.chksum


ZERO_TCP = with_sum_of_zero(lambda port: syn(dport=port))
ZERO_UDP = with_sum_of_zero(lambda port: v4(udp(dport=port)))
ZERO_IP = IP(bytes(v4(id=0).payload)).chksum


def off_by_one(frame):
    """With a TCP checksum that is one too high."""
    frame = Ether(bytes(frame))
    frame[TCP].chksum += 1
    return frame


def detoured(**header):
    return v6(IPv6ExtHdrRouting(addresses=["2001:db8:200::9"]) / udp(), **header)


def of_length(build, length, options=b"", added=b""):
    """`length` is that of the IP packet before an option was `added`."""
    data = bytes(length - len(build(tcp(options, b"")).payload))
    return build(tcp(options + added, data))


LONG = option(254, bytes(34))
TARGETS = {
    "accept beats drop": Row(
        ["all drop", "udp-dport 2000 accept", "ip-ttl 64 drop"], [v4(), (syn(), DROPPED)], [2, 1, 2]
    ),
    "drop beats mod": Row(
        ["all mod ip-ttl 5", "tcp-syn drop"], [(syn(), DROPPED), (v4(), v4(ttl=5))], [2, 1]
    ),
    "accepted and rewritten": Row(
        ["all accept", "all drop", "all mod ip-ttl 5"], [(v4(), v4(ttl=5))], [1, 1, 1]
    ),
    "rules see the packet as it arrived": Row(
        ["all mod ip-ttl 5", "ip-ttl 5 drop", "ip-ttl 64 mod ip-id 9"],
        [(v4(), v4(ttl=5, id=9))],
        [1, 0, 1],
    ),
    "the last rule's value stays": Row(
        ["udp-dport 2000 mod ip-ttl 5", "ip-ttl > 1 mod ip-ttl 6", "udp-dport 2000 mod ip-ttl 7"],
        [(v4(), v4(ttl=7)), (syn(), v4(tcp(), ttl=6))],
        [1, 2, 1],
    ),
    "overlapping fields": Row(
        ["all mod tcp-flags x10", "all mod tcp-fin 1"], [(syn(), syn(flags="FA"))], [1, 1]
    ),
    "drop 100": Row(["udp-dport 2000 drop 100"], [(v4(), DROPPED)] * 50 + [syn()], [50]),
    "behind IPv4 options": rewrites(
        "udp-dport 2000 mod udp-dport 53 mod ip-saddr 10.9.0.1",
        (v4(udp(), **WITH_OPTIONS), v4(udp(dport=53), src="10.9.0.1", **WITH_OPTIONS)),
    ),
    "behind extension headers": rewrites(
        "tcp-dport 2000 mod ip6-saddr fd00::1 strip tcp-opt-mss",
        (behind_extensions(tcp(MSS + SACKP)), behind_extensions(tcp(SACKP), src="fd00::1")),
    ),
    "behind tags": rewrites(
        "tcp-syn mod tcp-dport 1 add tcp-opt-mss 1460",
        *(
            (in_tags(syn(), *kinds), in_tags(syn(MSS, dport=1), *kinds))
            for kinds in ([0x8100], [0x88A8, 0x8100], [0x8100] * 8)
        ),
    ),
    "an address is in each checksum that covers it": rewrites(
        "all mod ip-daddr 10.2.3.4",
        *((v4(body), v4(body, dst="10.2.3.4")) for body in (tcp(), udp(), icmp())),
    ),
    "an IPv6 address is in each checksum": rewrites(
        "all mod ip6-daddr fd00::1",
        *((v6(body), v6(body, dst="fd00::1")) for body in (tcp(), udp(), icmp6())),
    ),
    "the checksum covers a routing header's destination": rewrites(
        "all mod ip6-daddr fd00::1", (detoured(), detoured(dst="fd00::1"))
    ),
    "a wrong checksum stays wrong": rewrites(
        "all mod tcp-dport 80 strip tcp-opt-mss",
        (off_by_one(syn(SYN_OPTIONS[:6])), off_by_one(syn(SACKP, dport=80))),
    ),
    "no UDP checksum stays none": rewrites(
        "all mod udp-dport 53 mod ip-saddr 10.9.0.1",
        (v4(udp(chksum=0)), v4(udp(dport=53, chksum=0), src="10.9.0.1")),
    ),
    "a UDP checksum of zero is all ones": rewrites(
        f"all mod udp-dport {ZERO_UDP}", (v4(udp()), v4(udp(dport=ZERO_UDP, chksum=0xFFFF)))
    ),
    "a TCP checksum of zero": rewrites(
        f"all mod tcp-dport {ZERO_TCP}", (syn(), syn(dport=ZERO_TCP, chksum=0))
    ),
    "from a TCP checksum of zero": rewrites(
        "all mod tcp-dport 2000", *((syn(dport=ZERO_TCP, chksum=n), syn()) for n in (0, 0xFFFF))
    ),
    "an IP checksum of zero": rewrites(
        f"all mod ip-id {ZERO_IP}", (v4(), v4(id=ZERO_IP, chksum=0))
    ),
    "an ICMP message of zeros": rewrites(
        "all mod icmp-type 0", (v4(icmp(bytes(8))), v4(icmp(bytes(8), type=0, chksum=0xFFFF)))
    ),
    "a checksum that the rule sets": rewrites(
        "all mod tcp-checksum 7 mod ip-checksum 8 mod ip-saddr 10.9.0.1",
        (syn(), v4(tcp(chksum=7), chksum=8, src="10.9.0.1")),
    ),
    "as much payload as there is": rewrites(
        "all mod udp-payload x414243",
        *((v4(udp(b"abcd"[:n])), v4(udp(b"ABCd"[:n]))) for n in range(5)),
        (bytes(v4(udp(b"a"))) + b"pad", bytes(v4(udp(b"A"))) + b"pad"),
    ),
    "an IP payload that is a transport header": rewrites(
        "all mod ip-payload x0035", (v4(udp()), v4(udp(sport=53)))
    ),
    "strip": rewrites(
        "all strip tcp-opt-timestamp",
        (syn(SYN_OPTIONS), syn(MSS + SACKP + WSCALE)),
        (syn(NOP * 2 + TIMESTAMP), syn()),
        (syn(TIMESTAMP + MSS + TIMESTAMP, data=b""), syn(MSS, data=b"")),
        syn(NOP + WSCALE),
        syn(),
    ),
    "strip two": rewrites(
        "all strip tcp-opt-mss strip tcp-opt 99",
        (syn(option(99, b"abc") + SYN_OPTIONS), syn(SACKP + TIMESTAMP + WSCALE)),
    ),
    "strip !": rewrites(
        "all strip ! tcp-opt-wscale strip ! tcp-opt-mss",
        (syn(SYN_OPTIONS + option(99)), syn(MSS + WSCALE)),
        (syn(SACK), syn()),
        syn(MSS + NOP + WSCALE),
    ),
    "strip all": rewrites(
        "all strip all",
        (syn(SYN_OPTIONS), syn()),
        (syn(LONG + MSS, data=bytes(range(256)) * 5), syn(data=bytes(range(256)) * 5)),
        syn(),
    ),
    "strip in IPv6": rewrites("net-proto ip6 strip all", (v6(tcp(SYN_OPTIONS)), v6(tcp()))),
    "add": rewrites(
        "all add tcp-opt-wscale 7",
        (syn(), syn(WSCALE)),
        (syn(data=b""), syn(WSCALE, data=b"")),
        (syn(NOP * 2 + TIMESTAMP), syn(TIMESTAMP + WSCALE)),
        (syn(NOP * 40), syn(WSCALE)),
    ),
    "add what is there": rewrites(
        "all add tcp-opt-wscale 7", (syn(NOP + option(3, b"\1") + MSS), syn(NOP + WSCALE + MSS))
    ),
    "add each named option": rewrites(
        "all add tcp-opt-mss 1460 add tcp-opt-sackp add tcp-opt-timestamp x0001020304050607"
        " add tcp-opt-sack x0001020304050607 add tcp-opt-fast-open add tcp-opt-mptcp x0181",
        (syn(), syn(MSS + SACKP + TIMESTAMP + SACK + option(34) + option(30, b"\1\x81"))),
    ),
    "add in IPv6": rewrites(
        "net-proto ip6 add tcp-opt 99 x00ff", (v6(tcp(MSS)), v6(tcp(MSS + option(99, b"\0\xff"))))
    ),
    "add up to 40 bytes": rewrites(
        "all add tcp-opt-mss 1460",
        (syn(NOP + LONG), syn(LONG + MSS)),
        syn(LONG + SACKP),
        options_left_out=1,
    ),
    "add the one that fits": rewrites(
        "all add tcp-opt-timestamp 1 add tcp-opt-sackp",
        (syn(LONG), syn(LONG + SACKP)),
        options_left_out=1,
    ),
    **{
        f"add up to the MTU{version}": rewrites(
            f"net-proto {name} add tcp-opt-mss 1460",
            (of_length(ip, 1496), of_length(ip, 1496, added=MSS)),
            of_length(ip, 1497),
            options_left_out=1,
        )
        for version, name, ip in (("", "ip", v4), (" in IPv6", "ip6", v6))
    },
    "add into padding at the MTU": rewrites(
        "all add tcp-opt-sackp", (of_length(v4, 1500, SACK), of_length(v4, 1500, SACK, SACKP))
    ),
    "mod every occurrence": rewrites(
        "all mod tcp-opt-mss 1460", (syn(mss(1) + NOP + mss(2)), syn(MSS + NOP + MSS)), syn(SACKP)
    ),
    "mod to another length": rewrites(
        "all mod tcp-opt 99 x010203",
        *(
            (syn(NOP + option(99, data) + MSS), syn(option(99, b"\1\2\3") + MSS))
            for data in (b"", bytes(20))
        ),
    ),
    "mod to a length that does not fit": rewrites(
        "all mod tcp-opt 99 x010203", syn(LONG + option(99)), options_left_out=1
    ),
    "strip, then add": Row(
        ["all strip all", "tcp-opt-mss add tcp-opt-sackp"], [(syn(LONG + MSS), syn(SACKP))], [1, 1]
    ),
    "add, then strip": Row(
        ["all add tcp-opt-sackp", "all strip ! tcp-opt-mss"], [(syn(MSS + SACK), syn(MSS))], [1, 1]
    ),
}


# Malformed options

# Each follows a right option, and nothing can be parsed from it on.
TAILS = {
    "length 0": b"\x63\0" + SACKP,
    "length 1": b"\x63\1" + SACKP,
    "past the header": b"\x63\5" + SACKP,
    "no length": NOP * 3 + b"\x63",
}
MALFORMED = {
    **{name: syn(MSS + tail) for name, tail in TAILS.items()},
    **{f"kind {kind} of length 5": syn(MSS + option(kind, b"abc")) for kind in (2, 3, 4, 8)},
    "data offset 4": syn(MSS, dataofs=4),
    "data offset past the packet": syn(MSS, dataofs=15),
}
OPTION_TESTS = ["tcp-opt-mss", "! tcp-opt-mss", "tcp-opt-wscale > 3", "tcp-opt 77", "! tcp-opt"]
MALFORMED_OPTIONS = {
    **{
        f"{name} is dropped": Row(
            [f"{test} {verdict}" for verdict in ("drop", "accept") for test in OPTION_TESTS]
            + ["tcp-opt-mss tcp-dport 1 drop"],
            [(frame, DROPPED)],
            [1] * len(OPTION_TESTS),
        )
        for name, frame in MALFORMED.items()
    },
    "other tests ignore them": takes("tcp-dport 1", [], list(MALFORMED.values())),
    "other targets keep them": Row(
        ["tcp-opt-mss 1460 mod tcp-win 1", "tcp-opt-sackp mod tcp-win 2"],
        [(syn(MSS + tail), syn(MSS + tail, window=1)) for tail in TAILS.values()],
        [len(TAILS), 0],
    ),
    "a wrong data offset keeps targets off options and payload": rewrites(
        "all strip all add tcp-opt-sackp mod tcp-payload x00 mod tcp-win 1",
        *((syn(MSS, dataofs=n), syn(MSS, dataofs=n, window=1)) for n in (4, 15)),
    ),
    "an option of the wrong length has no value": Row(
        ["tcp-opt-mss != 7 mod tcp-win 1", "tcp-opt-mss mod tcp-opt-mss 1460"],
        [(syn(option(2, b"\5") + SACKP), syn(MSS + SACKP))],
        [0, 1],
    ),
    "an option of the wrong length grows": rewrites(
        "all mod tcp-opt-wscale 7", (syn(TIMESTAMP + option(3)), syn(TIMESTAMP + WSCALE))
    ),
    "a wrong length can be skipped": rewrites(
        "tcp-opt-sackp mod tcp-win 1",
        (syn(option(2, b"\5") + SACKP), syn(option(2, b"\5") + SACKP, window=1)),
    ),
    **{
        f"{target} removes them": rewrites(
            f"all {target}", *((syn(MSS + tail), syn(left)) for tail in TAILS.values())
        )
        for target, left in {
            "strip tcp-opt-wscale": MSS,
            "mod tcp-opt-mss 536": mss(536),
            "add tcp-opt-wscale 7": MSS + WSCALE,
        }.items()
    },
}


# Fragments


def pieces(frame, identifier, cuts):
    """The fragments of a frame without options or extension headers, each as bytes."""
    header = frame.payload.copy()
    protocol, body = header.nh if frame.type == 0x86DD else header.proto, bytes(header.payload)
    header.remove_payload()
    for start, end in itertools.pairwise([0, *cuts, len(body)]):
        more = end < len(body)
        if isinstance(header, IP):
            header.id, header.proto, header.frag = identifier, protocol, start // 8
            header.flags = int(more)
            network = header
        else:
            header.nh = 44
            network = header / IPv6ExtHdrFragment(
                nh=protocol, id=identifier, offset=start // 8, m=more
            )
        yield bytes(ether() / network / Raw(body[start:end]))


def fragments(frame, *cuts):
    return list(pieces(frame, next(identifiers), cuts))


def fragments_become(before, after, *cuts):
    identifier = next(identifiers)
    return list(zip(*(pieces(frame, identifier, cuts) for frame in (before, after)), strict=True))


def dropped(frames):
    return [(frame, DROPPED) for frame in frames]


def overlapping(frame):
    identifier = next(identifiers)
    (first, _), (_, later) = (pieces(frame, identifier, [cut]) for cut in (24, 8))
    return [first, (later, DROPPED)]


def fragment_rows(ip, version):
    only = f"net-proto {version}"
    address, protocol = ("10.9.0.1", "ip-proto") if ip is v4 else ("fd00::1", "ip6-next")
    text = bytes(range(48))
    wanted, other = ip(udp(text)), ip(udp(text, dport=1))
    segment = ip(tcp(SYN_OPTIONS, text))
    yield from {
        "share a drop": Row(
            [f"{only} udp-dport 2000 drop"],
            dropped(fragments(wanted, 16, 32)) + fragments(other, 16, 32),
            None,
        ),
        "share an accept": Row(
            [f"{only} udp-dport 2000 accept", f"{only} drop"],
            fragments(wanted, 16, 32) + dropped(fragments(other, 16, 32)),
            None,
        ),
        "share the IP header's rewrites": Row(
            [f"udp-dport 2000 mod {version}-saddr {address} mod udp-dport 53"],
            fragments_become(wanted, ip(udp(text, dport=53), src=address), 16, 32)
            + fragments(other, 16),
            None,
        ),
        "each meet rules on the IP header": Row(
            [f"all mod {version}-daddr {address}"],
            fragments_become(wanted, ip(udp(text), dst=address), 16, 32),
            [3],
        ),
        "accepted after a dropped first": Row(
            [f"{only} udp-dport 2000 drop", f"{version}-len < 40 accept"],
            [
                (piece, DROPPED if n == 0 else piece)
                for n, piece in enumerate(fragments(wanted, 48))
            ],
            [1, 1],
        ),
        "without their first": Row(
            [f"{only} udp-dport 1 drop", f"{only} accept"],
            dropped(fragments(wanted, 16)[1:]) + fragments(segment, 24)[1:],
            None,
            {"fragments": 1},
        ),
        "without their first, where no rule could apply": Row(
            [f"{version}-saddr {address} udp-dport 1 drop", f"{protocol} 253 drop"],
            fragments(wanted, 16)[1:],
            [],
        ),
        "overlapping their first": Row(
            [f"{only} tcp-dport 1 drop"], overlapping(segment), [], {"fragments": 1}
        ),
        **{
            f"too short for {needed}": Row(
                [f"{only} {match} drop"],
                dropped(fragments(segment, enough - 8)[:1]) + fragments(segment, enough),
                None,
                {"fragments": 1},
            )
            for needed, match, enough in (
                ("the header", "tcp-rst", 24),
                ("the options", "tcp-opt-sack", 40),
                ("the payload", f"tcp-payload x{'ff' * 9}", 56),
            )
        },
        "keep the TCP header's length": Row(
            [f"{only} strip tcp-opt-timestamp", f"{only} add tcp-opt 254 x{'00' * 10}"],
            fragments_become(segment, ip(tcp((MSS + SACKP + WSCALE).ljust(20, b"\0"), text)), 48),
            None,
            {"options_left_out": 1},
        ),
        "and headers that are cut short": Row(
            [f"{only} tcp-dport 1 drop"],
            [(unassigned(ip, bytes(tcp())[:19], 6), DROPPED), unassigned(ip, b"\0", 17)],
            None,
            {"fragments": 1},
        ),
    }.items()


def behind_many(count):
    chain = b"".join(bytes([60 if n else 17, 0, 1, 4, 0, 0, 0, 0]) for n in reversed(range(count)))
    return unassigned(v6, chain + bytes(udp(chksum=1)), 60)


FRAGMENTS = {
    **{
        f"{version} fragments {name}": row
        for ip, version in ((v4, "ip"), (v6, "ip6"))
        for name, row in fragment_rows(ip, version)
    },
    "an atomic fragment is whole": rewrites(
        "net-proto ip6 udp-dport 2000 mod udp-dport 53",
        (v6(IPv6ExtHdrFragment(id=1) / udp()), v6(IPv6ExtHdrFragment(id=1) / udp(dport=53))),
    ),
    "32 extension headers at most": Row(
        ["net-proto ip6 udp-dport 1 drop"],
        [behind_many(32), (behind_many(33), DROPPED)],
        None,
        {"fragments": 1},
    ),
}
ROWS = {**FIELDS, **CONDITIONS, **TARGETS, **MALFORMED_OPTIONS, **FRAGMENTS}
OUT_RULES = [
    "out eth1 mod ip-id 11",
    "out eth2 mod ip-id 12",
    "out eth2 mod ip6-flow-label 12",
    "! out mod ip-dscp 1",
    "out != eth1 mod ip-ecn 1",
    "! out eth1 mod ip-df 1",
]


RULES = {**{name: row.rules for name, row in ROWS.items()}, "out": OUT_RULES}


@pytest.fixture(scope="module")
def listings():
    """What `list` prints for each row's rules, and what it prints once that has been loaded."""
    with running_bench("xdp") as bench:
        bench.rules.load(itertools.chain(*RULES.values()))
        first = bench.rules.listed()
        bench.shunt.run("rule flush")
        bench.rules.load_text("\n".join(first))
        pairs = zip(first, bench.rules.listed(), strict=True)
    return {name: [next(pairs) for _ in rules] for name, rules in RULES.items()}


@pytest.mark.parametrize("name", RULES)
def test_what_is_listed_parses_back(listings, name):
    for first, second in listings[name]:
        assert first == second


# Loading rules takes most of the time, and on TC the random tests cover these.
ON_ONE_HOOK = [*CONDITIONS, *MALFORMED_OPTIONS, *(name for name in FIELDS if "in IPv6" in name)]


@pytest.mark.parametrize("name", [name for name in ROWS if name not in ON_ONE_HOOK])
def test_packets(bench, name):
    ROWS[name].check(bench)


@pytest.mark.parametrize("bench", ["xdp"], indirect=True)
@pytest.mark.parametrize("name", ON_ONE_HOOK)
def test_packets_on_one_hook(bench, name):
    ROWS[name].check(bench)


def test_every_field_has_a_row():
    assert fields.NAMES - set(FIELDS) == {"out"}


def test_the_reference_agrees_with_the_rows():
    for name, row in ROWS.items():
        interpreter, counted = Interpreter(row.rules), Counter()
        for frame, expected in row.cases():
            fate = interpreter.fate(frame, "eth1")
            assert fate.frame == expected, name
            counted += Counter(fate.hits) + fate.counters
        row.assert_counted(counted)


def test_out_bridged(bench):
    bench.rules.load(OUT_RULES)
    known = addressed(v4(), B), addressed(v4(id=11), B)
    flooded = addressed(v4(), STRANGER), addressed(v4(tos=4, flags="DF"), STRANGER)
    assert bench.check([known, flooded]) == {0: 1, 3: 1, 5: 1}


def routed(frame):
    return bytes(Ether(src=mac(2), dst=mac(2, 2)) / frame.payload)


def test_out_routed(bench):
    bench.rules.load(OUT_RULES)
    four, six = {"dst": "10.2.0.9"}, {"dst": "2001:db8:200::9"}
    cases = [
        (bytes(v4(**four)), routed(v4(id=12, tos=1, flags="DF", ttl=63, **four))),
        (bytes(v6(**six)), routed(v6(fl=12, hlim=63, **six))),
        (bytes(v4(icmp(type=0), dst="10.0.0.1")), None),
    ]
    assert bench.check(cases) == {1: 1, 2: 1, 3: 1, 4: 1, 5: 2}


def test_out_is_picked_before_rewriting(bench):
    bench.rules.load(["all mod ip-daddr 10.2.0.9", "out eth2 drop", "! out mod ip-id 12"])
    case = bytes(v4(dst="10.0.0.1")), routed(v4(dst="10.2.0.9", id=12, ttl=63))
    assert bench.check([case]) == {0: 1, 2: 1}


def survivors(bench, frames):
    """What leaves of UDP `frames`. A TCP segment follows each few, to tell when they are done."""
    marker, left = addressed(syn()), []
    for start in range(0, len(frames), 100):
        for frame in (*frames[start : start + 100], marker):
            bench.send(frame)
        while marker not in left:
            more = bench.receive(wait=True)
            assert more, "the marker was lost"
            left += more
        left.remove(marker)
    return left


@pytest.mark.parametrize("percent", [0.5, 75])
def test_drop_a_percentage(bench, percent):
    count, share = 10_000, percent / 100
    bench.rules.load([f"ip-proto udp drop {percent}"])
    assert bench.rules.listed()[0].endswith(f"drop {percent}")
    lost = count - len(survivors(bench, [addressed(v4())] * count))
    six_sigma = 6 * (count * share * (1 - share)) ** 0.5
    assert abs(lost - count * share) < six_sigma
    assert bench.rules.tally()[0] == count


@pytest.mark.parametrize("match", ["udp-dport 2000", "ip-proto udp"])
def test_fragments_share_their_luck(bench, match):
    bench.rules.load([f"{match} drop 50"])
    datagrams = [list(map(addressed, fragments(v4(udp(bytes(24))), 8, 16))) for _ in range(40)]
    left = survivors(bench, list(itertools.chain(*datagrams)))
    assert {sum(piece in left for piece in datagram) for datagram in datagrams} == {0, 3}
