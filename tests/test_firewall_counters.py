"""The rules' counters, with what the fast path adds to them."""

from harness.firewall import (
    assert_same_counters,
    both,
    chain,
    counters,
    differences,
    expect,
    iptables,
    listed_counters,
    table,
)
from harness.frames import packet
from harness.shunt import FAST


def counting_rules():
    rules = ['udp dport 1 counter drop comment "why"', "udp dport 23 log", 'counter name "total"']
    return [
        table("counter total { }", chain("forward", *rules, "counter", name="c", priority=-1)),
        iptables("nft", False, mangle=[":FORWARD ACCEPT [0:0]", "-A FORWARD -p udp --dport 2"]),
        iptables("legacy", False, filter=["-A FORWARD -p udp --dport 3 -j DROP"]),
    ]


COUNTED = [packet(dport=dport, length=100 + dport) for dport in (1, 1, 2, 3, 4, 23)]


def test_counters_add_the_fast_path_to_what_the_tools_list(twins):
    twins.configure(*counting_rules())
    assert expect(twins, COUNTED, FAST, "firewall").slow == 1
    listed = listed_counters(twins.plain.router)
    for device in twins.devices:
        assert not differences(listed, counters(device.router))

    report = twins.shunt.json("counters")
    [rule] = [rule for rule in report["rules"] if rule["comment"] == "why"]
    assert (rule["kernel"]["packets"], rule["fast"]) == (0, {"packets": 2, "bytes": 202})
    assert f"# handle {rule['handle']}\n" in twins.accelerated.router.run(
        "nft --handle list chain inet t c | grep why"
    )
    [named] = report["named"]
    assert (named["kernel"]["packets"], named["fast"]["packets"]) == (1, 3)
    assert report["daemon"]


def test_counters_survive_other_changes(twins):
    # Nothing meets the legacy policy, whose counter iptables clears at each change.
    twins.configure(*counting_rules(), "iptables-legacy -A FORWARD -j ACCEPT")
    for change in [
        "nft insert rule inet t c udp dport 4 counter",
        "iptables-nft -t mangle -I FORWARD -p tcp -j DROP",
        "iptables-legacy -I FORWARD -p tcp -j DROP",
        "ip route add 10.5.0.0/16 via 10.0.1.2",
    ]:
        assert expect(twins, COUNTED, FAST, "firewall").slow == 1
        twins.configure(change)
        assert_same_counters(twins)


def test_a_new_rule_does_not_inherit_the_counts_of_an_old_one(twins):
    for _ in range(2):
        twins.configure("nft flush ruleset", table(chain("forward", "counter")))
        expect(twins, both(), FAST)
        assert_same_counters(twins)
