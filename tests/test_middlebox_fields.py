"""Each field, condition and target of stateless rules, with the expected bytes built by scapy."""

import itertools
from collections import Counter

import pytest
from scapy.layers.l2 import Ether

from harness.packets import mac, v4, v6
from harness.switch import STRANGER, B
from reference import fields
from reference.bench import addressed, running_bench
from reference.interpreter import Interpreter
from rows.conditions import CONDITIONS
from rows.fields import FIELDS
from rows.fragments import FRAGMENTS, fragments
from rows.malformed import MALFORMED_OPTIONS
from rows.parts import icmp, syn, udp
from rows.targets import TARGETS


@pytest.fixture(params=["xdp", "tc"], scope="module")
def bench(request):
    with running_bench(request.param) as bench:
        yield bench


ROWS = {**FIELDS, **CONDITIONS, **TARGETS, **MALFORMED_OPTIONS, **FRAGMENTS}
OUT_RULES = [
    "out eth1 mod ip-id 11",
    "out eth2 mod ip-id 12",
    "out eth2 mod ip6-flow-label 12",
    "! out mod ip-dscp 1",
    "out != eth1 mod ip-ecn 1",
    "! out eth1 mod ip-df 1",
]


RULES = {**{name: row.rules for name, row in ROWS.items()}, "out": OUT_RULES}


@pytest.fixture(scope="module")
def listings():
    """What `list` prints for each row's rules, and what it prints once that has been loaded."""
    with running_bench("xdp") as bench:
        bench.rules.load(itertools.chain(*RULES.values()))
        first = bench.rules.listed()
        bench.shunt.run("rule flush")
        bench.rules.load_text("\n".join(first))
        pairs = zip(first, bench.rules.listed(), strict=True)
    return {name: [next(pairs) for _ in rules] for name, rules in RULES.items()}


@pytest.mark.parametrize("name", RULES)
def test_what_is_listed_parses_back(listings, name):
    for first, second in listings[name]:
        assert first == second


# Loading rules takes most of the time, and on TC the random tests cover these.
ON_ONE_HOOK = [*CONDITIONS, *MALFORMED_OPTIONS, *(name for name in FIELDS if "in IPv6" in name)]


@pytest.mark.parametrize("name", [name for name in ROWS if name not in ON_ONE_HOOK])
def test_packets(bench, name):
    ROWS[name].check(bench)


@pytest.mark.parametrize("bench", ["xdp"], indirect=True)
@pytest.mark.parametrize("name", ON_ONE_HOOK)
def test_packets_on_one_hook(bench, name):
    ROWS[name].check(bench)


def test_every_field_has_a_row():
    assert fields.NAMES - set(FIELDS) == {"out"}


def test_the_reference_agrees_with_the_rows():
    for name, row in ROWS.items():
        interpreter, counted = Interpreter(row.rules), Counter()
        for frame, expected in row.cases():
            fate = interpreter.fate(frame, "eth1")
            assert fate.frame == expected, name
            counted += Counter(fate.hits) + fate.counters
        row.assert_counted(counted)


def test_out_bridged(bench):
    bench.rules.load(OUT_RULES)
    known = addressed(v4(), B), addressed(v4(id=11), B)
    flooded = addressed(v4(), STRANGER), addressed(v4(tos=4, flags="DF"), STRANGER)
    assert bench.check([known, flooded]) == {0: 1, 3: 1, 5: 1}


def routed(frame):
    return bytes(Ether(src=mac(2), dst=mac(2, 2)) / frame.payload)


def test_out_routed(bench):
    bench.rules.load(OUT_RULES)
    four, six = {"dst": "10.2.0.9"}, {"dst": "2001:db8:200::9"}
    cases = [
        (bytes(v4(**four)), routed(v4(id=12, tos=1, flags="DF", ttl=63, **four))),
        (bytes(v6(**six)), routed(v6(fl=12, hlim=63, **six))),
        (bytes(v4(icmp(type=0), dst="10.0.0.1")), None),
    ]
    assert bench.check(cases) == {1: 1, 2: 1, 3: 1, 4: 1, 5: 2}


def test_out_is_picked_before_rewriting(bench):
    bench.rules.load(["all mod ip-daddr 10.2.0.9", "out eth2 drop", "! out mod ip-id 12"])
    case = bytes(v4(dst="10.0.0.1")), routed(v4(dst="10.2.0.9", id=12, ttl=63))
    assert bench.check([case]) == {0: 1, 2: 1}


def survivors(bench, frames):
    """What leaves of UDP `frames`. A TCP segment follows each few, to tell when they are done."""
    marker, left = addressed(syn()), []
    for start in range(0, len(frames), 100):
        for frame in (*frames[start : start + 100], marker):
            bench.send(frame)
        while marker not in left:
            more = bench.receive(wait=True)
            assert more, "the marker was lost"
            left += more
        left.remove(marker)
    return left


@pytest.mark.parametrize("percent", [0.5, 75])
def test_drop_a_percentage(bench, percent):
    count, share = 10_000, percent / 100
    bench.rules.load([f"ip-proto udp drop {percent}"])
    assert bench.rules.listed()[0].endswith(f"drop {percent}")
    lost = count - len(survivors(bench, [addressed(v4())] * count))
    six_sigma = 6 * (count * share * (1 - share)) ** 0.5
    assert abs(lost - count * share) < six_sigma
    assert bench.rules.tally()[0] == count


@pytest.mark.parametrize("match", ["udp-dport 2000", "ip-proto udp"])
def test_fragments_share_their_luck(bench, match):
    bench.rules.load([f"{match} drop 50"])
    datagrams = [list(map(addressed, fragments(v4(udp(bytes(24))), 8, 16))) for _ in range(40)]
    left = survivors(bench, list(itertools.chain(*datagrams)))
    assert {sum(piece in left for piece in datagram) for datagram in datagrams} == {0, 3}


def test_a_fragment_whose_first_was_pushed_out_is_dropped(bench):
    bench.rules.load(["udp-dport 2000 mod ip-ttl 9"])
    first, later = map(addressed, fragments(v4(udp(bytes(24))), 16))
    bench.send(first)
    # Each has another destination and its own identifier, and the checksum stays as it is.
    identifier, last = int.from_bytes(first[18:20]), int.from_bytes(first[32:34])
    for step in range(1, 50_000):
        words = [((identifier + step) % 0xFFFF).to_bytes(2), ((last - step) % 0xFFFF).to_bytes(2)]
        bench.send(first[:18] + words[0] + first[20:32] + words[1] + first[34:])
        if step % 100 == 0:
            bench.receive(wait=False)
    survivors(bench, [first[:12] + b"\x88\xb5" + bytes(46)])
    assert bench.check([(later, None)]) == {"fragments": 1}
