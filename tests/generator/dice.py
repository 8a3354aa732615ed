"""The values that rules and packets are made of, and how a rule tells packets where to aim."""

import random
from dataclasses import dataclass, field
from typing import NamedTuple

from harness.frames import ICMP, ICMPV6, TCP, UDP, number, written

# Few and close together, so that rules overlap.
PORTS = [0, 1, 22, 23, 53, 80, 255, 256, 443, 1023, 1024, 2000, 32767, 32768, 65535]
# One for each flow under conntrack.
CLIENT_PORTS = range(40_000, 40_500)
HOSTS = [0, 1, 9, 10, 127, 128, 255]
MARKS = [0, 1, 2, 3, 0x10, 0x100, 0x80000000]
MASKS = [1, 3, 0x12, 0xFF, 0xFF00, 0x80000001]
TTLS = [2, 3, 63, 64, 65, 128, 255]
DSCPS = [0, 1, 8, 10, 46, 63]
LENGTHS = [60, 61, 100, 255, 256, 576, 1280, 1500]
OTHER_PROTOCOLS = [33, 47, 50, 132, 136, 253]
# The port of the router that each network lies behind.
NETWORKS = {1: 1, 2: 2, 3: 0}
BASES = {
    (net, six): number(f"2001:db8:{net}00::" if six else f"10.{net}.0.0")
    for net in NETWORKS
    for six in (False, True)
}


class Span(NamedTuple):
    """The values of one field of `Packet` that a match tells apart from the rest."""

    field: str
    low: int
    high: int


@dataclass
class Match:
    text: str
    # Alternatives, such as the elements of a set. Each is a list of spans.
    aims: list = field(default_factory=list)


@dataclass
class Place:
    """What a rule is written for."""

    hook: str
    six: bool
    protocol: int | None = None


def exactly(name, value):
    return Span(name, value, value)


def each(spans):
    return [[span] for span in spans]


class Dice(random.Random):
    def chance(self, probability):
        return self.random() < probability

    def weighted(self, weights):
        return self.choices(list(weights), weights.values())[0]

    def protocol(self, six):
        other = self.choice(OTHER_PROTOCOLS)
        return self.weighted({TCP: 8, UDP: 8, ICMPV6 if six else ICMP: 2, other: 1})

    def address(self, six, spread=False):
        """One of a few dozen, or if `spread` one of very many."""
        subnet = self.randrange(256) if spread else self.choice([0, 1, 128])
        host = self.randrange(256) if spread else self.choice(HOSTS)
        base = BASES[self.randint(1, 3), six]
        if six:
            return base | subnet << 64 | self.choice([0, 0, 1 << 32, 1 << 63]) | host
        return base | subnet << 8 | host

    def prefix(self, name, six, spread=False):
        """A span, and how it is written."""
        if six:
            lengths = [64, 65, 96, 97, 121, 127, 128, 128] + ([] if spread else [39, 48, 57, 63])
        else:
            lengths = [24, 25, 28, 30, 31, 32, 32] + ([] if spread else [15, 16, 17, 23])
        length = self.choice(lengths)
        rest = (1 << (128 if six else 32) - length) - 1
        low = self.address(six, spread) & ~rest
        return Span(name, low, low | rest), f"{written(low, six)}/{length}"

    def address_range(self, name, six, spread=False):
        low = self.address(six, spread)
        high = low + self.choice(
            [1, 7, 200] + ([] if spread else [70_000, 1 << (70 if six else 9)])
        )
        return Span(name, low, high), f"{written(low, six)}-{written(high, six)}"

    def scattered_mask(self, name, six):
        """A span, and the address and the mask as they are written."""
        masks = ["ffff:ffff:ff00::ff", "::1:0:0:0:81"] if six else ["255.255.0.255", "0.1.0.129"]
        mask, address = self.choice(masks), self.address(six)
        return exactly(name, address), written(address & number(mask), six), mask

    def port(self, spread=False):
        return self.randrange(65536) if spread else self.choice(PORTS)

    def port_range(self, name, spread=False):
        low = min(self.port(spread), 65534)
        return Span(name, low, min(65535, low + self.choice([1, 10, 100 if spread else 3000])))

    def between(self, name, values):
        return Span(name, *sorted(self.sample(values, 2)))

    def icmp_type(self, six):
        return self.choice([1, 3, 128, 129, 200] if six else [0, 3, 8, 11, 13])


def disjoint(elements):
    """Of (span, text) pairs, some whose spans do not overlap."""
    kept = []
    for span, text in sorted(elements):
        if not kept or span.low > kept[-1][0].high:
            kept.append((span, text))
    return kept
