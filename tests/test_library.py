"""The host library, through its two examples."""

import json
import signal
import subprocess

import pytest

from harness.device import drain
from harness.packets import v4
from harness.shunt import RELEASE
from harness.tools import c_example, running, send

# For so long an example runs, and must be sent its packets.
SECONDS = 6


def lines_of(device, shunt, *command):
    """Runs an example, which has the namespace to itself and cleans up."""
    with running(device.router, *command, stdout=subprocess.PIPE) as example:
        lines = []
        while (line := example.stdout.readline()) != "running\n":
            assert line, "it has ended"
            lines.append(line.strip())
        send(device, [v4()] * 5)
        assert "already running" in shunt.attempt("run").stderr
        lines += example.stdout.read().splitlines()
        assert example.wait(60) == 0
    assert (shunt.attached(), shunt.state_files()) == ({}, [])
    assert device.router.run("tc filter show dev eth0 ingress") == ""
    return lines


def test_the_rust_example(device, shunt):
    lines = lines_of(device, shunt, RELEASE / "examples/accelerate", SECONDS)
    assert lines[0].endswith(" links")
    assert lines[-1] == "5 packets were fast, and the stage counted 5"


def test_the_c_example(device, shunt):
    *texts, last = lines_of(device, shunt, c_example("accelerate"), SECONDS, '{"hook": "xdp"}')
    configuration, plan, status = map(json.loads, texts)
    (link,) = [link for link in configuration["links"] if link["name"] == "eth1"]
    assert (link["ifindex"], link["kind"], link["mtu"], link["up"]) == (11, "veth", 1500, True)
    assert plan == shunt.json("plan --hook xdp")
    assert [one["hook"] for one in status["interfaces"] if one["fast"]] == ["xdp"]
    assert last == "5 packets were fast"


def test_c_gets_the_cause_of_a_failure(device, shunt):
    command = [c_example("accelerate"), "1"]
    assert "unknown field `hok`" in device.router.attempt([*command, '{"hok": 1}']).stderr
    shunt.start()
    assert "already running" in device.router.attempt(command).stderr


def test_an_engine_takes_over_the_rules_that_a_daemon_has_left(device, shunt):
    shunt.start("")
    for command in ("rule enable eth0", "rule add udp-dport 2000 drop"):
        shunt.run(command)
    shunt.end(signal.SIGTERM)
    drain(device.wire_tap)
    assert lines_of(device, shunt, c_example("accelerate"), SECONDS)[-1] == "5 packets were fast"
    assert [frame for _, frame in drain(device.wire_tap) if frame[12:14] == b"\x08\0"] == []


@pytest.mark.parametrize("language", ["rust", "c"])
def test_an_example_that_was_killed_starts_again(device, shunt, language):
    example = c_example("accelerate") if language == "c" else RELEASE / "examples/accelerate"
    with running(device.router, example, 60, stdout=subprocess.PIPE) as first:
        assert "running\n" in first.stdout
    assert lines_of(device, shunt, example, SECONDS)[-1].startswith("5 packets were fast")
