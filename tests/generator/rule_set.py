"""A whole configuration: tables of every back end, ipsets and translations."""

from generator import iptables, nftables
from generator.dice import CLIENT_PORTS, Match, Place, exactly
from harness.firewall import BACK_ENDS, feed, restore_command
from harness.frames import TCP, UDP

# Around those of iptables' tables, of reassembly, of conntrack and of NAT, and equal to none.
PRIORITIES = [-450, -350, -299, -250, -199, -160, -149, -110, -99, -10, -1, 1, 10, 99, 101, 300]

ROUTING = """
sysctl -qw net.ipv4.conf.all.send_redirects=0
for n in 0 1 2; do sysctl -qw net.ipv4.conf.eth$n.send_redirects=0; done
ip route add 10.3.0.0/16 via 10.0.0.2
ip route add 2001:db8:300::/48 via 2001:db8:0::2
ip route add 10.1.0.0/16 via 10.0.2.3 table 7
ip route add 2001:db8:100::/48 via 2001:db8:2::3 table 7
ip route add local 10.2.1.10 dev lo
ip route add local 2001:db8:200:1::a dev lo
ip -4 rule add fwmark 1/1 table 7
ip -6 rule add fwmark 1/1 table 7
"""

# The clock decides when the router sends some, and postrouting rules would count them. The fixture
# would not know the others for the router's own, and so compare their random IDs.
UNSTEADY_OUTPUT = """
  ip saddr 10.2.1.10 drop
  icmp type timestamp-reply drop
  icmp type destination-unreachable icmp code net-unreachable drop
  icmpv6 type 130-143 drop
"""


def back_ends(dice, shared):
    """Which back ends hold each of iptables' tables. Two that are `shared` tie in priority."""
    chosen = {table: [dice.choice(BACK_ENDS)] for table in [*iptables.CHAINS, "nat"]}
    return chosen | ({"filter": BACK_ENDS} if shared else {})


class RuleSet:
    def __init__(self, dice, name, holders, stateful, large):
        self.dice, self.name, self.holders, self.stateful = dice, name, holders, stateful
        self.large_sets = 3 if large else 0
        # For each rule its place, and the aims of its matches.
        self.targets = []
        self.ipsets = []
        tables = [self.output_table(), *self.nft_tables(large)]
        self.restores = {(back_end, six): [] for back_end in BACK_ENDS for six in (False, True)}
        self.add_iptables(large)
        if stateful:
            tables.append(self.conntrack_table())
            self.add_translations(tables)
        self.scripts = [("nft -f -", "\n".join(["flush ruleset", *map(str, tables)]))]
        if self.ipsets:
            self.scripts.append(("ipset restore", "\n".join(self.ipsets)))
        for (back_end, six), texts in self.restores.items():
            if texts:
                self.scripts.append((restore_command(back_end, six), "\n".join(map(str, texts))))

    def __str__(self):
        return "\n".join(f"{command} <<'END'\n{text}\nEND" for command, text in self.scripts)

    def steps(self):
        return [feed(command, text) for command, text in self.scripts]

    def aim_at(self, place, matches):
        self.targets.append((place, [match.aims for match in matches if match.aims]))

    def take_large_set(self):
        taken = self.large_sets > 0 and self.dice.chance(0.3)
        self.large_sets -= taken
        return taken

    def output_table(self):
        # NAT can give the router's own ICMP another source, which would hide its random ID.
        rules = "\n  drop\n" if self.stateful else UNSTEADY_OUTPUT
        return f"table inet own {{\n chain c {{ type filter hook output priority 0;{rules} }}\n}}"

    def length(self, long):
        return self.dice.randint(150, 600) if long else self.dice.randint(1, 9)

    def nft_tables(self, large):
        dice, priorities = self.dice, self.dice.sample(PRIORITIES, 6)
        for index in range(dice.randint(large, 3)):
            family = dice.weighted({"inet": 5, "ip": 2, "ip6": 2, "netdev": 1})
            table = nftables.Table(dice, f"t{index}", family, self)
            for chain in range(dice.randint(1, 2)):
                table.add_base_chain(priorities.pop(), self.length(large and index == chain == 0))
            yield table

    def add_iptables(self, large):
        dice = self.dice
        for name in iptables.CHAINS:
            for back_end in self.holders[name]:
                for six in (False, True):
                    table = iptables.Table(dice, name, six, self)
                    if dice.chance(0.6 if name == "filter" else 0.3):
                        table.fill(self.length(large and dice.chance(0.4)))
                    # A legacy table cannot be removed, so an empty one replaces the last.
                    if table.rules or back_end == "legacy":
                        self.restores[back_end, six].append(table)

    def conntrack_table(self):
        """Only a flow's addresses and ports decide whether it is tracked."""
        dice, port = self.dice, self.dice.port()
        sides = dice.choice([[], ["dport"], ["sport"], ["sport", "dport"]])
        untracked = "".join(f"  th {side} {port} notrack\n" for side in sides)
        marked = "".join(
            f"  ct state new th dport {dice.port()} ct mark set {mark}\n" for mark in (1, 2, 3)
        )
        # An entry made by a server could clash with its client's, and Linux would draw a port.
        marked += f"  ct state new th dport {CLIENT_PORTS[0]}-{CLIENT_PORTS[-1]} drop\n"
        return (
            "table inet tracking {\n"
            f" chain raw {{ type filter hook prerouting priority -310;\n{untracked} }}\n"
            f" chain marks {{ type filter hook prerouting priority -190;\n{marked} }}\n}}"
        )

    def add_translations(self, tables):
        """No rule changes the source port. Each flow has its own, so Linux draws none by lot."""
        dice = self.dice
        for six in (False, True):
            ip = "ip6" if six else "ip"
            public = "2001:db8:200:77::7" if six else "10.2.77.7"
            inner = "2001:db8:100:1::9" if six else "10.1.1.9"
            socket = f"[{inner}]:8080" if six else f"{inner}:8080"
            span, prefix = dice.prefix("src", six)
            protocol, port = dice.choice([TCP, UDP]), dice.port()
            other_port, masqueraded = dice.port(), f"eth{dice.randrange(3)}"
            for _ in range(5):
                self.aim_at(Place("", six), [Match("", [[span]])])
                self.aim_at(Place("", six, protocol), [Match("", [[exactly("dport", port)]])])
            [back_end], lines = self.holders["nat"], []
            if dice.chance(0.5):
                lines = [
                    f"-A PREROUTING -p {protocol} --dport {port} -j DNAT --to {socket}",
                    f"-A PREROUTING -p udp --dport {other_port} -j DNAT --to {inner}",
                    f"-A POSTROUTING -s {prefix} -j SNAT --to {public}",
                    f"-A POSTROUTING -o {masqueraded} -j MASQUERADE",
                ]
            else:
                tables.append(
                    f"table {ip} translation {{\n"
                    " chain before { type nat hook prerouting priority -105;\n"
                    f"  meta l4proto {protocol} th dport {port} counter dnat to {socket}\n"
                    f"  udp dport {other_port} counter dnat to {inner}\n }}\n"
                    " chain after { type nat hook postrouting priority 105;\n"
                    f"  {ip} saddr {prefix} counter snat to {public}\n"
                    f"  oifname {masqueraded} counter masquerade\n }}\n}}"
                )
            if lines or back_end == "legacy":
                self.restores[back_end, six].append("\n".join(["*nat", *lines, "COMMIT"]))
