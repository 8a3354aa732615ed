"""Random tables in nft's language."""

from generator.dice import DSCPS, LENGTHS, MARKS, MASKS, TTLS, Match, Place, disjoint, each, exactly
from harness.frames import ACK, FIN, ICMP, ICMPV6, MORE_FRAGMENTS, RST, SYN, TCP, UDP, written

HOOKS = {"prerouting": 3, "forward": 5, "postrouting": 2, "ingress": 1}
SIDES = {"src": "saddr", "dst": "daddr"}
TCP_FLAGS = {
    "tcp flags syn": SYN,
    "tcp flags == ack": ACK,
    "tcp flags & (fin|syn|rst|ack) == syn": SYN,
    "tcp flags & (fin|rst) != 0": FIN,
    "tcp flags & (syn|ack) != syn|ack": SYN | ACK,
    "tcp flags { syn, rst, syn|ack }": RST,
}
CONNTRACK = [
    "ct state established",
    "ct state established,related",
    "ct state new",
    "ct state != new",
    "ct state invalid",
    "ct state untracked",
    "ct state { new, untracked }",
    "ct status dnat",
    "ct status snat",
    "ct status seen-reply",
    "ct status confirmed",
    "ct status & (snat|dnat) == 0",
    "ct mark 1",
    "ct mark & 2 != 0",
]


class Table:
    def __init__(self, dice, name, family, rule_set):
        self.dice, self.name, self.family, self.rule_set = dice, name, family, rule_set
        self.declarations, self.chains = [], []
        self.dormant = dice.chance(0.08)

    def __str__(self):
        flags = ["flags dormant"] if self.dormant else []
        lines = [*flags, "counter tally { }", *self.declarations, *self.chains]
        return "\n".join([f"table {self.family} {self.name} {{", *lines, "}"])

    def add_base_chain(self, priority, length):
        dice = self.dice
        hook = dice.weighted(HOOKS)
        if self.family == "netdev":
            hook = "ingress"
        elif hook == "ingress" and self.family != "inet":
            hook = "forward"
        targets = []
        for _ in range(dice.randrange(4)):
            targets.append(self.add_chain([], hook, targets, dice.randrange(6)))
        device = f" device eth{dice.randrange(3)}" if hook == "ingress" else ""
        policy = "drop" if dice.chance(0.08) else "accept"
        head = [f"type filter hook {hook}{device} priority {priority}; policy {policy};"]
        if self.rule_set.stateful and hook == "forward" and dice.chance(0.4):
            head.append("ct state vmap { established : accept, invalid : drop }")
        self.add_chain(head, hook, targets, length)

    def add_chain(self, head, hook, targets, length):
        rules = [self.rule(hook, targets, long=length > 50) for _ in range(length)]
        name = f"c{len(self.chains)}"
        self.chains.append("\n  ".join([f" chain {name} {{", *head, *rules]) + "\n }")
        return name

    def rule(self, hook, targets, long):
        dice = self.dice
        six = {"ip": False, "ip6": True}.get(self.family, dice.chance(0.5))
        place = Place(hook, six)
        if long and dice.chance(0.97):
            matches, action = self.five_tuple(place), f"counter {self.verdict(targets)}"
        elif dice.chance(0.04):
            place.protocol = dice.choice([TCP, UDP])
            port = dice.port()
            text = f"{self.transport(place)} dport {port}"
            matches, action = [Match(text, [[exactly("dport", port)]])], self.for_linux(place)
        elif dice.chance(0.1):
            matches, action = [self.verdict_map(place, targets)], ""
        else:
            matches, action = self.matches(place), self.action(place, targets)
        self.rule_set.aim_at(place, matches)
        return " ".join([*(match.text for match in matches), action])

    def matches(self, place):
        dice = self.dice
        kinds = [self.source, self.destination] * 2
        kinds += [self.interface, self.mark, self.header, self.concatenation]
        if place.hook != "ingress":
            kinds += [self.length, self.route] + [self.conntrack] * 5 * self.rule_set.stateful
        matches = []
        if dice.chance(0.55):
            place.protocol = dice.protocol(place.six)
            matches.append(self.protocol(place))
        chosen = dict.fromkeys(dice.choices(kinds, k=dice.randint(1, 3) - len(matches)))
        return matches + [kind(place) for kind in chosen]

    def five_tuple(self, place):
        dice, matches = self.dice, []
        for name in dice.choice([["src"], ["dst"], ["src", "dst"], ["src", "dst"]]):
            span, text = dice.prefix(name, place.six, spread=True)
            matches.append(Match(f"{self.ip(place)} {SIDES[name]} {text}", [[span]]))
        for name in dice.choice([[], ["dport"], ["dport"], ["sport", "dport"]]):
            place.protocol = place.protocol or dice.choice([TCP, UDP])
            span, text = self.ports(name, spread=dice.chance(0.7))
            matches.append(Match(f"{self.transport(place)} {name} {text}", [[span]]))
        return matches

    @staticmethod
    def ip(place):
        return "ip6" if place.six else "ip"

    @staticmethod
    def transport(place):
        return {TCP: "tcp", UDP: "udp"}[place.protocol]

    @staticmethod
    def protocol_key(place, interval):
        """Recent kernels refuse what nft 1.0.6 makes of `meta l4proto` in a set of intervals."""
        if interval:
            return "ip6 nexthdr" if place.six else "ip protocol"
        return "meta l4proto"

    def sense(self):
        return "!= " if self.dice.chance(0.12) else ""

    def comparison(self, key, name, values):
        dice = self.dice
        if dice.chance(0.3):
            span = dice.between(name, values)
            return Match(f"{key} {self.sense()}{span.low}-{span.high}", [[span]])
        value, operator = dice.choice(values), dice.choice(["==", "==", "!=", "<", "<=", ">", ">="])
        return Match(f"{key} {operator} {value}", [[exactly(name, value)]])

    def set_size(self):
        return self.dice.randint(200, 1500) if self.rule_set.take_large_set() else 5

    def set_of(self, kind, texts, interval, keyword="set"):
        """Writes the elements in place, or declares a set of them."""
        elements = f"{{ {', '.join(texts)} }}"
        if self.dice.chance(0.5) and len(texts) < 10:
            return elements
        name, flags = f"s{len(self.declarations)}", "flags interval; " if interval else ""
        self.declarations.append(
            f" {keyword} {name} {{ type {kind}; {flags}elements = {elements}; }}"
        )
        return f"@{name}"

    def addresses(self, name, six, size, interval):
        dice, elements = self.dice, []
        for index in range(size):
            if interval:
                kind = dice.choice([dice.prefix, dice.address_range])
                elements.append(kind(name, six, spread=size > 10))
            else:
                address = dice.address(six, spread=index > 10)
                elements.append((exactly(name, address), written(address, six)))
        return disjoint(elements)

    def ports(self, name, spread=False, interval=True):
        if interval and self.dice.chance(0.4):
            span = self.dice.port_range(name, spread)
            return span, f"{span.low}-{span.high}"
        port = self.dice.port(spread)
        return exactly(name, port), str(port)

    def source(self, place):
        return self.address(place, "src")

    def destination(self, place):
        return self.address(place, "dst")

    def address(self, place, name):
        dice, six, key = self.dice, place.six, f"{self.ip(place)} {SIDES[name]}"
        form = dice.weighted({"prefix": 4, "range": 1, "mask": 1, "set": 3})
        if form == "mask":
            span, value, mask = dice.scattered_mask(name, six)
            return Match(f"{key} & {mask} {self.sense() or '== '}{value}", [[span]])
        if form == "set":
            interval = dice.chance(0.6)
            spans, texts = zip(*self.addresses(name, six, self.set_size(), interval), strict=True)
            members = self.set_of(f"ipv{6 if six else 4}_addr", texts, interval)
            return Match(f"{key} {self.sense()}{members}", each(spans))
        span, text = (dice.prefix if form == "prefix" else dice.address_range)(name, six)
        return Match(f"{key} {self.sense()}{text}", [[span]])

    def protocol(self, place):
        dice, protocol = self.dice, place.protocol
        if protocol in (ICMP, ICMPV6):
            key, kind = "icmpv6" if place.six else "icmp", dice.icmp_type(place.six)
            code = dice.choice(["", "", f" {key} code 1"])
            return Match(f"{key} type {self.sense()}{kind}{code}", [[exactly("icmp_type", kind)]])
        if protocol not in (TCP, UDP) or dice.chance(0.15):
            key = dice.choice(["meta l4proto", "ip6 nexthdr" if place.six else "ip protocol"])
            return Match(f"{key} {self.sense()}{protocol}")
        if protocol == TCP and dice.chance(0.3):
            text, flags = dice.choice(list(TCP_FLAGS.items()))
            return Match(text, [[exactly("flags", flags)]])
        name = dice.choice(["sport", "dport", "dport"])
        header = dice.choice([self.transport(place)] * 4 + ["meta l4proto { tcp, udp } th", "th"])
        key, form = f"{header} {name}", dice.randrange(3)
        if form == 0:
            return self.comparison(key, name, [dice.port(), dice.port(spread=True) | 2, 1025])
        if form == 1:
            span, text = self.ports(name)
            return Match(f"{key} {self.sense()}{text}", [[span]])
        interval, size = dice.chance(0.5), self.set_size()
        elements = disjoint(self.ports(name, size > 10, interval) for _ in range(size))
        spans, texts = zip(*elements, strict=True)
        members = self.set_of("inet_service", texts, interval)
        return Match(f"{key} {self.sense()}{members}", each(spans))

    def concatenation(self, place):
        dice, six, name = self.dice, place.six, self.dice.choice(list(SIDES))
        interval, aims, texts = dice.chance(0.5), [], []
        third = dice.choice([None, self.protocol_key(place, interval), "iifname"])
        for span, text in self.addresses(name, six, self.set_size(), interval):
            for ports, port_text in disjoint(self.ports("dport", False, interval) for _ in "ab"):
                aims.append([span, ports])
                texts.append(f"{text} . {port_text}")
                if third == "iifname":
                    texts[-1] += f' . "eth{dice.randrange(3)}"'
                elif third:
                    aims[-1].append(exactly("protocol", dice.choice([TCP, UDP])))
                    texts[-1] += f" . {aims[-1][-1].low}"
        kind = f"ipv{6 if six else 4}_addr . inet_service"
        kind += {None: "", "iifname": " . ifname"}.get(third, " . inet_proto")
        key = f"{self.ip(place)} {SIDES[name]} . th dport" + (f" . {third}" if third else "")
        return Match(f"{key} {self.sense()}{self.set_of(kind, texts, interval)}", aims)

    def verdict_map(self, place, targets):
        dice, interval = self.dice, self.dice.chance(0.5)
        form = dice.choice(["address", "port", "interface", "both"])
        key, kind = f"{self.ip(place)} daddr", f"ipv{6 if place.six else 4}_addr"
        if form == "interface":
            key, kind, interval = "iifname", "ifname", False
            elements = [([exactly("port", n)], f'"eth{n}"') for n in dice.sample(range(3), 2)]
        elif form == "port":
            place.protocol = dice.choice([TCP, UDP])
            key, kind = f"{self.transport(place)} dport", "inet_service"
            ports = disjoint(self.ports("dport", False, interval) for _ in range(5))
            elements = [([span], text) for span, text in ports]
        else:
            addresses = self.addresses("dst", place.six, self.set_size(), interval)
            elements = [([span], text) for span, text in addresses]
            if form == "both":
                place.protocol = dice.choice([TCP, UDP])
                key, kind = f"{key} . {self.protocol_key(place, interval)}", f"{kind} . inet_proto"
                elements = [(spans, f"{text} . {place.protocol}") for spans, text in elements]
        texts = [f"{text} : {self.verdict(targets)}" for _, text in elements]
        members = self.set_of(f"{kind} : verdict", texts, interval, "map")
        return Match(f"{key} vmap {members}", [spans for spans, _ in elements])

    def interface(self, place):
        dice = self.dice
        side = dice.choice(["iif", "oif"]) if place.hook in ("forward", "postrouting") else "iif"
        if dice.chance(0.25):
            return Match(f"{side} {self.sense()}eth{dice.randrange(3)}")
        names = ['"eth0"', '"eth1"', '"eth2"', '"eth*"', '"eth1*"', '"eth"', '"wan*"']
        return Match(f"{side}name {self.sense()}{dice.choice([*names, '{ eth0, eth2, lo }'])}")

    def mark(self, _place):
        dice = self.dice
        mark, mask = dice.choice(MARKS), dice.choice(MASKS)
        tests = [f"{self.sense()}{mark}", f"& {mask} == {mark & mask}", "{ 1, 3, 16 }", "2-255"]
        return Match(f"meta mark {dice.choice(tests)}")

    def header(self, place):
        dice, form = self.dice, self.dice.randrange(5)
        if form < 2:
            return self.comparison("ip6 hoplimit" if place.six else "ip ttl", "ttl", TTLS)
        if form < 4:
            dscp = dice.choice(DSCPS)
            value = dice.choice([dscp, dscp, f"{{ {dscp}, 20 }}"])
            return Match(f"{self.ip(place)} dscp {self.sense()}{value}", [[exactly("dscp", dscp)]])
        tests = ["& 0x1fff != 0", "& 0x3fff != 0", "& 0x3fff == 0", "& 0x4000 != 0"]
        text = "exthdr frag exists" if place.six else f"ip frag-off {dice.choice(tests)}"
        return Match(text, each(exactly("fragment", value) for value in (0, 1, MORE_FRAGMENTS)))

    def length(self, place):
        if place.six and self.dice.chance(0.5):
            length = self.dice.choice(LENGTHS)
            return Match(f"ip6 length > {length - 40}", [[exactly("length", length)]])
        keys = ["meta length"] if place.six else ["meta length", "ip length"]
        return self.comparison(self.dice.choice(keys), "length", LENGTHS)

    def route(self, place):
        tests = ["daddr type local", "daddr type unicast", "daddr type != { local, broadcast }"]
        if place.hook == "prerouting":
            tests += ["saddr . iif oif missing", "saddr . iif oif exists"]
            tests += ["saddr . mark . iif oif missing"]
        return Match(f"fib {self.dice.choice(tests)}")

    def conntrack(self, place):
        # The clock decides when a UDP flow is assured.
        assured = ["ct status assured meta l4proto tcp"] * 3 * (place.protocol == TCP)
        return Match(self.dice.choice(CONNTRACK + assured))

    def verdict(self, targets):
        verdict = self.dice.weighted(
            {"accept": 4, "drop": 3, "return": 1, "continue": 1}
            | ({"jump": 5, "goto": 2} if targets else {})
        )
        return f"{verdict} {self.dice.choice(targets)}" if verdict in ("jump", "goto") else verdict

    def action(self, place, targets):
        dice = self.dice
        words = [dice.weighted({"counter": 8, 'counter name "tally"': 1, "": 1})]
        if dice.chance(0.25):
            mark, mask = dice.choice(MARKS), dice.choice(MASKS)
            values = [mark, mark, f"meta mark | {mask}", f"meta mark & {mask} ^ {mark}"]
            if self.rule_set.stateful and place.hook != "ingress":
                values.append("ct mark")
            words.append(f"meta mark set {dice.choice(values)}")
        if dice.chance(0.7):
            words.append(self.verdict(targets))
        if dice.chance(0.1) and any(words):
            words.append('comment "a remark"')
        return " ".join(filter(None, words))

    def for_linux(self, place):
        """Something that shunt does not do, and whose outcome does not depend on chance."""
        actions = ["log", "log drop", "limit rate 1000000/second burst 100000 packets accept"]
        actions.append(f"{self.ip(place)} dscp set 10")
        if place.hook == "forward":
            actions.append("reject")
        return f"counter {self.dice.choice(actions)}"
