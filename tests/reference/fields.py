"""Where each field lies, from the RFCs."""

from typing import NamedTuple

IPV4, IPV6 = 0x0800, 0x86DD
NETWORKS = {"ip": IPV4, "ip6": IPV6}
TRANSPORTS = ("tcp", "udp", "icmp")


class Bits(NamedTuple):
    start: int
    width: int

    def read(self, header):
        end = self.start + self.width
        return int.from_bytes(header[: (end + 7) // 8]) >> -end % 8 & (1 << self.width) - 1

    def write(self, header, value):
        end = self.start + self.width
        size = (end + 7) // 8
        change = (self.read(header) ^ value) << -end % 8
        header[:size] = (int.from_bytes(header[:size]) ^ change).to_bytes(size)


def in_a_row(layer, text, start=0):
    for name, width in (word.split(":") for word in text.split()):
        yield f"{layer}-{name}", Bits(start, int(width))
        start += int(width)


HEADER_FIELDS = dict(
    [
        *in_a_row("ip", "ver:4 ihl:4 dscp:6 ecn:2 len:16 id:16 flags:3 frag-offset:13"),
        *in_a_row("ip", "res:1 df:1 mf:1", start=48),
        *in_a_row("ip", "ttl:8 proto:8 checksum:16 saddr:32 daddr:32", start=64),
        *in_a_row("ip6", "ver:4 traffic-class:8 flow-label:20 len:16 next:8 hop-limit:8"),
        *in_a_row("ip6", "saddr:128 daddr:128", start=64),
        *in_a_row("icmp", "type:8 code:8 checksum:16"),
        *in_a_row("udp", "sport:16 dport:16 len:16 checksum:16"),
        *in_a_row("tcp", "sport:16 dport:16 seq-num:32 ack-num:32 offset:4 reserved:4 flags:8"),
        *in_a_row("tcp", "cwr:1 ece:1 urg:1 ack:1 push:1 rst:1 syn:1 fin:1", start=104),
        *in_a_row("tcp", "win:16 checksum:16 urg-ptr:16", start=112),
    ]
)
PAYLOADS = [f"{layer}-payload" for layer in (*NETWORKS, *TRANSPORTS)]
ECN_NAMES = {"ip-non-ect": 0, "ip-ect1": 1, "ip-ect0": 2, "ip-ce": 3}
OPTION_KINDS = {
    "tcp-opt-mss": 2,
    "tcp-opt-wscale": 3,
    "tcp-opt-sackp": 4,
    "tcp-opt-sack": 5,
    "tcp-opt-timestamp": 8,
    "tcp-opt-mptcp": 30,
    "tcp-opt-fast-open": 34,
}
# The bytes of data in the kinds that have a fixed length.
OPTION_SIZES = {2: 2, 3: 1, 4: 0, 8: 8}
GENERAL = ["all", "in", "out", "net-proto"]
NAMES = {*GENERAL, *HEADER_FIELDS, *PAYLOADS, *ECN_NAMES, *OPTION_KINDS, "tcp-opt"}


def layer_of(field):
    return None if field in GENERAL else field.partition("-")[0]
