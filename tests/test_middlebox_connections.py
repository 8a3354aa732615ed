"""Stateful rules, packet by packet, down to the checksums."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from scapy.layers.inet import UDP, IPOption_NOP
from scapy.layers.inet6 import IPv6ExtHdrDestOpt
from scapy.layers.l2 import GRE

from harness.frames import packet, parsed
from harness.middlebox import (
    HOOKS,
    IPV4,
    IPV6,
    OUTSIDE,
    Ends,
    both_families,
    ip_of,
    running_middlebox,
)

TIMEOUTS = {"tcp_established": 4000, "tcp": 3000, "udp": 2000, "icmp": 1000}
NAT = "add-stateful {ip}-saddr {client} map {ip}-saddr {public}"
BUILDERS = {"tcp": Ends.tcp, "udp": Ends.udp}


def running(hook, folder, connections, timeouts):
    lines = ["[middlebox]", f"connections = {connections}", "[middlebox.timeouts]"]
    lines += [f"{name} = {seconds}" for name, seconds in timeouts.items()]
    (folder / "shunt.toml").write_text("\n".join(lines))
    return running_middlebox(f"--hook {hook} --config {folder}/shunt.toml")


@pytest.fixture(scope="module", params=HOOKS)
def box(request, tmp_path_factory):
    with running(request.param, tmp_path_factory.mktemp("box"), 8192, TIMEOUTS) as box:
        yield box


@both_families
def test_only_connections_from_inside_pass(box, family):
    rules = "add-stateful {ip}-saddr {client} accept", "add net-proto {ip} drop"
    box.start_over(*rules, family=family)
    ends, back = family.ends, family.ends.reversed()
    answers = [back.tcp("SA"), back.udp(), back.ping(7, reply=True), back.unreachable(ends.udp())]
    box.expect_dropped(*answers, port=OUTSIDE)
    for request, answer in zip([ends.tcp("S"), ends.udp(), ends.ping(7)], answers, strict=False):
        box.expect(request)
        box.expect_back(answer)
    box.expect_back(answers[-1])
    strangers = [back.but(sport=2001).tcp(), back.but(dport=1001).udp(), back.ping(8, reply=True)]
    box.expect_dropped(*strangers, back.unreachable(ends.but(sport=1).udp()), port=OUTSIDE)
    assert len(box.connections()) == 3


@both_families
def test_an_error_about_no_connection_lets_nothing_in(box, family):
    rules = "add-stateful {ip}-saddr {client} accept", "add {ip}-daddr {client} drop"
    box.start_over(*rules, family=family)
    ends, back = family.ends, family.ends.reversed()
    box.expect(ends.unreachable(back.udp()))
    box.expect_dropped(back.unreachable(ends.tcp()), port=OUTSIDE)


@both_families
def test_a_stateful_drop_takes_the_whole_connection(box, family):
    box.start_over("add-stateful net-proto {ip} udp-payload xBAD0 drop", family=family)
    ends, back = family.ends, family.ends.reversed()
    box.expect(ends.udp())
    box.expect_dropped(ends.udp(b"\xba\xd0"), ends.udp())
    box.expect_dropped(back.udp(), back.unreachable(ends.udp()), port=OUTSIDE)
    box.expect(ends.but(sport=1001).udp())


# targets, with L4 for the protocol: what each field of `Ends` may become
TRANSLATIONS = {
    "map {ip}-saddr {public}": {"src": [1]},
    "map {ip}-saddr {pool}3-{pool}6": {"src": range(3, 7)},
    "map {ip}-saddr {pool}4/{four}": {"src": range(4, 8)},
    "map {ip}-daddr {servers}7": {"dst": [7]},
    "map {ip}-daddr {servers}3-{servers}6": {"dst": range(3, 7)},
    "map {ip}-daddr {servers}4/{four}": {"dst": range(4, 8)},
    "map L4-sport 77 map L4-dport 80-89": {"sport": [77], "dport": range(80, 90)},
    "map L4-sport 65530-65535 map L4-dport 80": {"sport": range(65530, 65536), "dport": [80]},
    "shuffle L4-sport shuffle L4-dport 1-9": {"sport": range(1024, 65536), "dport": range(1, 10)},
    "shuffle L4-sport 1-9 shuffle L4-dport": {"sport": range(1, 10), "dport": range(1024, 65536)},
    "mod {ip}-saddr {public} mod L4-dport 80": {"src": [1], "dport": [80]},
    "mod {ip}-daddr {servers}7 mod L4-sport 77": {"dst": [7], "sport": [77]},
}


@both_families
@pytest.mark.parametrize("targets", TRANSLATIONS)
def test_translations_are_undone_on_replies_and_in_errors(box, family, targets):
    rule = "add-stateful {ip}-saddr {client} L4-dport 2000 " + targets
    box.start_over(*(rule.replace("L4", protocol) for protocol in BUILDERS), family=family)
    ends, back = family.ends, family.ends.reversed()
    allowed = {name: [value] for name, value in vars(ends).items()}
    for name, values in TRANSLATIONS[targets].items():
        network = {"src": family.pool, "dst": family.servers}.get(name)
        allowed[name] = [f"{network}{host}" for host in values] if network else values

    with box.all_fast():
        opened = {build: box.open(ends, build) for build in BUILDERS.values()}
        for build, seen in opened.items():
            assert all(value in allowed[name] for name, value in vars(seen).items()), seen
            box.expect_back(build(seen.reversed()), build(back))
            box.expect(build(ends), build(seen))
    for build, seen in opened.items():
        answer = seen.reversed()
        box.expect_back(answer.unreachable(build(seen)), back.unreachable(build(ends)))
        box.expect(ends.unreachable(build(back), 8), seen.unreachable(build(answer), 8))


def without_checksum(ends):
    return ends.ip() / UDP(sport=ends.sport, dport=ends.dport, chksum=0)


@pytest.mark.parametrize(
    ("family", "build"),
    [
        (IPV4, without_checksum),
        (IPV4, lambda ends: ends.udp(options=[IPOption_NOP()] * 4)),
        (IPV6, lambda ends: ends.ip() / IPv6ExtHdrDestOpt() / ends.udp().payload),
        *((family, lambda ends: ends.fragments(9)[0]) for family in (IPV4, IPV6)),
        (IPV4, lambda ends: ends.ip() / GRE() / bytes(4)),
    ],
    ids=["no checksum", "options", "extension", "fragment", "IPv6 fragment", "GRE"],
)
def test_other_shapes_and_errors_from_a_router_on_the_way(box, family, build):
    box.start_over(NAT, "add-stateful {ip}-saddr {client} map udp-sport 7", family=family)
    ends, seen = family.ends, family.ends.but(src=family.public, sport=7)
    box.expect(build(ends), build(seen))
    box.expect_back(build(seen.reversed()), build(ends.reversed()))
    errors = [Ends(f"{family.servers}1", e.src).unreachable(build(e)) for e in (seen, ends)]
    box.expect_back(*errors)


@both_families
@pytest.mark.parametrize(
    ("target", "allowed"),
    [("map ID 77", [77]), ("map ID 70-79", range(70, 80)), ("shuffle ID", range(1 << 20))],
)
def test_ids_and_flow_labels(box, family, target, allowed):
    field, name = ("ip-id", "id") if family is IPV4 else ("ip6-flow-label", "fl")
    box.start_over(f"add-stateful udp-dport 2000 {target.replace('ID', field)}")

    def datagram(ends, value):
        return ends.udp(**{name: value})

    flows = [family.ends.but(sport=sport) for sport in range(1000, 1012)]
    with box.all_fast():
        given = [getattr(ip_of(box.through(datagram(ends, 5))), name) for ends in flows]
        assert all(value in allowed for value in given)
        assert (len(set(given)) > 1) == (len(allowed) > 1)
        ends, back, value = flows[0], flows[0].reversed(), given[0]
        box.expect(datagram(ends, 5), datagram(ends, value))
        box.expect_back(datagram(back, value), datagram(back, 5))
        box.expect_back(datagram(back, value ^ 1))
    box.expect_back(back.unreachable(datagram(ends, value)), back.unreachable(datagram(ends, 5)))
    box.expect(ends.udp(b"later", **{name: 6}), ends.udp(b"later", **{name: value}))


@both_families
@pytest.mark.parametrize("fields", ["seq", "ack", pytest.param("seq ack", marks=pytest.mark.guest)])
def test_sequence_numbers_shift_with_their_sack_blocks(box, family, fields):
    targets = " ".join(f"shuffle tcp-{field}-num" for field in fields.split())
    box.start_over(f"add-stateful net-proto {family.ip} tcp-syn {targets}")
    ends, back = family.ends, family.ends.reversed()

    def segment(ends, own, other, padding=2, blocks=1):
        """Its own numbers are shifted by `own`, and those it acknowledges by `other`."""
        edges = tuple((other - 300 + 100 * n) % 2**32 for n in range(2 * blocks))
        options = [("NOP", None)] * padding + [("SAck", edges)]
        return ends.tcp(seq=(own + 9) % 2**32, ack=(other - 400) % 2**32, options=options) / b"odd"

    with box.all_fast():
        client = ip_of(box.through(ends.tcp("S", seq=0))).seq
        answer = ip_of(box.through(back.tcp("SA", seq=0, ack=client), OUTSIDE))
        server = -answer.seq
        assert (bool(client), bool(server), answer.ack) == ("seq" in fields, "ack" in fields, 0)
        for shape in [(2, 1), (0, 4), (1, 2), (3, 3)]:
            box.expect(segment(ends, 0, 0, *shape), segment(ends, client, server, *shape))
            box.expect_back(segment(back, server, client, *shape), segment(back, 0, 0, *shape))
        other = ip_of(box.through(ends.but(sport=1001).tcp("S", seq=0))).seq
        assert (other != client) == ("seq" in fields)

    sent, seen = ends.tcp(seq=0, ack=0), ends.tcp(seq=client, ack=server % 2**32)
    answered, arrived = back.tcp(seq=server % 2**32, ack=client), back.tcp(seq=0, ack=0)
    for keep in (8, None):
        box.expect_back(back.unreachable(seen, keep), back.unreachable(sent, keep))
        box.expect(ends.unreachable(arrived, keep), ends.unreachable(answered, keep))


@both_families
def test_other_rewrites_apply_in_both_directions(box, family):
    box.start_over(f"{NAT} mod tcp-win 512 mod tcp-opt-mss 1200 strip tcp-opt-sackp", family=family)
    ends, seen = family.ends, family.ends.but(src=family.public)
    before = {"options": [("MSS", 1460), ("SAckOK", b"")]}
    after = {"options": [("MSS", 1200)], "window": 512}
    with box.all_fast():
        box.expect(ends.tcp("S", **before), seen.tcp("S", **after))
        box.expect_back(seen.reversed().tcp("SA", **before), ends.reversed().tcp("SA", **after))


@both_families
def test_two_pings_with_one_identifier(box, family):
    box.start_over("add-stateful in eth0 map {ip}-saddr {public}", family=family)
    first, second = family.ends, family.ends.but(src=family.neighbour)
    seen = first.but(src=family.public)
    with box.all_fast():
        box.expect(first.ping(7), seen.ping(7))
        other = ip_of(box.through(second.ping(7))).payload.id
        assert other != 7
        for ends, given in ((first, 7), (second, other)):
            box.expect(ends.ping(7), seen.ping(given))
            box.expect_back(seen.reversed().ping(given, True), ends.reversed().ping(7, True))
    box.expect_back(
        seen.reversed().unreachable(seen.ping(other)), second.reversed().unreachable(second.ping(7))
    )


@both_families
@pytest.mark.parametrize(
    ("targets", "room"),
    [("map udp-sport 7", 1), ("map udp-sport 7-11", 5), ("shuffle udp-sport 7-14", 8)],
)
def test_a_range_runs_out_before_a_reply_tuple_is_shared(box, family, targets, room):
    box.start_over(f"{NAT} {targets}", family=family)
    *flows, late = (family.ends.but(sport=1000 + n) for n in range(room + 1))
    with box.counting(no_free_tuple=1):
        opened = {ends: box.open(ends) for ends in flows}
        box.expect_dropped(late.udp())
    assert sorted(seen.sport for seen in opened.values()) == list(range(7, 7 + room))
    for ends, seen in opened.items():
        box.expect_back(seen.reversed().udp(), ends.reversed().udp())
    assert box.open(late.but(dport=2001)).src == family.public


@pytest.mark.guest
@both_families
def test_fragments_are_translated_in_both_directions(box, family):
    box.start_over(f"{NAT} map udp-sport 7", family=family)
    ends, seen = family.ends, family.ends.but(src=family.public, sport=7)
    with box.counting(fragments=1):
        box.expect_dropped(ends.fragments(1)[1])
    with box.all_fast():
        for near, far, port in ((ends, seen, 0), (seen.reversed(), ends.reversed(), OUTSIDE)):
            sent, expected = near.fragments(2), far.fragments(2)
            for n in (0, 2, 1):
                box.expect(sent[n], expected[n], port)


# name: steps of (the port it comes from, TCP flags or a protocol, the state, the time-out)
HANDSHAKE = [(0, "S", "opening", "tcp"), (1, "SA", "opening", "tcp")]
HANDSHAKE += [(0, "A", "established", "tcp_established")]
LIVES = {
    "FIN": [*HANDSHAKE, (0, "FA", "closing", "tcp"), (1, "A", "closing", "tcp")],
    "RST": [*HANDSHAKE, (1, "R", "closing", "tcp")],
    "ports used again": [*HANDSHAKE, (0, "FA", "closing", "tcp"), *HANDSHAKE],
    "midstream": [(0, "A", "opening", "tcp"), (1, "A", "established", "tcp_established")],
    "UDP": [(0, "udp", "opening", "udp"), (1, "udp", "established", "udp")],
    "ping": [(0, "icmp", "opening", "icmp"), (1, "icmp", "established", "icmp")],
}


@pytest.mark.parametrize("name", LIVES)
def test_states_and_their_time_outs(box, name):
    box.start_over("add-stateful in eth0 accept")
    for port, kind, state, timeout in LIVES[name]:
        ends = IPV4.ends.reversed() if port else IPV4.ends
        others = {"udp": ends.udp(), "icmp": ends.ping(7, reply=port)}
        box.expect(others[kind] if kind in others else ends.tcp(kind), port=port)
        [connection] = box.connections()
        assert connection["state"] == state, kind
        assert TIMEOUTS[timeout] - 100 < connection["expires_in"] <= TIMEOUTS[timeout], kind


@pytest.mark.parametrize("hook", HOOKS)
def test_a_full_table_keeps_the_live_and_reuses_the_idle_without_a_daemon(hook, tmp_path):
    with running(hook, tmp_path, 8, {"tcp": 5, "udp": 5, "icmp": 5}) as box:
        box.load(IPV4.fill(NAT), IPV6.fill(NAT))
        flows = [f.ends.but(sport=sport) for sport in range(1000, 1008) for f in (IPV4, IPV6)]
        lasting = {ends: box.shake_hands(ends) for ends in flows[:3]}
        with box.counting(table_full=2):
            busy, *idle = (box.open(ends) for ends in flows[3:7])
            box.through(IPV4.ends.ping(7))
            box.expect_dropped(flows[8].udp(), flows[9].tcp("S"))
        table = box.json("show", "connections")
        assert (table["count"], table["capacity"]) == (8, 8)

        box.shunt.end(signal.SIGKILL)
        for _ in range(24):
            box.expect_back(busy.reversed().udp(), flows[3].reversed().udp())
            time.sleep(0.25)
        # Untranslated, these have no route, and come back as errors.
        for seen in idle:
            box.send(seen.reversed().udp(), OUTSIDE)
        assert {port for port, _ in box.left()} <= {OUTSIDE}
        assert {box.open(ends).src for ends in flows[8:12]} == {IPV4.public, IPV6.public}
        box.expect_dropped(flows[12].udp())
        for ends, seen in lasting.items():
            box.expect_back(seen.reversed().tcp(), ends.reversed().tcp())


PAIR = [f"add-stateful udp-dport {dport} shuffle udp-sport" for dport in (2000, 2001)]


@pytest.mark.parametrize(
    ("command", "lines", "kept"),
    [
        ("del 1", [], [2001]),
        ("del 2", [], [2000]),
        ("flush", [], []),
        ("add tcp-syn drop", [], [2000, 2001]),
        ("load -", ["add tcp-syn drop", *reversed(PAIR)], [2000, 2001]),
        ("load -", [PAIR[0], f"{PAIR[1]} 1024-2047"], [2000]),
    ],
)
def test_connections_go_with_their_rules(box, command, lines, kept):
    box.start_over(*PAIR)
    opened = {ends: box.open(ends) for ends in (IPV4.ends, IPV4.ends.but(dport=2001))}
    box.run(*command.split(), input="\n".join(lines))
    for ends, seen in opened.items():
        box.expect_back(
            seen.reversed().udp(), (ends if ends.dport in kept else seen).reversed().udp()
        )
    table = box.json("show", "connections")
    assert sorted(c["original"]["destination_port"] for c in table["connections"]) == kept
    assert table["count"] == len(kept)


def test_several_rules_on_one_connection(box):
    box.start_over(NAT, "add-stateful udp-dport 2000 map udp-dport 53", family=IPV4)
    ends, seen = IPV4.ends, IPV4.ends.but(src=IPV4.public, dport=53)
    box.expect(ends.udp(), seen.udp())
    box.run("add-stateful", "udp-sport 1000 mod ip-dscp 1")
    box.run("add-stateful", "udp-sport 1000 map udp-sport 7")
    box.expect(ends.udp(), seen.udp(tos=4))
    box.expect_back(seen.reversed().udp(), ends.reversed().udp(tos=4))
    assert [connection["rules"] for connection in box.connections()] == [[1, 2, 3]]

    newer = ends.but(dst="10.1.0.8")
    box.expect(newer.udp(), newer.but(src=IPV4.public, sport=7, dport=53).udp(tos=4))
    box.run("add-stateful", "ip-daddr 10.1.0.7 accept")
    with box.counting(over_limits=1):
        box.expect_dropped(ends.but(dst="10.1.0.7").udp())


@pytest.mark.parametrize("same", [True, False], ids=["the same", "different ones"])
@pytest.mark.parametrize("turn", range(3))
def test_two_processors_open_connections_at_once(box, same, turn):
    """From the second turn on, both also find the dead entries of the one before."""
    processors = sorted(os.sched_getaffinity(0))[:2]
    if len(processors) < 2:
        pytest.skip("needs two processors")
    box.start_over(f"add-stateful udp-dport 2000 map ip-saddr {IPV4.public} shuffle udp-sport")
    box.left()
    count, burst, together = 2000, 50, threading.Barrier(2, timeout=30)

    def send(processor, port):
        """Each has a port of its own, since one processor at a time serves a veth's queue."""
        os.sched_setaffinity(0, {processor})
        sports = [n if same or port else count + n for n in range(1, count + 1)]
        frames = [bytes(packet(port=port, sport=n, payload=n.to_bytes(2))) for n in sports]
        for n, frame in enumerate(frames):
            if n % burst == 0:
                together.wait()
            box.device.send(frame, port)

    with box.counting(), ThreadPoolExecutor(2) as threads:
        list(threads.map(send, processors, (0, 2)))
    left = box.left(at_least=2 * count)
    given = {(int.from_bytes(frame[42:44]), parsed(port, frame).sport) for port, frame in left}
    assert len(left) == 2 * count
    assert len(given) == len({sport for _, sport in given}) == (count if same else 2 * count)
    listed = [
        (c["original"]["source_port"], c["reply"]["destination_port"]) for c in box.connections()
    ]
    assert sorted(listed) == sorted(given)
