"""Random tables for iptables-restore, and the ipsets that they use."""

from generator.dice import DSCPS, LENGTHS, MARKS, MASKS, TTLS, Match, Place, each, exactly
from harness.frames import ACK, FIN, ICMP, ICMPV6, MORE_FRAGMENTS, SYN, TCP, UDP, written

# The built-in chains that a forwarded packet crosses.
CHAINS = {
    "raw": ["PREROUTING"],
    "mangle": ["PREROUTING", "FORWARD", "POSTROUTING"],
    "filter": ["FORWARD"],
}
TCP_FLAGS = {
    "--syn": SYN,
    "--tcp-flags ALL NONE": 0,
    "--tcp-flags SYN,ACK ACK": ACK,
    "--tcp-flags FIN,RST FIN": FIN,
}
CONNTRACK = [
    "-m conntrack {}--ctstate RELATED,ESTABLISHED",
    "-m conntrack {}--ctstate NEW",
    "-m conntrack {}--ctstate INVALID",
    "-m conntrack {}--ctstate UNTRACKED",
    "-m conntrack {}--ctstate DNAT",
    "-m conntrack {}--ctstate SNAT,NEW",
    "-m conntrack {}--ctstatus SEEN_REPLY",
    "-m conntrack {}--ctstatus CONFIRMED",
    "-m state {}--state ESTABLISHED",
    "-m connmark {}--mark 1",
    "-m connmark {}--mark 2/2",
]
# Of the 256 that a namespace can have, since those of earlier rule sets stay.
MOST_IPSETS = 24


class Table:
    def __init__(self, dice, name, six, rule_set):
        self.dice, self.name, self.six, self.rule_set = dice, name, six, rule_set
        self.policies = dict.fromkeys(CHAINS[name], "ACCEPT")
        self.rules = []

    def __str__(self):
        chains = [f":{chain} {policy} [0:0]" for chain, policy in self.policies.items()]
        return "\n".join([f"*{self.name}", *chains, *self.rules, "COMMIT"])

    def fill(self, length):
        dice, targets = self.dice, []
        chain = dice.choice(CHAINS[self.name])
        for _ in range(dice.randrange(3)):
            name = f"u{len(self.policies)}"
            self.policies[name] = "-"
            self.add_rules(name, chain, targets, dice.randrange(6))
            targets.append(name)
        if dice.chance(0.08):
            self.policies[chain] = "DROP"
        self.add_rules(chain, chain, targets, length)

    def add_rules(self, chain, hook, targets, length):
        dice = self.dice
        for _ in range(length):
            place = Place(hook.lower(), self.six)
            if length > 50 and dice.chance(0.97):
                matches, action = self.five_tuple(place), self.action(targets)
            elif dice.chance(0.04):
                place.protocol, port = dice.choice([TCP, UDP]), dice.port()
                text = f"-p {place.protocol} --dport {port}"
                matches, action = [Match(text, [[exactly("dport", port)]])], self.for_linux()
            else:
                matches, action = self.matches(place), self.action(targets)
            self.rule_set.aim_at(place, matches)
            self.rules.append(" ".join(["-A", chain, *(match.text for match in matches), action]))

    def matches(self, place):
        dice = self.dice
        kinds = [self.source, self.destination, self.ipset] * 2
        kinds += [self.interface, self.mark, self.header, self.length, self.route]
        kinds += [self.conntrack] * 5 * self.rule_set.stateful
        matches = []
        if dice.chance(0.55):
            place.protocol = dice.protocol(self.six)
            matches.append(self.protocol(place))
        chosen = dict.fromkeys(dice.choices(kinds, k=dice.randint(1, 3) - len(matches)))
        return matches + [kind(place) for kind in chosen]

    def five_tuple(self, place):
        dice, matches = self.dice, []
        for name in dice.choice([["src"], ["dst"], ["src", "dst"], ["src", "dst"]]):
            span, text = dice.prefix(name, self.six, spread=True)
            matches.append(Match(f"-{name[0]} {text}", [[span]]))
        for name in dice.choice([[], ["dport"], ["dport"], ["sport", "dport"]]):
            if not place.protocol:
                place.protocol = dice.choice([TCP, UDP])
                matches.append(Match(f"-p {place.protocol}"))
            span, text = self.ports(name, spread=dice.chance(0.7))
            matches.append(Match(f"--{name} {text}", [[span]]))
        return matches

    def sense(self):
        return "! " if self.dice.chance(0.12) else ""

    def ports(self, name, spread=False):
        if self.dice.chance(0.4):
            span = self.dice.port_range(name, spread)
            return span, f"{span.low}:{span.high}"
        port = self.dice.port(spread)
        return exactly(name, port), str(port)

    def source(self, _place):
        return self.address("src")

    def destination(self, _place):
        return self.address("dst")

    def address(self, name):
        dice, form = self.dice, self.dice.randrange(5)
        if form == 0:
            span, text = dice.address_range(name, self.six)
            return Match(f"-m iprange {self.sense()}--{name}-range {text}", [[span]])
        if form == 1:
            span, value, mask = dice.scattered_mask(name, self.six)
            return Match(f"{self.sense()}-{name[0]} {value}/{mask}", [[span]])
        span, text = dice.prefix(name, self.six)
        return Match(f"{self.sense()}-{name[0]} {text}", [[span]])

    def protocol(self, place):
        dice, protocol = self.dice, place.protocol
        if protocol in (ICMP, ICMPV6):
            name, kind = "icmpv6" if self.six else "icmp", dice.icmp_type(self.six)
            text = f"-p {name} {self.sense()}--{name}-type {kind}{dice.choice(['', '', '/1'])}"
            return Match(text, [[exactly("icmp_type", kind)]])
        if protocol not in (TCP, UDP) or dice.chance(0.15):
            return Match(f"{self.sense()}-p {protocol}")
        if protocol == TCP and dice.chance(0.3):
            text, flags = dice.choice(list(TCP_FLAGS.items()))
            return Match(f"-p tcp {self.sense()}{text}", [[exactly("flags", flags)]])
        name = dice.choice(["sport", "dport", "dport"])
        if dice.chance(0.6):
            span, text = self.ports(name)
            return Match(f"-p {protocol} {self.sense()}--{name} {text}", [[span]])
        spans, texts = zip(*(self.ports(name) for _ in range(dice.randint(1, 6))), strict=True)
        option = dice.choice([f"--{name}s", f"--{name}s", "--ports"])
        text = f"-p {protocol} -m multiport {self.sense()}{option} {','.join(texts)}"
        return Match(text, each(spans))

    def ipset(self, place):
        dice, ipsets = self.dice, self.rule_set.ipsets
        if len(ipsets) >= MOST_IPSETS:
            return self.length(place)
        name, side = f"{self.rule_set.name}-{len(ipsets)}", dice.choice(["src", "dst"])
        kind, port_side = dice.choice(["ip", "net", "ip,port", "net,port"]), dice.choice("sd")
        size = dice.randint(300, 3000) if self.rule_set.take_large_set() else dice.randrange(12)
        entries, aims = {}, []
        for index in range(size):
            if kind.startswith("net"):
                span, entry = dice.prefix(side, self.six, spread=index > 10)
            else:
                address = dice.address(self.six, spread=index > 10)
                span, entry = exactly(side, address), written(address, self.six)
            aims.append([span])
            if kind.endswith("port"):
                protocol, port = dice.choice([TCP, UDP]), dice.port()
                aims[-1] += [exactly("protocol", protocol), exactly(f"{port_side}port", port)]
                entry += f",{'tcp' if protocol == TCP else 'udp'}:{port}"
            entries[entry] = " nomatch" if kind.startswith("net") and dice.chance(0.3) else ""
        lines = [f"create {name} hash:{kind} family inet{'6' if self.six else ''}"]
        ipsets.append("\n".join(lines + [f"add {name} {e}{flag}" for e, flag in entries.items()]))
        sides = side + ({"s": ",src", "d": ",dst"}[port_side] if kind.endswith("port") else "")
        return Match(f"-m set {self.sense()}--match-set {name} {sides}", aims)

    def interface(self, place):
        side = self.dice.choice(
            {"prerouting": "i", "forward": "io", "postrouting": "o"}[place.hook]
        )
        name = self.dice.choice(["eth0", "eth1", "eth2", "eth+", "eth1+", "eth", "wan+"])
        return Match(f"{self.sense()}-{side} {name}")

    def mark(self, _place):
        mark, mask = self.dice.choice(MARKS), self.dice.choice([*MASKS, 0xFFFFFFFF])
        return Match(f"-m mark {self.sense()}--mark {mark & mask}/{mask}")

    def header(self, _place):
        dice, form = self.dice, self.dice.randrange(5)
        if form < 2:
            name, ttl = "hl" if self.six else "ttl", dice.choice(TTLS)
            test = dice.choice([f"{self.sense()}--{name}-eq", f"--{name}-lt", f"--{name}-gt"])
            return Match(f"-m {name} {test} {ttl}", [[exactly("ttl", ttl)]])
        if form < 4 or self.six:
            dscp = dice.choice(DSCPS)
            return Match(f"-m dscp {self.sense()}--dscp {dscp}", [[exactly("dscp", dscp)]])
        aims = each(exactly("fragment", value) for value in (0, 1, 2, MORE_FRAGMENTS))
        return Match(f"{self.sense()}-f", aims)

    def length(self, _place):
        span = self.dice.between("length", LENGTHS)
        return Match(f"-m length {self.sense()}--length {span.low}:{span.high}", [[span]])

    def route(self, place):
        dice = self.dice
        if place.hook == "prerouting" and dice.chance(0.6):
            options = [o for o in ("--invert", "--loose", "--validmark") if dice.chance(0.3)]
            return Match(" ".join(["-m rpfilter", *options]))
        side, kind = dice.choice(["src", "dst", "dst"]), dice.choice(["LOCAL", "UNICAST"])
        return Match(f"-m addrtype {self.sense()}--{side}-type {kind}")

    def conntrack(self, place):
        # The clock decides when a UDP flow is assured.
        if place.protocol == TCP and self.dice.chance(0.2):
            return Match("-m conntrack --ctproto 6 --ctstatus ASSURED")
        return Match(self.dice.choice(CONNTRACK).format(self.sense()))

    def action(self, targets):
        dice = self.dice
        mark, mask = dice.choice(MARKS), dice.choice(MASKS)
        marking = [f"--set-mark {mark}", f"--set-xmark {mark}/{mask}", f"--or-mark {mask}"]
        actions = {"-j ACCEPT": 4, "-j DROP": 3, "-j RETURN": 1, "": 2}
        actions[f"-j MARK {dice.choice(marking)}"] = 3
        if targets:
            actions |= {f"-j {dice.choice(targets)}": 5, f"-g {dice.choice(targets)}": 2}
        return ('-m comment --comment "a remark" ' * dice.chance(0.1)) + dice.weighted(actions)

    def for_linux(self):
        """Something that shunt does not do, and whose outcome does not depend on chance."""
        actions = ["-j LOG", "-m string --algo bm --string secret -j DROP"]
        actions += {"raw": [], "mangle": ["-j DSCP --set-dscp 10"], "filter": ["-j REJECT"]}[
            self.name
        ]
        return self.dice.choice(actions)
