"""Rows for what a rule can do to a frame."""

from scapy.layers.inet import IP, TCP
from scapy.layers.inet6 import (
    IPv6ExtHdrRouting,
)
from scapy.layers.l2 import Ether

from harness.packets import v4, v6
from rows.fields import WITH_OPTIONS
from rows.parts import (
    MSS,
    NOP,
    SACK,
    SACKP,
    SYN_OPTIONS,
    TIMESTAMP,
    WSCALE,
    behind_extensions,
    icmp,
    icmp6,
    in_tags,
    mss,
    option,
    syn,
    tcp,
    udp,
)
from rows.row import DROPPED, Row, rewrites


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
