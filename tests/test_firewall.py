"""Each match and action of each back end, and what is left to Linux."""

from dataclasses import replace

import pytest

from harness.firewall import (
    BACK_ENDS,
    assert_same_counters,
    both,
    both_families,
    chain,
    dropped,
    exchange,
    feed,
    iptables,
    table,
    user_chain,
)
from harness.frames import MORE_FRAGMENTS, TCP, packet
from harness.matches import Family
from harness.shunt import FAST, KERNEL
from harness.verdicts import DROPPED, check

TOOLS = ["nftables", *BACK_ENDS]
FAMILIES = pytest.mark.parametrize("six", [False, True], ids=["ipv4", "ipv6"])
# The router sends these by the clock, and postrouting chains would count them.
NO_MLD_REPORTS = table(chain("output", "icmpv6 type mld2-listener-report drop"), name="own")


def dropping_rules(tool, six):
    """For each row, a rule that drops what meets the match at a destination of its own."""
    family = Family(six)
    usual = replace(packet(six), src=family.base + 1)
    for index, (name, row) in enumerate(family.rows().items()):
        if (match := row.nft if tool == "nftables" else row.iptables) is None:
            continue
        dst = f"2001:db8:100::{index + 1}:1" if six else f"10.1.1.{index}"
        rule = (
            f"{family.ip} daddr {dst} {match} counter drop"
            if tool == "nftables"
            else f"-A FORWARD -d {dst} {match} -j DROP"
        )
        aimed = replace(usual, dst=packet(six, dst=dst).dst)
        cases = {
            f"{name}, met": ([replace(aimed, **fields) for fields in row.hits], FAST, DROPPED),
            f"{name}, missed": ([replace(aimed, **fields) for fields in row.misses], FAST, 1),
        }
        yield rule, cases


def loading(tool, six, rules):
    if tool != "nftables":
        return [iptables(tool, six, filter=rules)]
    family = Family(six)
    return [
        "nft flush ruleset",
        table(family.nft_sets(), chain("forward", *rules), family=family.ip),
    ]


@FAMILIES
@pytest.mark.parametrize("tool", TOOLS)
def test_matches(twins, tool, six):
    rules, of_rows = zip(*dropping_rules(tool, six), strict=True)
    cases = {name: case for row in of_rows for name, case in row.items()}
    twins.configure(feed("ipset restore", Family(six).ipsets()), *loading(tool, six, rules))
    check(twins, cases)
    assert dropped(twins.shunt) == sum(len(c[0]) for c in cases.values() if c[2] is DROPPED)
    assert_same_counters(twins)


@FAMILIES
@pytest.mark.parametrize("tool", ["nftables", "legacy"])
@pytest.mark.heavy
def test_each_match_as_the_only_rule(twins, tool, six):
    """The key then has only the bits that this match reads."""
    twins.change(feed("ipset restore", Family(six).ipsets()))
    for rule, cases in dropping_rules(tool, six):
        twins.configure(*loading(tool, six, [rule]))
        check(twins, cases)


# For each destination port: what it shows, and the port that it leaves by.
ACTIONS = {
    1: ("accept", 1),
    2: ("drop", DROPPED),
    3: ("policy", DROPPED),
    4: ("jump, and a verdict there", DROPPED),
    5: ("jump, return, and on with the next rule", 1),
    6: ("jump, and off the end", 1),
    7: ("goto, and off the end to the policy", DROPPED),
    8: ("jump, goto, and back to the first", 1),
    9: ("return from a base chain", DROPPED),
    10: ("mark, read in a later hook", 1),
    11: ("mark changed under a mask", 1),
    12: ("mark that chooses the route", 2),
    13: ("mark set too late to choose the route", 1),
    14: ("accepted, and dropped in a later hook", DROPPED),
    15: ("dropped before routing", DROPPED),
}
NFT_ACTIONS = [
    user_chain("nothing", "counter"),
    user_chain(
        "inner",
        "udp dport 4 counter drop",
        "udp dport 5 counter return",
        "udp dport 8 goto nothing",
        "udp dport { 5, 8 } drop",
    ),
    chain(
        "prerouting",
        "udp dport 15 counter drop",
        "udp dport 10-11 meta mark set 0x130",
        "udp dport 11 meta mark set meta mark & 0xffffff0f ^ 0x104",
        "udp dport 12 meta mark set 7",
    ),
    chain(
        "forward",
        "udp dport 13 meta mark set 7",
        "udp dport { 1, 14 } counter accept",
        "udp dport vmap { 2 : drop, 4-6 : jump inner, 7 : goto inner, 9 : return }",
        "udp dport 8 counter jump inner",
        "udp dport { 2, 4-9 } counter accept",
        "udp dport 10 meta mark 0x130 counter accept",
        "udp dport 11 meta mark 4 counter accept",
        "meta mark 7 counter accept",
        policy="drop",
    ),
    chain("postrouting", "udp dport 14 counter drop"),
]
IPTABLES_ACTIONS = {
    "raw": ["-A PREROUTING -p udp --dport 15 -j DROP"],
    "mangle": [
        "-A PREROUTING -p udp --dport 10:11 -j MARK --set-mark 0x130",
        "-A PREROUTING -p udp --dport 11 -j MARK --set-xmark 0x104/0xf0",
        "-A PREROUTING -p udp --dport 12 -j MARK --set-mark 7",
        "-A FORWARD -p udp --dport 13 -j MARK --set-mark 7",
        "-A POSTROUTING -p udp --dport 14 -j DROP",
    ],
    "filter": [
        ":FORWARD DROP [0:0]",
        ":inner - [0:0]",
        ":nothing - [0:0]",
        "-A nothing",
        "-A inner -p udp --dport 4 -j DROP",
        "-A inner -p udp --dport 5 -j RETURN",
        "-A inner -p udp --dport 8 -g nothing",
        "-A inner -p udp -m multiport --dports 5,8 -j DROP",
        "-A FORWARD -p udp -m multiport --dports 1,14 -j ACCEPT",
        "-A FORWARD -p udp --dport 2 -j DROP",
        "-A FORWARD -p udp -m multiport --dports 4:6,8 -j inner",
        "-A FORWARD -p udp --dport 7 -g inner",
        "-A FORWARD -p udp --dport 9 -j RETURN",
        "-A FORWARD -p udp -m multiport --dports 2,4:9 -j ACCEPT",
        "-A FORWARD -p udp --dport 10 -m mark --mark 0x130 -j ACCEPT",
        "-A FORWARD -p udp --dport 11 -m mark --mark 4 -j ACCEPT",
        "-A FORWARD -m mark --mark 7 -j ACCEPT",
    ],
}
ROUTE_BY_MARK = """set -e
ip -4 rule add fwmark 7 table 7
ip -6 rule add fwmark 7 table 7
ip route add 10.1.0.0/16 via 10.0.2.2 table 7
ip route add 2001:db8:100::/48 via 2001:db8:2::2 table 7
"""


@pytest.mark.parametrize("tool", TOOLS)
def test_actions(twins, tool):
    steps = [table(*NFT_ACTIONS)] if tool == "nftables" else both_families(tool, **IPTABLES_ACTIONS)
    twins.configure(NO_MLD_REPORTS, ROUTE_BY_MARK, *steps)
    # Before 6.10, bpf_fib_lookup takes no mark.
    paths = dict.fromkeys((10, 11, 12), "policy-rule") if KERNEL < (6, 10) else {}
    cases = {name: (both(dport=n), paths.get(n, FAST), port) for n, (name, port) in ACTIONS.items()}
    check(twins, cases)
    assert_same_counters(twins)


def test_hooks_and_priorities_across_back_ends(twins):
    """Each chain passes the mark on only if it finds that of the chain before."""

    def relay(hook, priority, n):
        rule = f"udp dport 1 meta mark {n} counter meta mark set {n + 1}"
        return chain(hook, rule, name=f"c{n}", priority=priority)

    def iptables_relay(hook, n):
        return [f"-A {hook} -p udp --dport 1 -m mark --mark {n} -j MARK --set-mark {n + 1}"]

    twins.configure(
        NO_MLD_REPORTS,
        table(chain("postrouting", "udp dport 1-3 meta mark != 8 drop"), relay("forward", 1, 7)),
        table(relay("forward", -1, 5), relay("prerouting", -299, 3), name="u"),
        table(relay("ingress device eth0", 5, 1), name="v"),
        table(relay("ingress device eth0", -5, 0), family="netdev"),
        table("flags dormant", chain("forward", policy="drop"), name="asleep"),
        *both_families("legacy", raw=iptables_relay("PREROUTING", 2)),
        *both_families("nft", mangle=iptables_relay("FORWARD", 4)),
        *both_families("legacy", filter=iptables_relay("FORWARD", 6)),
    )
    cases = {
        "through every chain": (both(dport=1), FAST, 1),
        "unmarked": (both(dport=2), FAST, DROPPED),
        "past the ingress chains": (both(dport=1, port=2), FAST, DROPPED),
    }
    check(twins, cases)
    assert_same_counters(twins)
    twins.configure("nft add table inet asleep")
    check(twins, {"woken": (both(dport=1), FAST, DROPPED)})


@pytest.mark.parametrize("tool", TOOLS)
def test_reverse_path(twins, tool):
    if tool == "nftables":
        twins.configure(table(chain("prerouting", "fib saddr . iif oif missing counter drop")))
    else:
        twins.configure(*both_families(tool, raw=["-A PREROUTING -m rpfilter --invert -j DROP"]))
    elsewhere = [packet(src="10.2.0.9"), packet(True, src="2001:db8:200::9")]
    unknown = [packet(src="10.7.0.9"), packet(True, src="2001:db8:700::9")]
    cases = {
        "from its own port": (both() + [replace(p, port=2) for p in elsewhere], FAST, 1),
        "from another port": (elsewhere, "firewall", DROPPED),
        "from nowhere": (unknown, "firewall", DROPPED),
    }
    check(twins, cases)
    twins.configure(
        "ip route add 10.7.0.0/16 via 10.0.0.2 && ip route add 2001:db8:700::/48 dev eth0"
    )
    check(twins, {"once there is a route": (unknown, FAST, 1)})
    assert_same_counters(twins)


# What only Linux can do, in nft's words and in iptables', and the port that something leaves by.
FOR_LINUX = {
    "log": ("log", "-j LOG", 1),
    "limit": ("limit rate 1000/second drop", "-m limit --limit 1000/second -j DROP", DROPPED),
    "reject": ("reject", "-j REJECT", 0),
    "string": (None, "-m string --algo bm --string secret -j DROP", DROPPED),
    "queue": (None, "-j NFQUEUE --queue-num 1", DROPPED),
    "quota": ("quota 1 mbytes drop", "-m quota --quota 1000000 -j DROP", DROPPED),
    "dynamic set": ("add @seen { udp sport }", "-m recent --set", 1),
    "set with timeouts": ("udp sport @fleeting drop", None, DROPPED),
    "mangling": ("udp sport set 7", None, 1),
}
NFT_SETS_FOR_LINUX = """
set seen { type inet_service; flags dynamic; size 16; }
set fleeting { type inet_service; flags timeout; elements = { 1000 timeout 1h }; }
"""


@pytest.mark.parametrize("tool", TOOLS)
def test_only_packets_that_reach_an_unsupported_rule_go_to_linux(twins, tool):
    """The counters before and after it show that nothing is counted twice."""
    rules, cases = [], {}
    for dport, (name, (*texts, port)) in enumerate(FOR_LINUX.items(), start=23):
        if text := texts[tool != "nftables"]:
            match = "udp dport" if tool == "nftables" else "-A FORWARD -p udp --dport"
            rules.append(f"{match} {dport} {text}")
            cases[name] = both(dport=dport, payload=b"a secret"), "firewall", port
    if tool == "nftables":
        forward = chain("forward", "counter", "udp sport 5 counter accept", *rules, "counter")
        twins.configure(table(NFT_SETS_FOR_LINUX, chain("prerouting", "counter"), forward))
    else:
        rules = ["-A FORWARD", "-A FORWARD -p udp --sport 5 -j ACCEPT", *rules, "-A FORWARD"]
        twins.configure(*both_families(tool, raw=["-A PREROUTING"], filter=rules))
    cases["other ports"] = both(dport=22) + both(dport=23 + len(FOR_LINUX)), FAST, 1
    cases["other protocol"] = both(dport=23, protocol=TCP), FAST, 1
    cases["accepted before it"] = both(sport=5, dport=23), FAST, 1
    check(twins, cases)
    assert_same_counters(twins)


@pytest.mark.parametrize("tool", TOOLS)
def test_packets_whose_ports_are_hard_to_find(twins, tool):
    """The back ends disagree about these, so the only expectation is Linux's own verdict."""
    if tool == "nftables":
        rules = ["tcp dport 2000 counter drop", "udp dport != 7 counter", "th sport 1000 counter"]
        twins.configure(table(chain("forward", *rules)))
    else:
        rules = [
            "-p tcp --dport 2000 -j DROP",
            "-p udp ! --dport 7",
            "-p udp -m multiport --ports 1000",
        ]
        twins.configure(*both_families(tool, filter=[f"-A FORWARD {rule}" for rule in rules]))
    oddities = [{"cut": cut} for cut in (0, 2, 3, 4, 7, 8, 19)]
    oddities += [{"cut": 2, "padding": 30}, {"extension": 0}, {"extension": 60}]
    oddities += [{"fragment": fragment} for fragment in (MORE_FRAGMENTS, 1, 2)]
    for fields in oddities:
        twins.paths_of(lambda f=fields: exchange(twins, both(**f) + both(protocol=TCP, **f)))
    assert_same_counters(twins)
    check(twins, {"plain": (both(protocol=TCP), FAST, DROPPED)})
