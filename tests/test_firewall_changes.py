"""Changes that the daemon follows by their announcements, and limits of the classifier."""

import random
import re

import pytest

from harness.firewall import assert_same_counters, chain, counters, exchange, expect, nft, table
from harness.frames import packet
from harness.shunt import FAST, wait_until

PORTS = range(1, 5)


def random_edits(rng, handles):
    """Some commands for one transaction, on a chain whose rules have `handles`."""
    edits, handles = [], list(handles)
    for _ in range(rng.randint(1, 4)):
        rule = f"udp dport {rng.choice(PORTS)} counter {rng.choice(['accept', 'drop', ''])}"
        kinds = ["add", "add", "insert", "flush"] + ["after", "before", "delete", "replace"] * 2
        kind = rng.choice(kinds if handles else kinds[:3])
        handle = rng.choice([*handles[:1], *handles[-1:], *handles] or [0])
        edits.append(
            {
                "add": f"add rule inet t c {rule}",
                "insert": f"insert rule inet t c {rule}",
                "flush": "flush chain inet t c",
                "after": f"add rule inet t c position {handle} {rule}",
                "before": f"insert rule inet t c position {handle} {rule}",
                "delete": f"delete rule inet t c handle {handle}",
                "replace": f"replace rule inet t c handle {handle} {rule}",
            }[kind]
        )
        if kind == "flush":
            handles = []
        elif kind in ("delete", "replace"):
            handles.remove(handle)
    return "\n".join(edits)


@pytest.mark.heavy
def test_rules_keep_their_order_through_any_edits(twins):
    rng = random.Random(1)
    twins.configure(table(chain("forward", "counter", name="c")))
    for _ in range(60):
        for _ in range(rng.randint(1, 2)):
            listing = twins.plain.router.run("nft --handle list chain inet t c")
            edits = random_edits(rng, re.findall(r"counter.* # handle (\d+)", listing))
            twins.change(nft(edits))
        twins.shunt.run("sync")
        expect(twins, [packet(dport=port) for port in PORTS], FAST)
        expected, got = (counters(device.router) for device in twins.devices)
        assert got == expected, edits


@pytest.mark.heavy
def test_a_change_that_leaves_a_summary_alone_is_found_without_sync(twins):
    twins.configure(
        "ipset create s hash:ip && ipset add s 10.0.0.7",
        "iptables-legacy -A FORWARD -m set --match-set s src -j DROP",
        "iptables-legacy -A FORWARD -p udp --dport 7 -j DROP",
    )
    for change, blocked in [
        ("printf 'del s 10.0.0.7\\nadd s 10.0.0.8\\n' | ipset restore", packet(src="10.0.0.8")),
        ("iptables-legacy -R FORWARD 2 -p udp --dport 8 -j DROP", packet(dport=8)),
    ]:
        assert expect(twins, [blocked], FAST).ports() == [1]
        twins.change(change)
        question = f"explain iif eth0 hex {bytes(blocked).hex()}"
        wait_until(lambda question=question: twins.shunt.json(question)["dropped"], change)
        assert expect(twins, [blocked], FAST).left == []


def test_a_packet_that_meets_too_many_counters_is_counted_once_by_linux(twins):
    twins.configure(table(chain("forward", *["counter"] * 40, "udp dport 7 counter")))
    expect(twins, [packet()], FAST)
    expect(twins, [packet(dport=7)], "rule-limit")
    assert_same_counters(twins)


def test_explain_ranks_the_rules_that_send_packets_to_linux(twins):
    twins.configure(table(chain("forward", "udp dport 1 log", 'udp dport 2 log comment "busy"')))
    exchange(twins, [packet(dport=1), *[packet(dport=2)] * 3, packet(dport=3)])
    rules = twins.shunt.json("explain")["slow_rules"]
    assert [(rule["position"], rule["packets"]) for rule in rules] == [(2, 3), (1, 1)]
    assert re.search(r'\n  3  rule 2 \(handle 3\) "busy" of chain', twins.shunt.run("explain"))
