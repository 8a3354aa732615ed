"""What becomes of each frame that arrives on eth0."""

from collections import Counter
from dataclasses import dataclass, field

from reference import Unsettled, checksums
from reference.language import Rule
from reference.layout import Layout
from reference.matching import hides_from, passes_ip_header, passes_the_rest
from reference.rewriting import rewritten


@dataclass
class Fate:
    # None if it is dropped.
    frame: bytes | None
    # The rules that count a hit, numbered from 0.
    hits: list = field(default_factory=list)
    counters: Counter = field(default_factory=Counter)
    # The rules that may count a hit or not, since the packet is too short for them.
    doubtful: list = field(default_factory=list)


@dataclass
class FirstFragment:
    length: int
    hits: list
    # The rules that it was too short for.
    blind: list


class Interpreter:
    def __init__(self, rules):
        self.rules = [Rule(text) for text in rules]
        self.first_fragments = {}

    def fate(self, frame, out):
        """`out` is the interface that Linux would pick. If this raises, nothing is remembered."""
        packet = Layout(frame)
        passed = [n for n, rule in enumerate(self.rules) if passes_ip_header(rule, packet, out)]
        if packet.is_later:
            return self.fate_of_later_fragment(packet, passed)

        blind = [n for n in passed if self.rules[n].is_deep and hides_from(self.rules[n], packet)]
        hits = [n for n in passed if n not in blind and passes_the_rest(self.rules[n], packet)]
        fate = refusal(hits, blind) if blind else self.apply(packet, hits, hits)
        if packet.is_first:
            blind = blind or (hits if fate.counters["fragments"] else [])
            self.first_fragments[packet.datagram] = FirstFragment(len(packet.body), hits, blind)
        return fate

    def fate_of_later_fragment(self, packet, passed):
        hits = [n for n in passed if not self.rules[n].is_deep]
        first = self.first_fragments.get(packet.datagram)
        overlaps = first and packet.offset < first.length
        if hits != passed and (not first or overlaps):
            return refusal(hits)
        if overlaps and (first.hits or first.blind):
            raise Unsettled("whether a fragment that overlaps its first shares its fate")
        if first and first.blind:
            if any(self.rules[n].verdict == "accept" for n in hits + first.hits + first.blind):
                raise Unsettled("whether `accept` saves the rest of a first that was too short")
            return Fate(None, hits)
        return self.apply(packet, hits, hits + (first.hits if first else []))

    def apply(self, packet, hits, numbers):
        rules = [self.rules[n] for n in numbers]
        verdicts = {rule.verdict for rule in rules}
        if "drop" in verdicts and "accept" not in verdicts:
            return Fate(None, hits)
        frame, left_out = rewritten(packet, [rule for rule in rules if not rule.verdict])
        if packet.is_first and packet.is_cut_short and checksums.moves_away(packet, Layout(frame)):
            return refusal(hits)
        return Fate(frame, hits, Counter(options_left_out=left_out))


def refusal(hits, blind=()):
    return Fate(None, hits, Counter(fragments=1), blind)
