"""The middlebox against tests/reference, on seeded random rules and frames."""

import contextlib
import functools
from collections import Counter

import pytest
from scapy.layers.inet import ICMP, TCP
from scapy.layers.inet6 import ICMPv6EchoRequest

from generator.dice import Dice
from harness.packets import mac, v4, v6
from harness.shunt import FAST
from harness.switch import STRANGER, B
from harness.twins import Twins
from reference import Unsettled
from reference.bench import Rules, addressed, running_bench
from reference.interpreter import Interpreter
from reference.layout import Layout
from reference.random_packets import traffic
from reference.random_rules import (
    RANGED,
    broad_rule,
    mixed,
    on_options,
    on_ranges_of,
    rule_set,
    sample_of,
)

HOOKS = ["xdp", "tc"]
# Of the frames: in the unluckiest test, and over several seeds.
LEAST_SHARES = {"settled": 0.8, "matched": 0.2, "dropped": 0.01, "rewritten": 0.03}
USUAL_SHARES = {"settled": 0.95, "matched": 0.5, "dropped": 0.1, "rewritten": 0.25}


@pytest.fixture(params=HOOKS, scope="module")
def bench(request):
    with running_bench(request.param) as bench:
        yield bench


@pytest.fixture(params=HOOKS, scope="module")
def routers(request):
    with contextlib.closing(Twins(request.param)) as twins:
        twins.shunt.start(f"--hook {request.param} --offload off")
        twins.shunt.run("rule enable eth0")
        yield twins


def bridged(dice, count, **weights):
    """Most are for the station behind eth1, and the bridge floods the others."""
    stations = dice.choices([B, STRANGER], [6, 1], k=count)
    return list(map(addressed, traffic(dice, count, **weights), stations))


def bridge_port(frame):
    return "eth1" if frame == addressed(frame, B) else None


def routed_port(frame):
    packet = Layout(frame)
    if not packet.network:
        return None
    return f"eth{packet.network[17 if packet.network[0] >> 4 == 4 else 28]}"


class Prediction:
    """The frames whose fate the manual settles, each with its outcome, and what is counted."""

    def __init__(self, rules, frames, port_for=bridge_port):
        self.rules, self.cases, self.counted = list(rules), [], Counter()
        self.doubtful, self.tally = Counter(), Counter(frames=len(frames))
        interpreter = Interpreter(rules)
        for frame in frames:
            with contextlib.suppress(Unsettled):
                fate = interpreter.fate(frame, port_for(frame))
                self.cases.append((frame, fate.frame))
                self.counted.update(fate.hits)
                self.counted.update(+fate.counters)
                self.doubtful.update(fate.doubtful)
                self.tally.update(
                    settled=1,
                    matched=bool(fate.hits),
                    dropped=bool(fate.hits) and not fate.frame,
                    rewritten=fate.frame not in (None, frame),
                )

    def show(self):
        print(*(f"{n}: {rule}" for n, rule in enumerate(self.rules)), sep="\n", end="\n\n")

    def check(self, bench):
        self.show()
        self.assert_counted(bench.check(self.cases))

    def assert_counted(self, counted):
        assert not self.counted - counted, "too few were counted"
        assert not counted - self.counted - self.doubtful, "too many were counted"


def assert_telling(*predictions, least=LEAST_SHARES):
    tally = sum((prediction.tally for prediction in predictions), Counter())
    shares = {what: tally[what] / tally["frames"] for what in least}
    assert all(shares[what] >= least[what] for what in least), shares


def predict(dice, size, count, style=mixed, **weights):
    frames = bridged(dice, count, **weights)
    return Prediction(rule_set(dice, size, frames, style), frames)


# Cached, since the reference takes longer than the middlebox, and serves both hooks.
@functools.cache
def rule_sets(seed):
    dice = Dice(f"loaded {seed}")
    small = [predict(dice, size, 120) for size in (dice.randint(1, 5), dice.randint(6, 50))]
    style, weights = [
        (mixed, {}),
        (on_ranges_of(RANGED[seed // 3 % len(RANGED)]), {}),
        (on_options, {"tcp_weight": 30}),
    ][seed % 3]
    sizes = dice.randint(6, 20), dice.randint(100, 300)
    return small + [predict(dice, size, 150, style, **weights) for size in sizes]


def test_loaded_rules(bench, seed):
    for prediction in rule_sets(seed):
        bench.rules.load(prediction.rules)
        prediction.check(bench)
    assert_telling(*rule_sets(seed))


def test_the_rules_meet_the_frames():
    assert_telling(*rule_sets(0), *rule_sets(1), *rule_sets(2), least=USUAL_SHARES)


@pytest.mark.guest
def test_saved_rules_mean_the_same(bench):
    dice = Dice("saved")
    frames = bridged(dice, 200)
    rules = rule_set(dice, 40, frames) + rule_set(dice, 15, frames, on_options)
    bench.rules.load(rules)
    saved = bench.shunt.run("rule save")
    bench.shunt.run("rule flush")
    bench.rules.load_text(saved)
    prediction = Prediction(rules, frames)
    prediction.check(bench)
    assert_telling(prediction)


@functools.cache
def changes(seed):
    """The rules to start from; and commands, each with what holds after it."""
    dice = Dice(f"one by one {seed}")
    frames = bridged(dice, 60)
    start = rule_set(dice, 15, frames)
    rules, steps = list(start), []
    commands = ["add drop", *dice.sample(["add", "add", "del", "del"], 4)]
    for verb, *targets in map(str.split, commands):
        if verb == "del":
            argument = dice.randint(1, len(rules))
            del rules[argument - 1]
        else:
            argument = broad_rule(dice, sample_of(frames), targets)
            rules.append(argument)
        steps.append((f"rule {verb} {argument}", Prediction(rules, bridged(dice, 50))))
    return start, steps


def test_rules_added_and_deleted_one_by_one(bench, seed):
    start, steps = changes(seed)
    bench.rules.load(start)
    for command, prediction in steps:
        bench.shunt.run(command)
        prediction.check(bench)
    assert_telling(*(prediction for _, prediction in steps))


def route(routers, cases):
    """The router with shunt gets each frame, and the plain one what the reference made of it."""

    def send(device):
        for frame, rewritten in cases:
            if sent := frame if device is routers.accelerated else rewritten:
                device.send(sent, 0)

    return routers.observe(send, sent=[frame for frame, _ in cases])


def test_linux_routes_the_rewritten_frame(routers, seed):
    dice, commands = Dice(f"routed {seed}"), Rules(routers.shunt)
    frames = [addressed(frame, mac(0)) for frame in traffic(dice, 150)]
    prediction = Prediction(rule_set(dice, 20, frames), frames, routed_port)
    prediction.show()
    commands.load(prediction.rules)
    before = commands.tally()
    assert route(routers, prediction.cases).left
    prediction.assert_counted(commands.tally() - before)
    assert_telling(prediction)


@pytest.mark.parametrize(
    "routers", [pytest.param("xdp", marks=pytest.mark.guest), "tc"], indirect=True
)
def test_rewritten_packets_take_the_fast_path(routers):
    rules = [
        "udp-dport 2000 mod ip-daddr 10.2.0.9 mod udp-dport 53",
        "udp-dport 2000 mod ip6-daddr 2001:db8:200::9 mod udp-payload x00ff00",
        "out eth1 mod ip-dscp 46 mod ip-ttl 9",
        "out eth1 mod ip6-flow-label 7 mod ip6-saddr 2001:db8::3",
        "tcp-opt-mss > 1400 mod tcp-opt-mss 1400 add tcp-opt-wscale 7",
        "net-proto ip6 tcp-syn strip tcp-opt-timestamp",
    ]
    syn = TCP(options=[("MSS", 1460), ("Timestamp", (1, 2))]) / b"data"
    frames = [v4(), v6(), v4(syn), v6(syn), v4(ICMP()), v6(ICMPv6EchoRequest())]
    Rules(routers.shunt).load(rules)
    cases = Prediction(rules, list(map(bytes, frames)), routed_port).cases
    assert all(rewritten not in (None, frame) for frame, rewritten in cases)
    outcome, paths = routers.paths_of(lambda: route(routers, cases))
    assert paths == {FAST: len(frames)}
    assert outcome.ports() == [1, 1, 1, 1, 2, 2]
