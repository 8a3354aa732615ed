"""The demo and the benchmark run, check what they forward, and clean up. No speed is asserted."""

import json
import os
import signal
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from harness.shunt import BINARY, wait_until

pytestmark = pytest.mark.floods

BENCH = f"{BINARY}-bench"
BRIEFLY = "--rounds 1 --milliseconds 20"
# The most for each step of `costs`. Kernels differ a little in what they inline.
INSTRUCTIONS = {
    "parse, hash, route": 3500,
    "the same for IPv6": 3500,
    "parse, hash, bridge": 6700,
    "counters and sketch": 3900,
    "filter, 100 rules": 7600,
    "conntrack and NAT": 9400,
    "a bridge on each side": 7100,
    "middlebox, one rule": 13700,
    "prefix, emulated NIC": 3300,
    "TC in place of XDP": 3900,
}


def measured(folder, arguments):
    file = folder / "results.json"
    command = [BENCH, *arguments.split(), "--json", file]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 or "target was missed" in done.stderr, done.stderr
    return json.loads(file.read_text())["results"]


def rows_of(outcome):
    return {row["contender"]: row for row in outcome["rows"]}


def test_demo():
    done = subprocess.run([BINARY, "demo"], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    for phrase in (
        "NIC",
        "host",
        "times as many",
        "takes the fast path",
        "128 of 128",
        "syn-flood 10.2.7.80",
    ):
        assert phrase in done.stdout


def test_interrupted_demo_leaves_no_daemon():
    with subprocess.Popen([BINARY, "demo"], stdout=subprocess.PIPE, text=True) as demo:
        next(line for line in demo.stdout if line.startswith("   Linux"))
        children = Path(f"/proc/{demo.pid}/task/{demo.pid}/children")
        daemon = wait_until(lambda: children.read_text().split(), "the daemon starts")[0]
        demo.send_signal(signal.SIGINT)
        assert demo.wait(60) == 1
    assert not Path(f"/proc/{daemon}").exists()


@pytest.mark.guest
@pytest.mark.every_guest
def test_a_flowtable_contends(tmp_path):
    (outcome,) = measured(tmp_path, "forward router --flows 16 --rounds 1 --milliseconds 300")
    if "nftables flowtable" not in rows_of(outcome) and "SHUNT_GUEST" not in os.environ:
        pytest.skip("needs a kernel with flowtables: use --guest 6.12")
    assert rows_of(outcome)["nftables flowtable"]["mpps"]["median"] > 0


def test_every_scenario_is_measured_on_the_fast_path(tmp_path):
    outcomes = measured(tmp_path, f"forward --flows 100 --rules 20 --size imix {BRIEFLY}")
    scenarios = {outcome["scenario"]: rows_of(outcome) for outcome in outcomes}
    assert set(scenarios) - {"vlan-gateway"} == {
        *("router", "gateway", "mixed", "ipset", "nat"),
        *("bridge", "bridge-router", "bridge-gateway", "vxlan"),
    }
    for rows in scenarios.values():
        assert min(row["mpps"]["median"] for row in rows.values()) > 0
        assert rows["shunt"]["fast_share"] > 0.9
    assert {"Linux", "nftables set", "bare redirect"} < set(scenarios["ipset"])


def test_axes_multiply_and_are_drawn(tmp_path):
    axes = "--family ipv4,ipv6 --size 64,1514 --routes 900 --destinations 9 --sources many"
    plot = tmp_path / "rates.svg"
    outcomes = measured(tmp_path, f"forward router {axes} --hook xdp,tc --plot {plot} {BRIEFLY}")
    assert [(outcome["family"], outcome["size"]) for outcome in outcomes] == [
        (family, size) for family in ("ipv4", "ipv6") for size in (64, 1514)
    ]
    texts = ["".join(element.itertext()).strip() for element in ElementTree.parse(plot).iter()]
    assert texts.count("shunt, TC") == 4


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_two_cores_are_held_against_one(tmp_path):
    [outcome] = measured(tmp_path, f"forward router --cores 2 {BRIEFLY}")
    assert [(one["against"], one["least"]) for one in outcome["targets"]] == [
        ("shunt as router", 1.8)
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("forward nat --sources many", "connections, from one source"),
        ("forward router --size 63", "expected 64 to 1514 bytes, or imix"),
        ("forward router --json /nowhere/results.json", "cannot write /nowhere/results.json"),
    ],
)
def test_what_cannot_be_measured_is_refused_with_its_reason(arguments, message):
    done = subprocess.run([BENCH, *arguments.split()], capture_output=True, text=True, timeout=60)
    assert (done.returncode != 0, message in done.stdout + done.stderr) == (True, True)


def test_latency_is_measured_for_linux_and_shunt(tmp_path):
    rows = measured(tmp_path, f"latency --load 10 {BRIEFLY}")["microseconds"]
    assert [row["contender"] for row in rows][:2] == ["Linux", "shunt"]
    assert all(0 < row["median"]["median"] <= row["percentile_99"]["median"] for row in rows)


def test_no_stage_has_outgrown_its_instructions(tmp_path):
    sizes = {row["stage"]: row["instructions"] for row in measured(tmp_path, "costs --rounds 3")}
    assert sizes.keys() == INSTRUCTIONS.keys()
    assert {stage: size for stage, size in sizes.items() if size > INSTRUCTIONS[stage]} == {}


def test_daemon_benchmark_measures_every_part(tmp_path):
    costs = measured(tmp_path, "daemon --rounds 1 --routes 1000 --rules 200 --idle-seconds 1")
    assert sum("reaction" in cost["name"] for cost in costs) == 26
    assert [cost["name"] for cost in costs if cost["value"] is None] == []


def test_offload_benchmark_forwards_with_the_prefix_already_made(tmp_path):
    assert [row["family"] for row in measured(tmp_path, "offload --rounds 2")] == ["ipv4", "ipv6"]


def test_container_benchmark_measures_the_fast_path(tmp_path):
    results = measured(tmp_path, "containers --rounds 1 --pods 3")
    *loads, arrivals = results
    assert [load["fast_share"] > 0 for load in loads] == [True] * 4
    assert arrivals["pods"] == 3


def test_monitor_benchmark_measures_every_part(tmp_path):
    results = measured(tmp_path, "monitor --rounds 1 --milliseconds 20 --flows 1000")
    figures = results
    assert (len(figures), sum(figure["target"] is not None for figure in figures)) == (37, 5)


def test_middlebox_benchmark_measures_every_scenario(tmp_path):
    results = measured(tmp_path, "middlebox --rounds 1 --milliseconds 20 --rules 1024")
    *contests, changes = results
    assert [contest["rows"][-1]["mpps"]["median"] > 0 for contest in contests] == [True] * 5
    assert changes["load_seconds"]["median"] > 0


def test_server_benchmark_measures_every_scenario(tmp_path):
    results = measured(
        tmp_path,
        "server --rounds 1 --flood-kpps 50 --bounds 100 --loads 100 "
        "--connections 300 --idle-seconds 1",
    )
    *loads, primes, idle = results
    rates = [row["thousands_a_second"]["median"] for load in loads for row in load["rows"]]
    assert [rate > 0 for rate in rates] == [True] * 8
    assert [row["busy_polling"]["median"] > 0 for row in primes["by_bound"]] == [True]
    assert [row["latency_microseconds"]["median"] > 0 for row in primes["by_load"]] == [True] * 2
    assert [row["connections"] for row in idle["rows"] if row["megabytes"] > 0] == [0, 300]


def test_stage_benchmark_measures_every_position_and_shipped_stage(tmp_path):
    rows = measured(tmp_path, "stages --rounds 1 --milliseconds 20")
    assert [row["stage"] for row in rows][2:4] == ["empty, at end", "acl"]
    assert all(abs(row["percent"]["median"]) < 100 for row in rows)
