"""Seeded random rule sets. A case is one packet under one of them; `--firewall-cases N` runs more.

A test's name is its seed, so the name and the same `--firewall-cases` repeat a failure.
"""

import contextlib

import pytest

from generator import traffic
from generator.dice import Dice
from generator.rule_set import ROUTING, RuleSet, back_ends
from harness.firewall import counters, differences, dropped, exchange
from harness.shunt import FAST

RULE_SETS = 6
# Of the cases.
SHARES = {"stateless": 0.7, "stateful": 0.3}
OFFLOAD_MODES = 2
NEVER = 3600
PATIENT_REASSEMBLY = f"sysctl -qw net.ipv4.ipfrag_time={NEVER} net.ipv6.ip6frag_time={NEVER}"
PATIENT_CONNTRACK = f"""
for timeout in /proc/sys/net/netfilter/nf_conntrack_*timeout*; do echo {NEVER} > $timeout; done
"""


def packets_per_rule_set(config):
    """A long run would otherwise spend its time loading rules."""
    return 240 if config.getoption("firewall_cases") < 100_000 else 1500


def pytest_generate_tests(metafunc):
    config, kind = metafunc.config, metafunc.function.__name__.removeprefix("test_")
    if kind not in SHARES:
        return
    per_draw = OFFLOAD_MODES * RULE_SETS * packets_per_rule_set(config)
    draws = int(config.getoption("firewall_cases") * SHARES[kind] / per_draw) + 1
    heavy = [pytest.param(draw, marks=pytest.mark.heavy) for draw in range(1, draws)]
    metafunc.parametrize("draw", [0, *heavy])


class Trial:
    """One test's rule sets, and a tally of what became of its packets."""

    def __init__(self, twins, request, draw):
        self.twins, self.seed = twins, request.node.name
        self.count = packets_per_rule_set(request.config)
        self.holders = back_ends(Dice(self.seed), shared=draw % 4 == 3)
        self.sent = self.left = 0

    @contextlib.contextmanager
    def rule_set(self, index, stateful):
        dice = Dice(f"{self.seed} {index}")
        rule_set = RuleSet(dice, f"set{index}", self.holders, stateful, large=index % 3 == 2)
        try:
            self.twins.configure(*rule_set.steps())
            self.counted = self.counters()
            yield dice, rule_set
        except AssertionError:
            print(f"seed {self.seed!r}, rule set {index}:\n{ROUTING}\n{rule_set}")
            raise

    def counters(self):
        return [counters(device.router) for device in self.twins.devices]

    def compare(self, packets):
        """Asserts that the same frames leave and that each rule counts the same."""
        before = self.counted
        try:
            outcome = exchange(self.twins, packets, ordered=False)
        finally:
            self.counted = self.counters()
        expected, got = (now - then for now, then in zip(self.counted, before, strict=True))
        assert not differences(expected, got)
        self.sent += len(packets)
        self.left += len(outcome.left)
        return outcome

    def differs(self, packets):
        try:
            self.compare(packets)
        except AssertionError as error:
            return error
        return None

    def name_culprit(self, packets):
        """Without conntrack a packet fares the same each time, so halving finds one."""
        while len(packets) > 1:
            first, second = packets[: len(packets) // 2], packets[len(packets) // 2 :]
            packets = first if self.differs(first) else second
        error = self.differs(packets) or "but it does not differ when it is sent alone"
        return f"{packets[0]}\n{bytes(packets[0]).hex()}\n{error}"

    def assert_fast(self, forwarded, drops):
        """The fast path took at least these shares of what left, and of what did not."""
        paths, fast_drops = self.twins.shunt.paths(), dropped(self.twins.shunt)
        print(f"{self.sent} sent, {self.left} left, {fast_drops} dropped fast; {dict(paths)}")
        assert paths[FAST] - fast_drops >= forwarded * self.left
        assert fast_drops >= drops * (self.sent - self.left)


@pytest.fixture
def trial(twins, request, draw):
    twins.change(f"set -e{ROUTING}", PATIENT_REASSEMBLY)
    return Trial(twins, request, draw)


def test_stateless(trial):
    for index in range(RULE_SETS):
        with trial.rule_set(index, stateful=False) as (dice, rule_set):
            packets = list(traffic.packets(dice, rule_set, trial.count))
            if error := trial.differs(packets):
                raise AssertionError(f"{trial.name_culprit(packets)}\n\nin all: {error}")
    trial.assert_fast(forwarded=0.4, drops=0.2)


def test_stateful(trial):
    for index in range(RULE_SETS):
        with trial.rule_set(index, stateful=True) as (dice, rule_set):
            trial.twins.configure(PATIENT_CONNTRACK, "conntrack -F")
            flows = traffic.Conversations(dice, rule_set, trial.count // traffic.ROUNDS)
            for turn in range(traffic.ROUNDS):
                packets = flows.round(turn)
                try:
                    outcome = trial.compare(packets)
                except AssertionError:
                    print(f"round {turn} differs:", *packets, sep="\n")
                    raise
                if turn == 0:
                    flows.heard(outcome.left)
                # In odd rule sets the handovers race with the traffic.
                if turn == 2 and index % 2 == 0:
                    trial.twins.shunt.run("sync")
    trial.assert_fast(forwarded=0.15, drops=0.01)


@pytest.mark.parametrize("test", [test_stateless, test_stateful])
def test_on_tc(tc_twins, request, test):
    tc_twins.change(f"set -e{ROUTING}", PATIENT_REASSEMBLY)
    test(Trial(tc_twins, request, draw=0))
