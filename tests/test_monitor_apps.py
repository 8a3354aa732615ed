"""What the built-in applications find, and what they do not, on a capture's clock."""

from dataclasses import replace

import pytest

from harness.captures import EPOCH, pcap
from harness.frames import MORE_FRAGMENTS, TCP, packet
from harness.monitor import FORGED, VICTIM, alerts, handshake, spread, syn, telemetry

RESOLVER = "10.1.0.53"
CALM = spread([packet()] * 400, 0, 40)


def judged(replay, records, *options, settings=None):
    capture = pcap(sorted([*CALM, *records], key=lambda record: record[0]))
    done = replay(capture, "--json", *options, settings=settings)
    assert done.returncode == 0, done.stderr
    return done.lines


def seconds_with(lines, app):
    return [n for n, line in enumerate(lines) if app in line["apps"]]


@pytest.mark.guest
def test_a_flood_starts_the_check_names_the_victim_and_lets_it_stop(replay):
    lines = judged(replay, spread(map(syn, range(2000)), 5, 4))
    assert seconds_with(lines, "half-open") == list(range(6, 19))
    assert (lines[5]["started"], lines[18]["stopped"]) == (["half-open"], ["half-open"])
    assert alerts(lines) == [("syn-flood", VICTIM)]
    assert [n for n, line in enumerate(lines) if line["alerts"]] == [11, 12, 13]
    assert (seconds_with(lines, "accounting"), seconds_with(lines, "dns")) == ([*range(40)], [])


@pytest.mark.parametrize(
    ("address", "target"),
    [
        (lambda n: f"10.1.7.{n % 250 + 1}", "10.1.7.0/24"),
        (lambda n: f"10.1.{n % 64}.{n % 251}", "10.1.0.0/18"),
        (lambda n: "2001:db8:100::80", "2001:db8:100::80"),
        (lambda n: f"2001:db8:100::{n:x}", "2001:db8:100::/64"),
    ],
    ids=["subnet", "network", "ipv6 host", "ipv6 subnet"],
)
def test_the_target_is_as_wide_as_the_flood(replay, address, target):
    lines = judged(replay, spread((syn(n, address(n)) for n in range(12_000)), 5, 3))
    assert alerts(lines) == [("syn-flood", target)]


def test_a_flood_is_found_in_telemetry(replay):
    records = spread((telemetry(syn(n)) for n in range(2000)), 5, 4)
    assert alerts(judged(replay, records, "--telemetry")) == [("syn-flood", VICTIM)]


def crowd(size, start, seconds, unfinished=0):
    """Each handshake takes 0.3 s, but for the `unfinished` ones in each hundred."""
    records = []
    for n, (time, (first, last)) in enumerate(spread(map(handshake, range(size)), start, seconds)):
        records += [(time, first), (time + 0.3, last)][: 1 if n % 100 < unfinished else 2]
    return records


def test_a_flash_crowd_and_a_download_raise_nothing(replay):
    download = spread([packet(protocol=TCP, length=1500)] * 30_000, 2, 1)
    lines = judged(replay, [*download, *crowd(45_000, 5, 3, unfinished=3)])
    assert (alerts(lines), seconds_with(lines, "half-open")[0]) == ([], 6)


def test_a_busy_server_does_not_hide_a_flood_around_it(replay):
    flood = spread((syn(n, f"10.1.0.{100 + n % 100}") for n in range(3000)), 5, 3)
    assert alerts(judged(replay, [*flood, *crowd(20_000, 5, 3)])) == [("syn-flood", "10.1.0.0/24")]


def test_handshakes_that_end_while_the_check_rests_are_not_unfinished(replay):
    policy = "[[monitor.policy]]\nname = 'x'\napps = ['half-open']\nwhen = 'icmp.packets > 0'"
    pings = [(second, packet(protocol=1)) for second in (4, *range(9, 20))]
    lines = judged(replay, [*pings, *crowd(9000, 5, 3)], settings=f"{policy}\nhold = 0")
    assert (alerts(lines), seconds_with(lines, "half-open")[:2]) == ([], [5, 10])


def test_full_tables_are_reported_and_hide_no_victim(replay):
    template = bytes(syn(0))
    flood = (template[:26] + (FORGED + n).to_bytes(4) + template[30:] for n in range(400_000))
    second = (syn(n, "10.2.0.9") for n in range(9000))
    settings = "[monitor.apps.accounting]\nby = 'source'\nthreshold = 500"
    talker = spread([packet(src="10.0.0.66")] * 2000, 6, 2)
    lines = judged(
        replay, [*spread(flood, 5, 3), *spread(second, 5, 3), *talker], settings=settings
    )
    victims = {("syn-flood", VICTIM), ("syn-flood", "10.2.0.9"), ("heavy-hitter", "10.0.0.66")}
    assert set(alerts(lines)) == victims
    assert min(lines[7]["overflow"][app] for app in ("half-open", "accounting")) > 50_000


@pytest.mark.parametrize(
    ("by", "expected"),
    [
        ("destination", {"to 10.1.0.9": 403, "to 10.1.0.7": 2, "to 2001:db8:100::9": 1}),
        ("destination/24/48", {"to 10.1.0.0/24": 405, "to 2001:db8:100::/48": 1}),
        ("source/8", {"from 10.0.0.0/8": 405, "from 2001:db8::/64": 1}),
        (
            "protocol, dport",
            {"ipv4 udp dport 2000": 402, "ipv4 tcp dport 80": 3, "ipv6 udp dport 2000": 1},
        ),
    ],
)
def test_accounting_by_any_key(replay, by, expected):
    frames = [packet(protocol=TCP, dport=80)] * 3 + [packet(dst="10.1.0.7")] * 2 + [packet(True)]
    settings = f"[monitor.apps.accounting]\nby = '{by}'"
    *lines, table = judged(replay, spread(frames, 1, 3), "--show", "accounting", settings=settings)
    assert {row["flow"]: row["packets"] for row in table["rows"]} == expected
    assert sum(row["bytes"] for row in table["rows"]) == sum(line["bytes"] for line in lines)


def query(n=0, client=None):
    asking = packet(src=client, dst=RESOLVER, sport=1024 + n % 60_000, dport=53, length=70)
    return asking if client else replace(asking, src=FORGED + n)


def response(asking, length=150, **fields):
    ends = {"src": asking.dst, "dst": asking.src, "sport": 53, "dport": asking.sport}
    return replace(asking, length=length, **ends, **fields)


def reflected(n, **fields):
    return response(replace(query(n, VICTIM), dst=FORGED + n % 20), length=1400, **fields)


ACKNOWLEDGEMENT = replace(query(0, VICTIM), protocol=TCP)
QUERIES = range(4500)
DNS = {
    "one client": ([query(n, "10.0.0.66") for n in QUERIES], [("dns-query-flood", RESOLVER)]),
    "forged clients": ([query(n) for n in QUERIES], [("dns-query-flood", RESOLVER)]),
    "amplification": ([reflected(n) for n in QUERIES], [("dns-amplification", VICTIM)]),
    "first fragments": (
        [reflected(n, fragment=MORE_FRAGMENTS) for n in QUERIES],
        [("dns-amplification", VICTIM)],
    ),
    "a busy resolver": ([f for n in QUERIES for f in (query(n), response(query(n), 600))], []),
    "a zone transfer": ([reflected(0, protocol=TCP), packet(), ACKNOWLEDGEMENT] * 4000, []),
    "clients behind NAT": (
        [f for n in QUERIES for f in (query(n), response(query(n, "10.0.1.1"), 600))],
        [],
    ),
}


@pytest.mark.parametrize("name", DNS)
def test_dns(replay, name):
    frames, expected = DNS[name]
    lines = judged(replay, spread(frames, 5, 3))
    assert (alerts(lines), seconds_with(lines, "dns")) == (expected, list(range(6, 18)))
    assert not any(line["blocked"] for line in lines)


def test_dns_flows_and_their_block(replay):
    flood = spread((query(n, "10.0.0.66") for n in range(600)), 5, 2)
    later = [(second + 0.5, query(0, f"10.0.0.{n}")) for second in range(7, 39) for n in (66, 67)]
    settings = "[monitor.apps.dns]\nthreshold = 250\nblock = 20"
    *lines, table = judged(replay, [*flood, *later], "--show", "dns", settings=settings)
    assert [alert["source"] for alert in lines[6]["alerts"]] == ["10.0.0.66"]
    blocked = {n: line["blocked"] for n, line in enumerate(lines) if line["blocked"]}
    assert blocked == {n: {"dns": 1} for n in range(7, 27)}
    assert seconds_with(lines, "dns") == list(range(6, 27))
    assert [tuple(row.values()) for row in table["rows"]] == [
        (320 * 84, EPOCH + 6, f"udp from 10.0.0.66 to {RESOLVER} dport 53", 320),
        (20 * 84, EPOCH + 7.5, f"udp from 10.0.0.67 to {RESOLVER} dport 53", 20),
    ]
