"""`shunt capture` shows what the fast path did, byte for byte, and leaves nothing behind."""

import contextlib
import json
import signal
import subprocess
import time

import pytest
from scapy.utils import rdpcap

from harness.packets import sized, udp, v4, v6
from harness.shunt import BINARY, FAST, wait_until
from harness.switch import across, tagged
from harness.tools import need, output, running, send

DROP = "iptables -A FORWARD -p udp --dport 9 -j DROP"


@contextlib.contextmanager
def capturing(shunt, *arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with running(shunt.namespace, BINARY, "capture", *arguments, **pipes) as process:
        assert "capturing" in process.stderr.readline()
        yield process


def finished(process):
    process.send_signal(signal.SIGINT)
    printed, said = process.communicate(timeout=30)
    assert process.returncode == 0, said
    return printed.splitlines()


def instructions(shunt):
    return shunt.interfaces()["eth0"]["instructions"]


def test_tcpdump_and_wireshark_read_both_frames_and_the_verdict(hooked, tmp_path):
    need("tshark", "tcpdump")
    hooked.configure(DROP)
    frames, file = [v4(), sized(v6, 1500), v4(udp(dport=9))], tmp_path / "fast.pcapng"
    with capturing(hooked.shunt, "-w", file) as capture:
        left = [hooked.expect(frame, FAST).left for frame in frames]
        hooked.expect(v4(ttl=1), "ttl")
        finished(capture)
    saved = rdpcap(str(file))
    assert [bytes(one) for one in saved] == [
        whole
        for frame, out in zip(frames, left, strict=True)
        for whole in (bytes(frame), *(f for _, f in out))
    ]
    assert abs(saved[0].time - time.time()) < 300
    fields = ["frame.interface_name", "frame.packet_flags_direction", "frame.comment"]
    shown = output("tshark", "-r", file, "-T", "fields", *(f"-e{field}" for field in fields))
    pair = ["eth0\t0x00000001\tforwarded to eth1", "eth1\t0x00000002\tforwarded from eth0"]
    assert shown.splitlines() == [*pair, *pair, "eth0\t0x00000001\tdropped"]
    with file.open("rb") as stream:
        assert len(output("tcpdump", "-nr", "-", stdin=stream).splitlines()) == 5
    assert file.stat().st_mode & 0o077 == 0


@pytest.mark.every_guest
@pytest.mark.guest
def test_a_filter_chooses_and_slow_packets_come_with_their_reason(hooked):
    wanted = [v4(udp(dport=53)), v4(udp(sport=53)), v4(udp(dport=53), ttl=1)]
    others = [v4(), v6(udp(dport=53)), v4(udp(dport=53), dst="10.2.0.9")]
    with capturing(hooked.shunt, "--slow", "--json", "host", "10.1.0.0/16", "port 53") as capture:
        hooked.send(others + wanted)
        lines = list(map(json.loads, finished(capture)))
    assert [line["frame"] for line in lines] == [bytes(frame).hex() for frame in wanted]
    assert [(line["fate"], line["egress"], line["reason"]) for line in lines] == [
        ("forwarded", "eth1", None),
        ("forwarded", "eth1", None),
        ("linux", None, "ttl"),
    ]


def test_a_tag_is_where_it_was_on_the_wire(switch):
    frame = tagged(across()[0], 7)
    with capturing(switch.shunt, "--slow", "--json") as capture:
        switch.send([frame])
        assert bytes(frame).hex() in [json.loads(line)["frame"] for line in finished(capture)]


@pytest.mark.parametrize("offload", ["off", "emulated"])
def test_it_is_free_again_however_it_ends(device, shunt, offload):
    shunt.start(f"--hook xdp --offload {offload}")
    usual = instructions(shunt)
    with capturing(shunt):
        assert instructions(shunt) != usual
        assert "another capture" in shunt.attempt("capture").stderr
    wait_until(lambda: instructions(shunt) == usual, "the usual program is back")

    with capturing(shunt, "-c", "1") as capture:
        send(device, [v4()] * 3)
        (line,) = capture.communicate(timeout=30)[0].splitlines()
    assert line.endswith("eth0 udp 10.0.0.2:1000 > 10.1.0.9:2000, 50 bytes: forwarded to eth1")
    wait_until(lambda: instructions(shunt) == usual, "the usual program is back")


def test_a_reader_that_stalls_loses_records_but_no_packet(device, shunt):
    shunt.start()
    frames = [bytes(sized(v4, 1500))] * 12_000
    with capturing(shunt, "-w", "/dev/null") as capture:
        capture.send_signal(signal.SIGSTOP)
        send(device, frames)
        capture.send_signal(signal.SIGCONT)
        assert shunt.paths()[FAST] == len(frames)
        shunt.end(signal.SIGTERM)
        said = capture.communicate(timeout=30)[1]
    kept, _, _, lost = said.replace(",", "").split()[:4]
    assert (int(kept) + int(lost), int(lost) > 0) == (len(frames), True)
    assert "the daemon has ended" in said


@pytest.mark.parametrize(
    ("arguments", "status", "named"),
    [
        ("prot 6", 2, "found `prot`"),
        ("-w /absent/file", 1, "/absent/file"),
        ("-w /dev/full", 1, "No space"),
    ],
)
def test_mistakes_are_named(shunt, arguments, status, named):
    shunt.start()
    done = shunt.attempt(f"capture {arguments}")
    assert (done.returncode, named in done.stderr) == (status, True), done.stderr
