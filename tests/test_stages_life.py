"""Stages come and go under traffic, and outlive the daemon."""

import contextlib
import signal
from collections import Counter

import pytest

from harness.firewall import both
from harness.frames import packet
from harness.shunt import FAST
from harness.stages import (
    DROPPED,
    MODES,
    Fate,
    Lab,
    dropping,
    needs_p4c,
    places,
    routed,
    running_lab,
)
from harness.streams import Paced

UNWANTED = packet(dport=19)
FROM_SCRATCH = """\
#include <core.p4>
#include <ebpf_model.p4>

header ethernet_t { bit<48> to; bit<48> from; bit<16> kind; }
header ipv4_t { bit<8> first; bit<64> unused; bit<8> protocol; bit<16> sum; bit<64> addresses; }
header udp_t { bit<16> sport; bit<16> dport; }
struct headers_t { ethernet_t ethernet; ipv4_t ipv4; udp_t udp; }

parser read(packet_in frame, out headers_t h) {
    state start {
        frame.extract(h.ethernet);
        transition select(h.ethernet.kind) { 0x800: ipv4; default: accept; }
    }
    state ipv4 {
        frame.extract(h.ipv4);
        transition select(h.ipv4.protocol) { 17: udp; default: accept; }
    }
    state udp { frame.extract(h.udp); transition accept; }
}

control judge(inout headers_t h, out bool pass) {
    apply { pass = !(h.udp.isValid() && h.udp.dport == 19); }
}

ebpfFilter(read(), judge()) main;
"""
SETTINGS = '[[stage]]\nfile = "acl"\nname = "edge"\ndev = ["eth0"]\nentries = "edge.entries"\n'
DENY = "add ipv4 protocol=17 destination_port=19 deny\n"


def numbered(template, number):
    return packet(dport=template.dport, payload=number.to_bytes(4))


def traffic(lab):
    """Each message is one packet that is wanted, and one that is not."""

    def send(number):
        for template in (packet(), UNWANTED):
            lab.device.send(bytes(numbered(template, number)), 0)

    return Paced(send)


def arrivals(left, template, numbers):
    """How often each of `numbers` is among what `left`, intact."""
    return {left[routed(numbered(template, number))] for number in numbers}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("file", ["filter.c", pytest.param("filter.p4", marks=needs_p4c)])
def test_a_filter_comes_and_goes_under_traffic(mode, file):
    with running_lab(mode) as lab:
        lab.write(file, FROM_SCRATCH if file.endswith("p4") else dropping(19))
        lab.write("stricter.c", dropping(19))
        with traffic(lab) as stream:
            before = stream.more(20)
            lab.run(f"stage add {file}")
            first = stream.more(20).start
            lab.run("stage add stricter.c --name filter --replace --place host")
            during = range(first, stream.more(20).stop)
            lab.run("stage remove filter")
            after = stream.more(20)
        left = Counter(lab.left())
        assert arrivals(left, packet(), range(stream.sent)) == {1}
        assert [arrivals(left, UNWANTED, when) for when in (before, during, after)] == [
            {1},
            {0},
            {1},
        ]
        assert lab.paths() == {FAST: left.total(), DROPPED: 2 * stream.sent - left.total()}


@pytest.mark.parametrize("mode", [pytest.param("xdp", marks=pytest.mark.guest), "tc", "emulated"])
def test_a_stage_at_start_outlives_the_daemon(mode):
    with running_lab(mode) as lab:
        lab.run("stage add acl --entries -", input=DENY)
        lab.run("stage table add acl ipv6 destination_port=19 deny")
        lab.add("late", dropping(20), "--at end")
        lab.expect(both(dport=19) + both(dport=20), DROPPED)
        stages, tables = lab.stages(), lab.run("stage table list acl")

        lab.shunt.end(signal.SIGKILL)
        assert lab.send(both(dport=19)) == Fate([], 0)
        assert lab.send(both()).left == sorted(map(routed, both()))
        lab.start()
        # This ends the lease at once.
        lab.shunt.end(signal.SIGTERM)
        assert lab.send(both(dport=19)) == Fate([], 0)
        assert lab.send(both(dport=20)) == Fate(sorted(map(routed, both(dport=20))), 2)
        assert "acl" in lab.run("plan")

        lab.start()
        assert (lab.stages(), lab.run("stage table list acl")) == (stages, tables)
        lab.expect(both(dport=19) + both(dport=20), DROPPED)
        assert lab.counters("acl") == {("denied", 4): 4, ("denied", 6): 4}

        lab.run("stop")
        lab.shunt.process.wait(60)
        assert lab.shunt.state_files() == []
        assert lab.send([UNWANTED]) == Fate([routed(UNWANTED)], 1)


@pytest.mark.parametrize("mode", ["tc", "emulated"])
def test_the_settings_are_in_force_from_the_first_fast_packet_and_across_restarts(mode):
    with contextlib.closing(Lab(mode)) as lab:
        lab.write("etc/edge.entries", DENY)
        lab.write("etc/own.c", dropping(20))
        config = lab.write("etc/shunt.toml", SETTINGS + '[[stage]]\nfile = "own.c"\nat = "end"\n')
        with traffic(lab) as stream:
            stream.more(5)
            lab.start(f"--config {config}")
            stream.more(20)
        assert arrivals(Counter(lab.left()), packet(), range(stream.sent)) == {1}
        # Each unwanted packet that came behind a fast one was dropped.
        paths = lab.paths()
        assert 20 <= paths[FAST] <= paths[DROPPED]

        with traffic(lab) as stream:
            lab.shunt.end(signal.SIGKILL)
            lab.start(f"--config {config}")
            stream.more(20)
        left = Counter(lab.left())
        assert arrivals(left, packet(), range(stream.sent)) == {1}
        assert arrivals(left, UNWANTED, range(stream.sent)) == {0}
        assert {name: stage["at"] for name, stage in lab.stages().items()} == {
            "edge": "start",
            "own": "end",
        }

        lab.shunt.end(signal.SIGTERM)
        lab.write("etc/edge.entries", DENY.replace("19", "21"))
        lab.write("etc/shunt.toml", SETTINGS)
        lab.start(f"--config {config}")
        lab.expect([UNWANTED, packet(dport=20)], FAST)
        lab.expect([packet(dport=21)], DROPPED)


def test_a_stage_needs_no_fast_path_and_reaches_a_port_that_comes_later():
    with running_lab("tc") as lab:
        lab.router.sysctl({"ipv4/ip_forward": 0, "ipv6/conf/all/forwarding": 0})
        lab.add("filter", dropping(19))
        lab.device.add_ports([3])
        lab.run("sync")
        assert set(places(lab.stages()["filter"])) == {f"eth{n}" for n in range(4)}
        lab.expect([packet(port=n, dst=f"10.0.{n}.1", dport=19) for n in (0, 3)], DROPPED)
