"""The middlebox's rules on the NIC, in emulation, against tests/reference and the host."""

import contextlib
import json
import signal
import socket
import sys
from collections import Counter
from dataclasses import replace

import pytest

from generator.dice import Dice
from harness import monitor
from harness.frames import ICMP, MORE_FRAGMENTS, TCP, UDP, checksum, packet, written
from harness.middlebox import IPV4, OUTSIDE, ip_of, routed, running_middlebox
from harness.packets import ether
from harness.streams import Paced
from reference import pools
from reference.bench import addressed, running_bench
from reference.interpreter import Interpreter
from reference.random_packets import PRIORITY_TAG, TAGS, traffic

EMULATED = "--hook xdp --offload emulated"
NIC, HOST = "nic", "host"


@pytest.fixture(scope="module")
def bench():
    with running_bench("xdp", "emulated") as bench:
        yield bench


@pytest.fixture(scope="module")
def host_bench():
    with running_bench("xdp") as bench:
        yield bench


@pytest.fixture
def box():
    with running_middlebox(EMULATED) as box:
        yield box


def places(shunt):
    return [rule["place"] for rule in shunt.json("rule list")["rules"]]


def ports_with_rules_on_the_nic(shunt):
    return [
        interface["name"]
        for interface in shunt.json(f"plan {EMULATED}")["interfaces"]
        for stage in interface["stages"]
        if (stage["stage"], stage["place"]) == ("exact-rules", NIC)
    ]


def taken_by_nic(shunt):
    """The hits in the table of eth0's emulated NIC, as the kernel tells them."""

    def bpftool(arguments):
        return json.loads(shunt.namespace.run(f"bpftool --json {arguments}"))

    used = bpftool(f"prog show id {shunt.attached()['eth0']}")["map_ids"]
    return sum(
        int.from_bytes([int(byte, 16) for byte in entry["value"][:8]], sys.byteorder)
        for table in bpftool("map show")
        if table["id"] in used and table["name"] == "nic_rules"
        for entry in bpftool(f"map dump id {table['id']}")
    )


def check(bench, rules, frames):
    """Frames and hits are the reference's. Returns how many frames the NIC took."""
    interpreter, frames = Interpreter(rules), list(map(addressed, frames))
    fates = [interpreter.fate(frame, "eth1") for frame in frames]
    before = taken_by_nic(bench.shunt)
    counted = bench.check([(frame, fate.frame) for frame, fate in zip(frames, fates, strict=True)])
    assert counted == sum((Counter(fate.hits) + fate.counters for fate in fates), Counter())
    return taken_by_nic(bench.shunt) - before


def tagged(frame, tags):
    return bytes(frame)[:12] + tags + bytes(frame)[12:]


def with_ip_checksum(frame, value):
    return bytes(frame)[:24] + value.to_bytes(2) + bytes(frame)[26:]


DATAGRAM, SEGMENT = packet(payload=b"odd"), packet(protocol=TCP, payload=b"data")
PLAIN = [DATAGRAM, SEGMENT, packet(dscp=63, ecn=3, padding=6), packet(protocol=TCP, length=1500)]
STRANGERS = [
    packet(src="10.0.0.3", dst="10.1.0.10", sport=1001, dport=2001, protocol=protocol)
    for protocol in (TCP, UDP)
]
TUPLE = "ip-saddr 10.0.0.2 ip-daddr 10.1.0.9 udp-sport 1000 udp-dport 2000"
EVERY_FIELD = "mod ip-saddr 192.0.2.255 mod ip-daddr 10.2.128.0 mod ip-dscp 46 mod ip-ttl 255"

# rule: how many of PLAIN it matches
OFFLOADED = {
    "ip-saddr 10.0.0.2 drop": 4,
    "ip-daddr 10.1.0.9/32 drop 100": 4,
    "tcp-sport 1000 drop": 2,
    "ip-proto udp ip-saddr 10.0.0.2 drop": 2,
    f"{TUPLE} drop": 2,
    "ip-saddr 10.0.0.2 mod ip-saddr 10.0.0.2": 4,
    "ip-saddr 10.0.0.2 mod ip-dscp 10": 4,
    "ip-saddr 10.0.0.2 mod ip-ecn 1": 4,
    "ip-daddr 10.1.0.9 mod ip-ttl 1 mod ip-ttl 0": 4,
    "ip-daddr 10.1.0.9 mod tcp-sport 65535": 2,
    "udp-dport 2000 mod udp-dport 0": 2,
    f"tcp-dport 2000 {EVERY_FIELD} mod tcp-sport 1 mod tcp-dport 256": 2,
    f"{TUPLE} {EVERY_FIELD} mod ip-ecn 2 mod udp-sport 2000 mod udp-dport 1000": 2,
}


@pytest.mark.guest
@pytest.mark.parametrize("rule", OFFLOADED)
def test_the_nic_applies_a_rule_as_the_reference_does(bench, rule):
    bench.rules.load([rule])
    assert places(bench.shunt) == [NIC]
    assert check(bench, [rule], PLAIN + STRANGERS) == OFFLOADED[rule]


def test_the_plan_has_the_stage_on_enabled_ports_while_it_has_rules(bench):
    for rule, ports in [("udp-dport 53 drop", ["eth0"]), ("udp-dport > 53 drop", [])]:
        bench.rules.load([rule])
        assert ports_with_rules_on_the_nic(bench.shunt) == ports
        assert bench.shunt.interfaces()["eth0"]["offload"] == "emulated"


def summing_to_zero(frame, rule):
    """`frame` with the payload for which its transport checksum after `rule` is a zero."""
    rewritten = Interpreter([rule]).fate(bytes(replace(frame, payload=bytes(2))), "eth1").frame
    place = 50 if frame.protocol == TCP else 40
    return replace(frame, payload=rewritten[place : place + 2])


def as_if_left_to_the_device(frame):
    """Its checksum happens to be the sum of the pseudo-header."""
    wire = bytes(frame)
    pseudo = wire[26:34] + frame.protocol.to_bytes(2) + len(wire[34:]).to_bytes(2)
    return replace(frame, transport_checksum=0xFFFF - checksum(pseudo))


@pytest.mark.parametrize(
    "targets", [EVERY_FIELD, "mod ip-ttl 9", "mod udp-sport 7", "mod ip-daddr 10.1.0.9"]
)
def test_checksums_stay_right_or_wrong_or_absent(bench, targets):
    rule = f"ip-saddr 10.0.0.2 {targets}"
    kinds = [DATAGRAM] if "udp" in targets else [DATAGRAM, SEGMENT]
    bench.rules.load([rule])

    def with_checksums(*values):
        frames = [replace(kind, transport_checksum=value) for kind in kinds for value in values]
        return frames + [with_ip_checksum(DATAGRAM, value) for value in values]

    frames = with_checksums(0, 1, 0x1234, 0xFFFE) + [summing_to_zero(kind, rule) for kind in kinds]
    assert check(bench, [rule], frames) >= len(frames) - len(kinds)
    frames = with_checksums(0xFFFF) + list(map(as_if_left_to_the_device, kinds))
    assert check(bench, [rule], frames) == 0


DROP, MOD = "ip-saddr 10.0.0.2 drop", "udp-dport 2000 mod udp-dport 53"
# Each rule with its place, and how many of PLAIN the NIC takes.
NEIGHBOURS = [
    ({DROP: HOST, "tcp-dport 2000 accept": HOST}, 0),
    ({DROP: HOST, "ip-saddr 10.0.0.0/30 accept": HOST}, 0),
    ({DROP: HOST, "! ip-saddr 10.0.0.3 accept": HOST}, 0),
    ({DROP: NIC, "ip-saddr 10.0.0.3 accept": HOST, "net-proto ip6 accept": HOST}, 4),
    ({MOD: HOST, "ip-saddr 10.0.0.2 mod ip-ttl 9": HOST}, 0),
    ({MOD: HOST, "udp-dport 2000 mod udp-dport 54": HOST}, 0),
    ({MOD: HOST, "ip-dscp 63 drop": HOST}, 0),
    ({MOD: NIC, "udp-dport 53 drop": NIC, "tcp-dport 2000 mod ip-ttl 9": NIC}, 4),
    ({MOD: NIC, "tcp-ack mod tcp-win 7": HOST}, 2),
    ({"tcp-sport 1000 drop": HOST, MOD: NIC, "udp-dport 9 drop": NIC}, 2),
    ({"ip-saddr 10.0.0.0/31 drop": HOST, "in eth0 udp-dport 2000 drop": HOST}, 0),
    ({"udp-dport 2000 mod ip-id 4": HOST, "ip-proto icmp drop": HOST}, 0),
    ({"ip6-saddr 2001:db8::2 drop": HOST}, 0),
    ({"net-proto ip6 udp-dport 2000 mod udp-dport 53": HOST}, 0),
]


@pytest.mark.parametrize(("rules", "taken"), NEIGHBOURS, ids=["; ".join(r) for r, _ in NEIGHBOURS])
def test_a_rule_stays_on_the_host_if_another_could_change_its_result(bench, rules, taken):
    bench.rules.load(rules)
    assert places(bench.shunt) == list(rules.values())
    assert check(bench, rules, [*PLAIN, *STRANGERS, packet(True), packet(protocol=ICMP)]) == taken


def test_a_drop_on_the_nic_hides_the_packet_from_other_rules(bench):
    bench.rules.load([DROP, "ip-ttl 64 mod ip-ttl 9"])
    assert places(bench.shunt) == [NIC, HOST]
    assert bench.check([(addressed(DATAGRAM), None)]) == {0: 1}


@pytest.mark.parametrize("target", ["drop", "mod ip-daddr 10.2.0.9 mod ip-dscp 4"])
def test_what_the_nic_leaves_meets_the_rule_once_on_the_host(bench, target):
    # A packet that met these twice would be dropped.
    rules = [f"ip-daddr 10.1.0.9 {target}", "ip-daddr 10.2.0.9 drop"]
    bench.rules.load(rules)
    assert places(bench.shunt) == [NIC, NIC]
    frames = [
        packet(id=7, fragment=MORE_FRAGMENTS, length=36),
        packet(id=7, fragment=2),
        packet(id=9, fragment=2),
        packet(protocol=ICMP),
        packet(protocol=253),
        replace(DATAGRAM, extension=0),
        replace(SEGMENT, extension=0),
        replace(DATAGRAM, cut=5, padding=30),
        replace(SEGMENT, cut=12, padding=30),
        replace(SEGMENT, cut=12),
        *(tagged(DATAGRAM, tags) for tags in TAGS),
        tagged(SEGMENT, PRIORITY_TAG),
    ]
    assert check(bench, rules, frames) == 0
    assert check(bench, rules, PLAIN) == len(PLAIN)


ALLOWED, FORBIDDEN = IPV4.ends, IPV4.ends.but(dport=23)
REWRITTEN = ALLOWED.but(dport=2001)
# A packet that met these twice would leave for port 2002.
GUARD = [
    "add udp-dport 23 drop",
    "add udp-dport 2000 mod udp-dport 2001",
    "add udp-dport 2001 mod udp-dport 2002",
]


def assert_guarded(box, place):
    before = taken_by_nic(box.shunt)
    box.expect(ALLOWED.udp(), REWRITTEN.udp())
    box.expect_dropped(FORBIDDEN.udp())
    assert taken_by_nic(box.shunt) - before == (2 if place == NIC else 0)


@contextlib.contextmanager
def steady_traffic(box, *outcomes):
    """Each allowed packet leaves once, as one of `outcomes`, all of which occur. No other does."""
    frames = [bytes(ether() / ends.udp()) for ends in (ALLOWED, FORBIDDEN)]
    box.left()
    with Paced(lambda _: [box.device.send(frame, 0) for frame in frames], pause=0.0005) as stream:
        yield stream
    left = Counter(frame for _, frame in box.left(at_least=stream.sent))
    assert set(left) == {routed(ends.udp(), OUTSIDE) for ends in outcomes}, list(map(ip_of, left))
    assert left.total() == stream.sent


def test_linux_and_the_fast_path_route_what_the_nic_has_rewritten(box):
    box.load("add udp-dport 2000 mod ip-daddr 10.1.0.7", "add udp-dport 53 mod ip-daddr 10.0.0.1")
    with box.all_fast():
        box.expect(ALLOWED.but(dst="10.2.0.9").udp(), ALLOWED.but(dst="10.1.0.7").udp())
    with box.device.router.socket(socket.AF_INET, socket.SOCK_DGRAM) as server:
        server.bind(("10.0.0.1", 53))
        server.settimeout(10)
        box.send(ALLOWED.but(dport=53).udp())
        assert server.recvfrom(100) == (b"payload", (ALLOWED.src, ALLOWED.sport))
    assert (taken_by_nic(box.shunt), box.hits()) == (2, [1, 1])


def test_connections_keep_rules_on_the_host(box):
    box.load(*GUARD, "add-stateful tcp-syn map ip-saddr 10.99.0.1")
    assert places(box.shunt) == [NIC, HOST, HOST, HOST]
    assert box.shake_hands(ALLOWED).src == IPV4.public

    # The reply comes to the port that the first rule drops.
    box.load(*GUARD, "add-stateful udp-dport 53 accept")
    assert places(box.shunt) == [HOST] * 4
    query = ALLOWED.but(sport=23, dport=53)
    box.expect(query.udp())
    box.expect_back(query.reversed().udp())
    assert_guarded(box, HOST)


def test_applications_keep_rules_on_the_host(box, tmp_path):
    box.load(*GUARD)
    policy = "[[monitor.policy]]\nname = 'all'\napps = ['accounting']\nselect = ['dport 2000']"
    for settings, place in [(policy, HOST), ("enabled = false", NIC)]:
        monitor.load(box.shunt, tmp_path, settings)
        assert places(box.shunt) == [place] * 3
        assert_guarded(box, place)


def test_rules_move_between_places_and_no_packet_notices(box):
    by_source = [f"add ip-saddr 10.7.0.{n} drop" for n in range(4)]
    # Commands, or the lines of a file; and then the places of the first two rules.
    steps = [
        ("add ip-ttl 1 drop", [NIC, HOST]),
        ("add ip-ttl 2 accept", [HOST, HOST]),
        ("del 4", [HOST, HOST]),
        ("del 4", [NIC, NIC]),
        (GUARD + by_source, [HOST, HOST]),
        (GUARD, [NIC, NIC]),
        ([GUARD[0], "add udp-dport 2000 mod udp-sport 7"], [NIC, NIC]),
        (GUARD, [NIC, NIC]),
    ]
    box.load(*GUARD)
    with steady_traffic(box, REWRITTEN, ALLOWED.but(sport=7)) as stream:
        for change, expected in steps * 2:
            box.run(change) if isinstance(change, str) else box.load(*change)
            assert places(box.shunt)[:2] == expected, change
            stream.more(5)
    assert_guarded(box, NIC)


def test_hits_follow_a_rule_and_a_removed_rule_leaves_the_nic(box):
    box.load(*GUARD)
    assert_guarded(box, NIC)
    box.run("add", "ip-ttl 2 accept")
    assert_guarded(box, HOST)
    box.run("del", 4)
    assert box.attempt("load", "-", input="add udp-dprt 9 drop").returncode == 1
    assert_guarded(box, NIC)
    assert box.hits() == box.hits() == [3, 3, 0]

    box.run("disable", "eth0")
    box.expect(FORBIDDEN.udp())
    box.expect_dropped(FORBIDDEN.reversed().but(dport=23).udp(), port=OUTSIDE)
    box.run("enable", "eth0")
    box.run("del", 1)
    box.expect(FORBIDDEN.udp())
    box.expect(ALLOWED.udp(), REWRITTEN.udp())
    assert box.hits() == [4, 0]
    box.run("flush")
    box.expect(ALLOWED.udp())


def test_the_host_takes_what_the_nic_has_no_room_for(bench):
    room, first = 16_384, DATAGRAM.src
    bench.rules.load(f"ip-saddr {written(first + n, False)} drop" for n in range(room + 2))
    assert places(bench.shunt) == [NIC] * room + [HOST] * 2
    frames = [addressed(replace(DATAGRAM, src=first + n)) for n in (room - 1, room, room + 2)]
    counted = bench.check(list(zip(frames, [None, None, frames[2]], strict=True)))
    assert counted == {room - 1: 1, room: 1}
    bench.shunt.run("rule del 1")
    assert places(bench.shunt) == [NIC] * room + [HOST]


def test_rules_on_the_nic_outlast_the_daemon_and_the_next_finds_them(box):
    shunt = box.shunt
    box.load(*GUARD)
    for arguments, place in [(EMULATED, NIC), ("--hook xdp --offload off", HOST), (EMULATED, NIC)]:
        with steady_traffic(box, REWRITTEN) as stream:
            shunt.end(signal.SIGKILL)
            stream.more(20)
            shunt.start(arguments)
            stream.more(20)
        assert places(shunt) == [place] * 3
        assert_guarded(box, place)
    shunt.end(signal.SIGKILL)
    assert_guarded(box, NIC)

    shunt.start(EMULATED)
    box.run("del", 1)
    box.expect(FORBIDDEN.udp())


def exact_rules(dice):
    """Rules that test the same fields, each for other values."""
    addresses = dice.sample(["ip-saddr", "ip-daddr"], dice.randint(0, 1))
    ports = dice.sample(["sport", "dport"], dice.randint(0 if addresses else 1, 1))

    def with_value(field):
        value = dice.choice(pools.VALUES[field])
        return f"{field} {written(value, False) if field.endswith('addr') else value}"

    rules = {}
    for _ in range(12):
        layer = dice.choice(["tcp", "udp"])
        fields = ["ip-saddr", "ip-daddr", "ip-dscp", "ip-ecn", "ip-ttl"]
        fields += [f"{layer}-sport", f"{layer}-dport"] * bool(ports)
        targets = [f"mod {with_value(field)}" for field in dice.sample(fields, dice.randint(1, 4))]
        matches = map(with_value, addresses + [f"{layer}-{port}" for port in ports])
        rules[" ".join(matches)] = "drop" if dice.chance(0.3) else " ".join(targets)
    return [f"{matches} {targets}" for matches, targets in rules.items()]


def damaged(dice, frame):
    """With a byte of its IP header changed, or cut short. The reference takes neither."""
    if dice.chance(0.3):
        return frame[: dice.randint(14, len(frame))]
    place = dice.choice([14, 16, 17, 20, 23])
    return frame[:place] + bytes([dice.choice([0, 6, 17, 0x44, 0x45, 0x65])]) + frame[place + 1 :]


def test_the_nic_changes_nothing_for_random_rules_and_frames(bench, host_bench, seed):
    def outcome(bench):
        bench.rules.load(rules)
        bench.receive(wait=False)
        before, left = bench.rules.tally(), []
        for frame in [*frames, last]:
            bench.send(frame)
        while last not in left:
            news = bench.receive(wait=True)
            assert news, "the last frame is lost"
            left += news
        return Counter(map(bytes.hex, left)), bench.rules.tally() - before

    dice = Dice(f"offload {seed}")
    rules, frames = exact_rules(dice), list(map(addressed, traffic(dice, 300)))
    frames += [damaged(dice, frame) for frame in frames[:100]]
    last = addressed(packet(True, payload=b"the last"))
    print(*rules, sep="\n")
    (left, counted), (expected, by_host) = outcome(bench), outcome(host_bench)
    assert (left - expected, expected - left, counted) == ({}, {}, by_host)
    assert (set(places(bench.shunt)), set(places(host_bench.shunt))) == ({NIC}, {HOST})
    assert taken_by_nic(bench.shunt) > 0
