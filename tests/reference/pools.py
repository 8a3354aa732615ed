"""The few values that both rules and packets are made of, so that they meet."""

from harness.frames import number

PORTS = [0, 53, 255, 256, 32768, 65535]
WORDS = [0, 1, 0xFFFF, 0x10000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF]
HOPS = [1, 2, 64, 128, 255]
CHECKSUMS = [0, 0x1234, 0xFFFF]


def addresses(text):
    return [number(word) for word in text.split()]


# Sources lie behind no port of the test router, and destinations behind eth1 and eth2.
VALUES = {
    "ip-ver": [4],
    "ip-ihl": [5, 6, 15],
    "ip-dscp": [0, 1, 46, 63],
    "ip-ecn": [0, 1, 2, 3],
    "ip-len": [28, 40, 48, 60, 100, 1500],
    "ip-id": [0, 1, 0x8000, 0xFFFF],
    "ip-flags": [0, 1, 2, 4, 6],
    "ip-frag-offset": [0, 1, 3, 8],
    "ip-ttl": HOPS,
    "ip-proto": [1, 6, 17, 58, 253],
    "ip-checksum": CHECKSUMS,
    "ip-saddr": addresses("10.3.0.1 10.3.0.255 10.3.128.0 10.4.0.1 192.0.2.1"),
    "ip-daddr": addresses("10.1.0.9 10.1.0.10 10.1.255.255 10.2.0.9 10.2.128.0"),
    "ip6-ver": [6],
    "ip6-traffic-class": [0, 1, 0x0F, 0xB8, 0xFF],
    "ip6-flow-label": [0, 1, 0x10000, 0xFFFFF],
    "ip6-len": [8, 20, 28, 40, 80, 1460],
    "ip6-next": [0, 6, 17, 44, 58, 60, 253],
    "ip6-hop-limit": HOPS,
    "ip6-saddr": addresses(
        "2001:db8:300::1 2001:db8:300::1:0:0 2001:db8:300:0:8000::1 2001:db8:300:1:: fd00::ffff"
    ),
    "ip6-daddr": addresses(
        "2001:db8:100::9 2001:db8:100::a 2001:db8:100:0:ffff::9 2001:db8:200::9 2001:db8:200:1::"
    ),
    "icmp-type": [0, 8, 13, 128, 129],
    "icmp-code": [0, 1, 255],
    "icmp-checksum": CHECKSUMS,
    "udp-sport": PORTS,
    "udp-dport": PORTS,
    "udp-len": [8, 9, 16, 72],
    "udp-checksum": CHECKSUMS,
    "tcp-sport": PORTS,
    "tcp-dport": PORTS,
    "tcp-seq-num": WORDS,
    "tcp-ack-num": WORDS,
    "tcp-offset": [5, 6, 8, 15],
    "tcp-reserved": [0, 1, 8, 15],
    "tcp-flags": [0, 0x02, 0x12, 0x10, 0x18, 0x11, 0x04, 0xC2, 0x29, 0xFF],
    "tcp-win": [0, 1, 8192, 65535],
    "tcp-checksum": CHECKSUMS,
    "tcp-urg-ptr": [0, 1, 65535],
}
PAYLOADS = [b"G", b"GET", b"GET / HT", b"GEt / HT", b"\0\0", b"\0\x35\1\0", bytes(range(64))]
# The data of each kind of TCP option.
OPTIONS = {
    2: [value.to_bytes(2) for value in (0, 536, 1400, 1460, 65535)],
    3: [b"\0", b"\7", b"\x0e"],
    4: [b""],
    5: [bytes(range(8)), bytes(range(16)), b"\xff" * 8],
    8: [value.to_bytes(8) for value in (0, 0xFFFFFFFF, 1 << 32, 1 << 63 | 5)],
    30: [b"\1\x81", b"\1\x81" + bytes(8)],
    34: [b"", b"cookie", b"cookies!"],
    99: [b"", b"\1", b"\1\2\3"],
    254: [b"\xf9\x89", bytes(range(21))],
}
OTHER_ETHERTYPES = [0x0806, 0x88B5, 0x8847]
