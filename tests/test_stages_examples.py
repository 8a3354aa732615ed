"""The examples in host/stages/, and the manual's."""

import contextlib
import re
import subprocess
import time
from collections import Counter

import pytest

from harness.firewall import both
from harness.frames import MORE_FRAGMENTS, TCP, packet
from harness.shunt import FAST, ROOT, wait_until
from harness.stages import DROPPED, EXAMPLES, MODES, Fate, dropping, places, routed, running_lab

RATE, BURST = 1000, 100
# The most by which the kernel's coarse clock lags.
TICK = 0.01


@pytest.mark.parametrize("mode", MODES)
def test_the_rate_limiter_holds_back_only_the_loud(mode):
    with running_lab(mode) as lab:
        report = lab.json(f"stage add {EXAMPLES}/rate_limit.c --dev eth0")
        assert places(report) == {"eth0": "host"}
        loud4 = [bytes(packet())] * 1000
        loud6 = [bytes(packet(True, src=f"2001:db8::{n + 2:x}")) for n in range(1000)]
        quiet = [packet(src="10.0.0.3"), packet(True, src="2001:db8:0:1::3")] * 20
        passed = 0
        for loud in (loud4, loud6):
            began = time.monotonic()
            fate = lab.send(loud + quiet)
            most = BURST + 1 + RATE * (time.monotonic() - began + TICK)
            others = Counter(fate.left) - Counter(map(routed, quiet))
            assert len(fate.left) - others.total() == len(quiet)
            assert BURST <= others.total() <= most
            passed += others.total()
        assert lab.counters("rate_limit") == {("over_limit", 0): 2000 - passed}
        assert lab.paths() == {FAST: passed + 2 * len(quiet), DROPPED: 2000 - passed}

        time.sleep(BURST / RATE + 2 * TICK)
        lab.expect(both() * BURST, FAST)


@pytest.fixture(scope="module")
def receiver(tmp_path_factory):
    binary = tmp_path_factory.mktemp("receiver") / "receiver"
    options = ["-Wall", "-Wextra", "-Werror", "-o", binary]
    subprocess.run(["cc", *options, EXAMPLES / "receiver.c"], check=True)
    return binary


@contextlib.contextmanager
def listening(lab, receiver, map_id):
    """Yields a function for the frames so far."""
    output = lab.folder / "frames"
    with output.open("w") as frames:
        command = [receiver, "eth0", "0", str(map_id)]
        process = lab.router.spawn(command, stdout=frames, stderr=subprocess.PIPE, text=True)
    with process:
        try:
            assert process.stderr.readline() == "receiver: listening\n"
            yield lambda: list(map(bytes.fromhex, output.read_text().split("\n")[:-1]))
        finally:
            process.terminate()


@pytest.mark.parametrize(("mode", "at"), [("xdp", "start"), ("emulated", "start"), ("xdp", "end")])
def test_chosen_packets_go_to_a_program_while_it_listens(receiver, mode, at):
    chosen = both(dport=7777, length=300)
    with running_lab(mode) as lab:
        lab.run(f"stage add {EXAMPLES}/divert.c --dev eth0 --at {at}")
        lab.expect(chosen, FAST)
        map_id = lab.stages()["divert"]["maps"]["sockets"]
        assert f"map sockets has id {map_id}" in lab.run("stage list")

        as_taken = [routed(one)[1] if at == "end" else bytes(one) for one in chosen]
        with listening(lab, receiver, map_id) as received:
            # More in all than the receiver has frames for.
            for count in (600, 1200):
                assert lab.send(chosen * 300) == Fate([], 0)
                wait_until(lambda count=count: len(received()) >= count, "they arrive", 10)
            assert received() == as_taken * 600
            others = both() + both(dport=7777, protocol=TCP)
            lab.expect([*others, packet(dport=7777, fragment=MORE_FRAGMENTS)], FAST)
        lab.expect(chosen, FAST)


def test_a_stage_for_af_xdp_moves_its_port_off_tc_unless_it_would_overtake_another():
    with running_lab("tc") as lab:
        lab.add("first", dropping(19))
        done = lab.attempt(f"stage add {EXAMPLES}/divert.c --dev eth0")
        assert (done.returncode, "XDP" in done.stderr) == (1, True), done.stderr
        lab.expect(both(dport=19), DROPPED)
        lab.run("stage remove first")
        lab.run(f"stage add {EXAMPLES}/divert.c --dev eth0")
        assert set(lab.shunt.attached()) == {"eth0"}
        assert lab.send(both()).left == sorted(map(routed, both()))


def test_the_manual_leads_from_an_empty_file_to_a_running_stage():
    manual = (ROOT / "docs/stages.md").read_text()
    source = re.search(r"```c\n(.*?)```", manual, re.DOTALL)[1]
    session = re.search(r"```console\n(\$ shunt stage add no_telnet.*?)```", manual, re.DOTALL)[1]
    (add, added), (count, counted), (remove, removed) = re.findall(
        r"^\$ shunt (.*)\n([^$]*)", session, re.MULTILINE
    )
    telnet = both(protocol=TCP, dport=23)
    with running_lab("xdp") as lab:
        lab.write("no_telnet.c", source)
        assert re.sub(r"id \d+", "id 412", lab.run(add)) == added
        lab.expect(telnet, DROPPED)
        lab.expect(both(dport=23) + both(protocol=TCP), FAST)
        assert lab.run(count) == counted
        assert lab.run(remove) == removed
        lab.expect(telnet, FAST)
