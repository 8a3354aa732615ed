"""The demo and the benchmark run, check what they forward, and clean up. No speed is asserted."""

import json
import signal
import subprocess
from pathlib import Path

from harness.shunt import BINARY, wait_until

BENCH = f"{BINARY}-bench"


def measured(folder, arguments):
    file = folder / "results.json"
    command = [BENCH, *arguments.split(), "--json", file]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 or "target was missed" in done.stderr, done.stderr
    return json.loads(file.read_text())


def test_demo():
    done = subprocess.run([BENCH, "demo"], capture_output=True, text=True, timeout=300)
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
    with subprocess.Popen([BENCH, "demo"], stdout=subprocess.PIPE, text=True) as demo:
        next(line for line in demo.stdout if line.startswith("   Linux"))
        children = Path(f"/proc/{demo.pid}/task/{demo.pid}/children")
        daemon = wait_until(lambda: children.read_text().split(), "the daemon starts")[0]
        demo.send_signal(signal.SIGINT)
        assert demo.wait(60) == 1
    assert not Path(f"/proc/{daemon}").exists()


def test_benchmark_measures_every_contender(tmp_path):
    results = measured(tmp_path, "router --rounds 1 --milliseconds 20")
    for outcome in results:
        rates = {row["contender"]: row["mpps"]["median"] for row in outcome["rows"]}
        assert {"Linux", "shunt --offload off", "shunt --offload emulated"} < set(rates)
        assert min(rates.values()) > 0


def test_offload_benchmark_forwards_with_the_prefix_already_made():
    done = subprocess.run(
        [BENCH, "offload", "--rounds", "2"], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("offload saves") == 2


def test_firewall_benchmark_measures_every_scenario(tmp_path):
    results = measured(
        tmp_path,
        "firewall --rounds 1 --milliseconds 20 --flows 1024 --load-rules 200 --idle-seconds 1",
    )
    scenarios = [outcome["scenario"] for outcome in results["rates"]]
    assert scenarios == ["blocklist", "mixed", "ipset", "masquerade-udp", "masquerade-tcp"]
    for outcome in results["rates"]:
        assert outcome["rows"][0]["mpps"]["median"] > 0
        assert outcome["dropped"] == 0
    assert len(results["costs"]) == 5


def test_switch_benchmark_measures_the_fast_path(tmp_path):
    results = measured(tmp_path, "switch --rounds 1 --milliseconds 20")
    shares = {rates["scenario"]: rates["fast_share"] for rates in results["rates"]}
    assert {"bridge", "bridge-router", "bridge-gateway", "vxlan"} <= set(shares)
    assert min(shares.values()) > 0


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
