"""Random frames, made of the pools' values."""

import struct

from harness.frames import DESTINATION_OPTIONS, FRAGMENT, HOP_BY_HOP, ICMP, ICMPV6, TCP, UDP
from reference import pools
from reference.checksums import PLACES, right_checksum
from reference.fields import HEADER_FIELDS, IPV4, IPV6
from reference.layout import ROUTING
from reference.options import MOST_BYTES, packed
from reference.rewriting import MTU

UNASSIGNED = 253
NAMES = {TCP: "tcp", UDP: "udp", ICMP: "icmp", ICMPV6: "icmp"}
IP_OPTIONS = [b"\1\1\1\0", b"\x94\4\0\0", b"\1" * 40]
BAD_TAILS = [b"\2\0\5\xb4", b"\x63\1\4\2", b"\x08\x2a\0\0", b"\1\1\1\3"]
MISSHAPEN = [b"\2\3\5", b"\3\2", b"\4\3\0", b"\x08\4\0\0"]
PRIORITY_TAG = b"\x81\0\xe0\0"
TAGS = [b"\x81\0\0\5", PRIORITY_TAG, b"\x88\xa8\0\7\x81\0\0\5", b"\x81\0\0\5" * 3]


def traffic(dice, count, tcp_weight=5):
    """At least `count` frames. Their MAC addresses are zeros."""
    frames = []
    while len(frames) < count:
        if dice.chance(0.04):
            ethertype, packets = dice.choice(pools.OTHER_ETHERTYPES), [bytes(46)]
        else:
            datagram = Datagram(dice, tcp_weight)
            ethertype, packets = IPV6 if datagram.six else IPV4, datagram.packets()
        # A veth has no room for tags on a frame near the MTU.
        tags = dice.choice(TAGS) if dice.chance(0.1) and len(packets[0]) < 1000 else b""
        link = bytes(12) + tags + ethertype.to_bytes(2)
        for packet in packets:
            padding = b"\xee" * dice.choice([1, 6]) * (len(packet) < 100 and dice.chance(0.1))
            frames.append(link + packet + padding)
    return frames


def put(header, fields):
    for name, value in fields.items():
        HEADER_FIELDS[name].write(header, value)


def drawn(dice, size, layer, names):
    header = bytearray(size)
    fields = [f"{layer}-{name}" for name in names.split()]
    put(header, {field: dice.choice(pools.VALUES[field]) for field in fields})
    return header


def tcp_options(dice):
    area = b""
    for kind in dice.choices(list(pools.OPTIONS), k=dice.choice([0, 1, 2, 3, 4, 8])):
        option = b"\1" * dice.choice([0, 0, 1, 2])
        option += packed([(kind, dice.choice(pools.OPTIONS[kind]))])
        if dice.chance(0.015):
            option = dice.choice(MISSHAPEN)
        if len(area + option) <= MOST_BYTES:
            area += option
    area += dice.choice([b"\0", b"\1"]) * (-len(area) % 4)
    if len(area) < MOST_BYTES and dice.chance(0.15):
        # The last of these is no option: it lies behind the end of the list.
        area += dice.choice([*BAD_TAILS, b"\0\0\0\0", b"\0\3\3\7"])
    return area


class Datagram:
    def __init__(self, dice, tcp_weight):
        self.dice, self.six = dice, dice.chance(0.4)
        icmp = ICMPV6 if self.six else ICMP
        self.protocol = dice.weighted({TCP: tcp_weight, UDP: 3, icmp: 1.5, UNASSIGNED: 0.5})
        self.extensions = []
        if self.six:
            names = "ver traffic-class flow-label hop-limit saddr daddr"
            self.header = drawn(dice, 40, "ip6", names)
            if dice.chance(0.25):
                self.extensions = [HOP_BY_HOP] * dice.randint(0, 1)
                self.extensions += dice.choices(
                    [DESTINATION_OPTIONS, ROUTING], k=dice.randint(0, 3)
                )
        else:
            self.header = drawn(dice, 20, "ip", "ver dscp ecn id ttl saddr daddr")
            self.header += dice.choice(IP_OPTIONS) if dice.chance(0.15) else b""
            put(self.header, {"ip-flags": dice.choice([0, 2, 2, 4, 6])})
        self.body = self.transport()

    def transport(self):
        dice = self.dice
        payload = dice.choice([b"", *pools.PAYLOADS]) + bytes(dice.choice([0, 0, 1, 30]))
        if self.protocol == UNASSIGNED:
            return payload
        if self.protocol == TCP:
            names = "sport dport seq-num ack-num reserved flags win urg-ptr"
            body = drawn(dice, 20, "tcp", names) + tcp_options(dice)
            offset = dice.choice([0, 4, 15]) if dice.chance(0.03) else len(body) // 4
            put(body, {"tcp-offset": offset})
            if dice.chance(0.05) and not self.extensions:
                room = MTU - len(self.header) - len(body) - dice.choice([0, 3, 4, 9])
                payload = payload.ljust(room, b"\x5a")
        elif self.protocol == UDP:
            body = drawn(dice, 8, "udp", "sport dport")
            put(body, {"udp-len": 8 + len(payload)})
        else:
            body, payload = drawn(dice, 4, "icmp", "type code"), payload.ljust(4, b"\1")
        body += payload

        addresses = self.header[8:40] if self.six else self.header[12:20]
        pseudo = addresses + struct.pack("!HH", self.protocol, len(body))
        checksum = right_checksum(body if self.protocol == ICMP else pseudo + body)
        if dice.chance(0.15):
            checksum = dice.choice(pools.CHECKSUMS)
        place = PLACES[NAMES[self.protocol]]
        body[place : place + 2] = checksum.to_bytes(2)
        return body

    def packets(self):
        dice, body = self.dice, self.body
        if dice.chance(0.02) and self.protocol != UNASSIGNED:
            return [self.packet(body[: dice.randrange(PLACES[NAMES[self.protocol]])])]
        if not 8 < len(body) < 200 or not dice.chance(0.12):
            return [self.packet(body)]

        cuts = range(8, len(body), 8)
        starts = [0, *sorted(dice.sample(cuts, min(len(cuts), dice.randint(1, 2))))]
        pieces = list(zip(starts, [*starts[1:], len(body)], strict=True))
        # The middlebox remembers earlier tests' first fragments, whose identifiers are all even.
        identifier = dice.randrange(1 << 15) * 2
        if dice.chance(0.1):
            pieces, identifier = pieces[1:], identifier + 1
        elif dice.chance(0.1):
            pieces.append((8, len(body)))
        return [self.packet(body[a:b], (identifier, a, b < len(body))) for a, b in pieces]

    def packet(self, body, fragment=None):
        return bytes(self.ipv6(body, fragment) if self.six else self.ipv4(body, fragment))

    def ipv4(self, body, fragment):
        header = self.header.copy()
        size = len(header)
        put(header, {"ip-ihl": size // 4, "ip-len": size + len(body), "ip-proto": self.protocol})
        if fragment:
            identifier, start, more = fragment
            put(header, {"ip-id": identifier, "ip-flags": more, "ip-frag-offset": start // 8})
        wrong = self.dice.chance(0.03)
        put(header, {"ip-checksum": 0x1234 if wrong else right_checksum(header)})
        return header + body

    def ipv6(self, body, fragment):
        header, following = self.header.copy(), self.protocol
        if fragment:
            identifier, start, more = fragment
            body = struct.pack("!BxHI", following, start | more, identifier) + body
            following = FRAGMENT
        for index, kind in reversed(list(enumerate(self.extensions))):
            # A routing header has no segments left. The others hold padding, of either size.
            units = index % 2
            start = [following, units, UNASSIGNED if kind == ROUTING else 0]
            body, following = bytes(start).ljust(8 + 8 * units, b"\0") + body, kind
        put(header, {"ip6-len": len(body), "ip6-next": following})
        return header + body
