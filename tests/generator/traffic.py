"""Packets and flows on, just inside and just outside the edges of a rule set's matches."""

from generator.dice import BASES, CLIENT_PORTS, DSCPS, LENGTHS, NETWORKS, TTLS
from harness.frames import (
    ACK,
    DESTINATION_OPTIONS,
    DONT_FRAGMENT,
    FIN,
    HOP_BY_HOP,
    ICMP,
    ICMPV6,
    MORE_FRAGMENTS,
    PSH,
    RST,
    SYN,
    TCP,
    UDP,
    URG,
    Flow,
    Packet,
    parsed,
)

FLAGS = [0, SYN, SYN | ACK, ACK, ACK, ACK | PSH, FIN, FIN | ACK, RST, FIN | PSH | URG, 0xFF]
FRAGMENTS = [MORE_FRAGMENTS, MORE_FRAGMENTS | 1, 1, 2, 185]
LIMITS = {
    "sport": 65535,
    "dport": 65535,
    "flags": 255,
    "icmp_type": 255,
    "protocol": 255,
    "ttl": 255,
    "dscp": 63,
    "length": 1500,
    "fragment": 0x7FFF,
    "port": 2,
}
ROUNDS = 12


def behind(address, six):
    """The port that leads to `address`, if any."""
    shift = 80 if six else 16
    for net, port in NETWORKS.items():
        if address >> shift == BASES[net, six] >> shift:
            return port
    return None


def aimed(dice, rule_set):
    """A well-formed packet that meets one rule's matches, or misses one of them narrowly."""
    place, matches = dice.choice(rule_set.targets) if rule_set.targets else (None, [])
    six = place.six if place else dice.chance(0.5)
    fields = {
        "src": dice.address(six),
        "dst": dice.address(six),
        "protocol": (place and dice.chance(0.9) and place.protocol) or dice.protocol(six),
        "sport": dice.port(),
        "dport": dice.port(),
        "flags": dice.choice(FLAGS),
        "icmp_type": dice.icmp_type(six),
        "icmp_code": dice.randrange(2),
        **incidentals(dice),
    }
    spans = [span for aims in matches for span in dice.choice(aims)]
    for name, low, high in spans:
        fields[name] = dice.choice([low, high, dice.randint(low, high)])
    if spans and dice.chance(0.4):
        name, low, high = dice.choice(spans)
        limit = LIMITS.get(name, (1 << (128 if six else 32)) - 1)
        flipped = low ^ 1 << dice.randrange(limit.bit_length())
        fields[name] = max(0, min(limit, dice.choice([low - 1, high + 1, flipped])))
    if "port" not in fields:
        ports = [port for port in range(3) if port != behind(fields["dst"], six)]
        home = behind(fields["src"], six)
        fields["port"] = home if home in ports and dice.chance(0.6) else dice.choice(ports)
    return Packet(six, **fields)


def incidentals(dice):
    """What can change from one packet of a flow to the next."""
    return {
        "ttl": dice.choice(TTLS),
        "dscp": dice.choice(DSCPS),
        "ecn": dice.randrange(4),
        "length": dice.choice(LENGTHS) if dice.chance(0.4) else 0,
        "fragment": dice.choice([0, DONT_FRAGMENT]),
    }


def packets(dice, rule_set, count):
    """Each has its index as its IP ID or flow label."""
    for index in range(count):
        packet = aimed(dice, rule_set)
        packet.id = index
        oddity = dice.randrange(50)
        if oddity < 3:
            packet.fragment = dice.choice(FRAGMENTS)
        elif oddity < 6:
            packet.cut = dice.choice([0, 1, 2, 3, 4, 7, 8, 13, 14, 19])
        elif oddity < 8:
            packet.extension = dice.choice([HOP_BY_HOP, DESTINATION_OPTIONS])
            packet.length = min(packet.length, 1400)
        elif oddity == 8:
            packet.ttl = 1
        elif oddity == 9:
            packet.payload = b"a secret"
        if dice.chance(0.08) and packet.length < 1400:
            packet.padding = dice.randint(1, 20)
        if packet.six and packet.fragment & ~DONT_FRAGMENT:
            packet.length = min(packet.length, 1400)
        yield packet


class Conversations:
    """Flows that each send one packet in a round, so that none can overtake its own.

    Checksums and sequence numbers are always right, since the fast path checks neither.
    """

    def __init__(self, dice, rule_set, count):
        self.dice, self.flows = dice, {}
        for sport in CLIENT_PORTS[:count]:
            client = aimed(dice, rule_set)
            client.sport, client.icmp_type, client.icmp_code = sport, 128 if client.six else 8, 0
            if client.protocol not in (TCP, UDP, ICMPV6 if client.six else ICMP):
                client.protocol = dice.choice([TCP, UDP])
            self.flows[sport] = Flow(client, advancing=False)

    def heard(self, left):
        """Only servers that got the first packet ever answer."""
        for port, frame in left:
            if frame[12:14] != b"\x08\x06":
                seen = parsed(port, frame)
                self.flows[seen.sport].arrived(seen)

    def round(self, index):
        return [self.packet(flow, index) for flow in self.flows.values()]

    def packet(self, flow, index):
        dice, fields = self.dice, incidentals(self.dice)
        if index < 3:
            flags, from_server = [SYN, SYN | ACK, ACK][index], index == 1
            fields["length"] = 0
            if index == 0 and dice.chance(0.1):
                flags = dice.choice([ACK, ACK, FIN | ACK, RST])
        else:
            flags, from_server = dice.choice([ACK, ACK | PSH]), dice.chance(0.5)
            if index >= ROUNDS - 3 and dice.chance(0.25):
                flags, fields["length"] = dice.choice([FIN | ACK, RST]), 0
        if from_server and flow.server:
            return flow.reply(flags, **fields)
        return flow.request(flags & ~SYN if index else flags, **fields)
