"""Captures as people have them."""

import gzip
import os
import pty
import random
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from harness.captures import COOKED, COOKED_2, EPOCH, ETHERNET, LOOPBACK, RAW, pcap, pcapng
from harness.frames import ICMP, ICMPV6, SYN, TCP, packet
from harness.monitor import VICTIM, spread, syn, telemetry, totals
from harness.shunt import BINARY

FRAMES = [
    packet(protocol=TCP, flags=SYN),
    packet(six=True, protocol=TCP, length=1400),
    packet(length=333),
    packet(protocol=ICMP),
    packet(six=True, protocol=ICMPV6),
]
RECORDS = [(second + n / 8, frame) for second in (0, 1, 3) for n, frame in enumerate(FRAMES)]
BUSY = {"packets": 5, "bytes": sum(len(bytes(frame)) for frame in FRAMES), "syns": 1}
BUSY |= {"tcp": 2, "udp": 1, "icmp": 2}
QUIET = dict.fromkeys(BUSY, 0)
MIXED = (ETHERNET, 9, 0), (RAW, 3, EPOCH - 9), (COOKED_2, 128 + 20, 0)

CAPTURES = {
    "pcap": pcap(RECORDS),
    "big-endian": pcap(RECORDS, order=">"),
    "nanoseconds": pcap(RECORDS, ticks=10**9),
    "big-endian nanoseconds": pcap(RECORDS, order=">", ticks=10**9),
    "cooked": pcap(RECORDS, link=COOKED),
    "cooked v2": pcap(RECORDS, link=COOKED_2),
    "raw": pcap(RECORDS, link=RAW),
    "loopback": pcap(RECORDS, link=LOOPBACK),
    "short snap length": pcap(RECORDS, snap=68),
    "pcapng": pcapng(RECORDS),
    "several interfaces": pcapng(RECORDS, interfaces=MIXED),
    "sections of both orders": pcapng(RECORDS[:7]) + pcapng(RECORDS[7:], ">", MIXED),
    "gzip": gzip.compress(pcapng(RECORDS)),
    "gzip in parts": gzip.compress(pcap(RECORDS)[:9]) + gzip.compress(pcap(RECORDS)[9:]),
}


@pytest.mark.parametrize("name", CAPTURES)
@pytest.mark.parametrize("source", ["capture", "-"])
def test_every_format_gives_the_same_lines(replay, name, source):
    done = replay(CAPTURES[name], "--json", source=source)
    assert (done.returncode, done.stderr) == (0, "")
    assert [totals([line]) for line in done.lines] == [BUSY, BUSY, QUIET, BUSY]
    assert [line["time"] - EPOCH for line in done.lines] == [0, 1, 2, 3]
    assert [line["seconds"] for line in done.lines] == [1, 1, 1, 0.5]
    assert [line["flows"] for line in done.lines] == [5, 5, 0, 5]


def test_tags_huge_frames_and_scraps(replay):
    plain = bytes(FRAMES[0])
    tagged = [plain[:12] + tags + plain[12:] for tags in (b"\x81\0\0\5", b"\x88\xa8\0\5\x81\0\0\6")]
    # Segmentation offload leaves the length at 0.
    huge = (plain[:16] + bytes(2) + plain[18:]).ljust(200_000, b"\0")
    frames = [plain, *tagged, huge, plain[:20], plain[:14]]
    [line] = replay(pcap([*spread(frames, 0, 1), (0.9, b"abc")]) + bytes(4096), "--json").lines
    assert (line["packets"], line["syns"], line["flows"]) == (7, 4, 1)
    assert line["bytes"] == sum(map(len, frames)) + 14


@pytest.mark.parametrize("name", ["pcap", "pcapng", "gzip"])
def test_a_cut_off_file_gives_its_results_and_a_warning(replay, name):
    capture = gzip.compress(pcap(RECORDS), compresslevel=0) if name == "gzip" else CAPTURES[name]
    done = replay(capture[:-30], "--json")
    assert (done.returncode, totals(done.lines)["packets"]) == (0, len(RECORDS) - 1)
    assert "cut off" in done.stderr


def test_damage_anywhere_ends_in_results_or_an_error(replay):
    dice = random.Random(1)
    for _ in range(30):
        capture = bytearray(CAPTURES[dice.choice(["pcap", "several interfaces"])])
        for _ in range(dice.choice([1, 9])):
            capture[dice.randrange(300)] = dice.choice([0, 0x7F, 0xFF])
        done = replay(bytes(capture), settings="policy = []")
        assert done.returncode == 0 or done.stderr.startswith("error: cannot read"), done.stderr


@pytest.mark.parametrize(
    ("capture", "said"),
    [
        (b"", "it is empty"),
        (b"time,source\n" * 9, "pcap or pcapng"),
        (b"\x28\xb5\x2f\xfd" * 9, "only gzip"),
        (pcapng(RECORDS, interfaces=[(127, 6, 0)]), "link type 127"),
    ],
    ids=["empty", "text", "zstd", "radio"],
)
def test_what_cannot_be_read_is_named(replay, capture, said):
    done = replay(capture)
    assert (done.returncode, done.stdout) == (1, "")
    assert said in done.stderr


def test_an_interface_of_another_kind_is_skipped(replay):
    done = replay(pcapng(RECORDS[:10], interfaces=[MIXED[0], (127, 6, 0)]), "--json")
    assert totals(done.lines)["packets"] == 5
    assert "5 packets were skipped" in done.stderr


def test_unordered_times_and_gaps(replay):
    year = 365 * 86400
    times = [0, 0.99, 1.01, 0.98, 1.02, year + 0.5, year + 0.6, 5, 6.5]
    done = replay(pcap([(time, packet()) for time in times]), "--json")
    busy = [(line["time"] - EPOCH, line["packets"]) for line in done.lines if line["packets"]]
    assert busy == [(0, 2), (1, 3), (year, 2), (5, 1), (6, 1)]
    assert len(done.lines) < 100
    assert "goes back" in done.stderr


def test_packets_and_telemetry_give_the_same_metrics(replay):
    dice = random.Random(2)
    kinds = [frame for frame in FRAMES if not frame.six]
    frames = [replace(dice.choice(kinds), sport=dice.randrange(1, 9)) for _ in range(300)]
    as_packets = replay(pcap(spread(frames, 0, 3)), "--json", "--show", "accounting").lines
    capture = pcap(spread(map(telemetry, frames), 0, 3))
    as_records = replay(capture, "--json", "--telemetry", "--show", "accounting").lines
    flows = [(f.protocol, f.sport * (f.protocol != ICMP)) for f in frames]
    expected = [len(set(flows[start : start + 100])) for start in (0, 100, 200)]
    assert [line["flows"] for line in as_packets[:-1]] == expected
    assert as_records == as_packets
    assert totals(replay(capture, "--json").lines)["udp"] == 300


def test_flows_are_counted_for_each_interval(replay):
    sizes = [100, 1000, 10_000, 100_000, 300]
    records = [r for start, n in enumerate(sizes) for r in spread(map(syn, range(n)), start, 0.9)]
    lines = replay(pcap(records), "--json", settings="policy = []").lines
    assert [line["packets"] for line in lines] == sizes
    # Five standard errors.
    assert [line["flows"] for line in lines] == [pytest.approx(n, rel=0.06) for n in sizes]


def test_the_picture_marks_triggers_and_alerts(replay, tmp_path):
    capture = pcap([*spread(map(syn, range(3000)), 0, 3), (20, packet())])
    done = replay(capture, "--svg", "picture.svg")
    assert f"ALERT syn-flood {VICTIM}" in done.stdout
    picture = ElementTree.parse(tmp_path / "picture.svg")
    labels = {text.strip() for text in picture.getroot().itertext()}
    assert {"half-open starts", f"syn-flood {VICTIM}", "half-open stops"} <= labels
    odd = "<b> & Zoë"
    policy = f"[[monitor.policy]]\nname = '{odd}'\napps = ['dns']\nwhen = 'syns > 1'"
    replay(capture, "--svg", "odd.svg", settings=policy)
    assert f"{odd} starts" in "".join(ElementTree.parse(tmp_path / "odd.svg").getroot().itertext())
    (tmp_path / "link").hardlink_to(tmp_path / "capture")
    assert [replay(capture, "--svg", same).returncode for same in ("./capture", "link")] == [2, 2]
    assert (tmp_path / "capture").read_bytes() == capture


def test_progress_shows_on_a_terminal(tmp_path):
    (tmp_path / "capture").write_bytes(CAPTURES["pcap"])
    screen, terminal = pty.openpty()
    command, settings = [BINARY, "replay", tmp_path / "capture"], {"TERM": "xterm"}
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, env=settings, check=True)
    assert b"left" in os.read(screen, 1 << 16)
    os.close(screen)
    os.close(terminal)
