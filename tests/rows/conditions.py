"""Rows for comparisons, and for the conditions that are not fields."""

import itertools
import operator

from harness.packets import v4, v6
from rows.fields import WITH_OPTIONS, changes, of_ipv4, of_ipv6
from rows.parts import (
    MSS,
    NOP,
    SACKP,
    behind_extensions,
    icmp,
    icmp6,
    mss,
    option,
    syn,
    udp,
    unassigned,
)
from rows.row import Row, takes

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
