"""Random stateless rules as text, made of the pools' values."""

import contextlib

from harness.frames import written
from reference import Unsettled, pools
from reference.fields import ECN_NAMES, HEADER_FIELDS, OPTION_KINDS, OPTION_SIZES, layer_of
from reference.language import CONDITIONS, Rule
from reference.layout import Layout
from reference.matching import passes_ip_header, passes_the_rest

# The manual does not say which bytes a checksum covers once one of these has changed.
STRUCTURAL = ["ip-ihl", "ip-len", "ip-proto", "ip6-len", "ip6-next", "udp-len", "tcp-offset"]
RANGED = ["ip-saddr", "ip6-daddr", "ip6-flow-label", "tcp-dport", "tcp-seq-num", "udp-sport"]
PREFIXES = {32: [0, 8, 15, 16, 17, 24, 30, 32], 128: [3, 32, 40, 63, 64, 65, 96, 126, 128]}
OPTION_NAMES = {kind: name for name, kind in OPTION_KINDS.items()}
NOT_ONLY_IPV4 = ["net-proto != ip", "! net-proto ip6", "net-proto x0806", "net-proto > x8700"]


class Writer:
    """Writes one rule, for one IP version and at most one transport protocol."""

    def __init__(self, dice, network=None, transport=None):
        self.dice = dice
        self.network = network or dice.weighted({"ip": 3, "ip6": 2})
        self.transport = transport or dice.weighted({"tcp": 4, "udp": 2, "icmp": 1, None: 3})
        layers = (self.network, self.transport)
        self.fields = [name for name in HEADER_FIELDS if layer_of(name) in layers]
        if self.transport:
            # It could rule the transport protocol out, which is an error.
            self.fields.remove("ip-proto" if self.network == "ip" else "ip6-next")

    def rule(self, matches, targets):
        if self.network == "ip6" and not any("ip6-" in term for term in matches + targets):
            matches = [*matches, "net-proto ip6"]
        return " ".join((matches or ["all"]) + targets)

    def number(self, value):
        return self.dice.choice(["{}", "{}", "x{:x}", "0x{:X}"]).format(value)

    def value(self, field, spread=0):
        value = self.dice.choice(pools.VALUES.get(field, [0, 1]))
        value += self.dice.randint(-spread, spread)
        value = min(max(value, 0), (1 << HEADER_FIELDS[field].width) - 1)
        return written(value, self.network == "ip6") if "addr" in field else self.number(value)

    def option(self, with_value=False):
        """A kind of option, and its name."""
        kind = self.dice.choice([kind for kind in pools.OPTIONS if kind != 4 or not with_value])
        return kind, OPTION_NAMES.get(kind, f"tcp-opt {kind}")

    def option_value(self, kind):
        data = self.dice.choice([data for data in pools.OPTIONS[kind] if data])
        return self.number(int.from_bytes(data)) if kind in OPTION_SIZES else f"x{data.hex()}"

    def condition(self, ordered=True):
        return self.dice.choice(["", "", *(CONDITIONS if ordered else CONDITIONS[:2])])

    def test(self, *words):
        negation = "!" * self.dice.chance(0.15)
        return " ".join(word for word in (negation, *words) if word)

    def match(self):
        return self.dice.weighted(
            {
                self.field_match: 10,
                self.prefix_match: 2,
                self.payload_match: 1.5,
                self.interface_match: 1,
                self.ecn_match: 0.5 * (self.network == "ip"),
                self.option_match: 4 * (self.transport == "tcp"),
            }
        )()

    def field_match(self):
        field = self.dice.choice(self.fields)
        if HEADER_FIELDS[field].width == 1:
            return self.test(field, self.dice.choice(["", "", "0", "1", "!= 1"]))
        return self.test(field, self.condition(), self.value(field))

    def prefix_match(self):
        field = f"{self.network}-{self.dice.choice(['saddr', 'daddr'])}"
        width = HEADER_FIELDS[field].width
        length = self.dice.choice(PREFIXES[width])
        start = self.dice.choice(pools.VALUES[field]) >> width - length << width - length
        prefix = f"{written(start, self.network == 'ip6')}/{length}"
        return self.test(field, self.condition(ordered=False), prefix)

    def payload_match(self):
        field = f"{self.transport or self.network}-payload"
        if self.dice.chance(0.2):
            return self.test(field)
        value = self.dice.choice(pools.PAYLOADS)
        return self.test(field, self.condition(ordered=False), f"x{value.hex()}")

    def interface_match(self):
        return self.test(self.dice.choice(["in eth0", "in != eth1", "out eth1", "out != eth1"]))

    def ecn_match(self):
        return self.test(self.dice.choice(list(ECN_NAMES)))

    def option_match(self):
        if self.dice.chance(0.5):
            return self.test("tcp-opt" if self.dice.chance(0.2) else self.option()[1])
        kind, name = self.option(with_value=True)
        return self.test(name, self.condition(kind in OPTION_SIZES), self.option_value(kind))

    def rewrites(self):
        if self.transport == "tcp" and self.dice.chance(0.4):
            return self.option_rewrites()
        fields = [field for field in self.fields if field not in STRUCTURAL]
        # A checksum that a rule sets would hide a wrong update, so it is rare.
        fields = [field for field in fields if "checksum" not in field or self.dice.chance(0.1)]
        targets = [
            f"mod {field} {self.value(field)}"
            for field in self.dice.sample(fields, self.dice.randint(1, 3))
        ]
        if self.dice.chance(0.15):
            # More of an IP payload would reach the transport header's lengths.
            value = self.dice.choice(pools.PAYLOADS)[: None if self.transport else 2]
            targets.append(f"mod {self.transport or self.network}-payload x{value.hex()}")
        return targets

    def option_rewrites(self):
        dice, targets = self.dice, []
        if dice.chance(0.05):
            targets = ["strip all"]
        elif dice.chance(0.4):
            verb, most = ("strip !", 5) if dice.chance(0.3) else ("strip", 2)
            names = {self.option()[1] for _ in range(dice.randint(1, most))}
            targets = [f"{verb} {name}" for name in sorted(names)]
        for _ in range(dice.randint(0 if targets else 1, 2)):
            verb = dice.choice(["add", "mod"])
            kind, name = self.option(with_value=verb == "mod")
            targets.append(f"{verb} {name} {'' if kind == 4 else self.option_value(kind)}".strip())
        return targets


def mixed(dice, matches, targets=None):
    writer = Writer(dice)
    return writer.rule([writer.match() for _ in range(matches)], targets or writer.rewrites())


def on_options(dice, matches, targets=None):
    writer = Writer(dice, transport="tcp")
    tests = [writer.option_match() for _ in range(max(matches, 1))]
    return writer.rule(tests, targets or writer.option_rewrites())


def on_ranges_of(field):
    layer = layer_of(field)

    def style(dice, matches, targets=None):
        writer = Writer(dice, **{"network" if layer.startswith("ip") else "transport": layer})
        bounds = dice.sample([[">", ">="], ["<", "<="]], 2 if matches > 1 else 1)
        tests = [
            writer.test(field, dice.choice(bound), writer.value(field, dice.choice([0, 1, 300])))
            for bound in bounds
        ]
        return writer.rule(tests, targets or writer.rewrites())

    return style


def sample_of(frames):
    packets = map(Layout, frames[:60])
    return [packet for packet in packets if not packet.is_later and not packet.is_cut_short]


def share_matched(rule, sample):
    hits = 0
    for packet in sample:
        if passes_ip_header(rule, packet, "eth1"):
            with contextlib.suppress(Unsettled):
                hits += passes_the_rest(rule, packet)
    return hits / len(sample)


def broad_rule(dice, sample, targets=None):
    """One that takes a good part of the packets in `sample`, and leaves most to other rules."""
    while True:
        rule = mixed(dice, dice.randint(0, 2), targets)
        if 0.08 <= share_matched(Rule(rule), sample) <= 0.25:
            return rule


def rule_set(dice, size, frames, style=mixed):
    """`size` rules. The first few that are drawn make sure that something happens to `frames`."""
    certain = [["drop"], None, ["drop"], ["accept"], None]
    sample = sample_of(frames)
    rules = [broad_rule(dice, sample, targets) for targets in dice.sample(certain, min(size, 5))]
    if size > 5:
        rules.append(f"{dice.choice(NOT_ONLY_IPV4)} {dice.choice(['accept', 'in eth1 drop'])}")
    while len(rules) < size:
        # The more rules there are, the less each takes, or the last would undo all others.
        matches = dice.randint(0, 3) if size < 50 else dice.randint(2, 4)
        verdict = [dice.choice(["accept", "drop"])] if dice.chance(min(0.1, 4 / size)) else None
        rules.append(style(dice, matches + bool(verdict), verdict))
    dice.shuffle(rules)
    return rules
