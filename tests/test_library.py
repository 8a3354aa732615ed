"""The host library, through its two examples."""

import json
import subprocess

import pytest

from harness.packets import v4
from harness.shunt import ROOT
from harness.tools import output, running, send

RELEASE = ROOT / "target/release"


@pytest.fixture(scope="module")
def in_c(tmp_path_factory):
    binary = tmp_path_factory.mktemp("c") / "accelerate"
    flags = ["-Wall", "-Wextra", "-Werror", f"-I{ROOT}/host/c/include", "-o", binary]
    links = [f"-L{RELEASE}", f"-Wl,-rpath,{RELEASE}", "-lshunt"]
    output("cc", *flags, ROOT / "host/c/examples/accelerate.c", *links)
    return binary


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
    lines = lines_of(device, shunt, RELEASE / "examples/accelerate", 3)
    assert lines[0].endswith(" links")
    assert lines[-1] == "5 packets were fast, and the stage counted 5"


def test_the_c_example(device, shunt, in_c):
    *texts, last = lines_of(device, shunt, in_c, 3, '{"hook": "xdp"}')
    configuration, plan, status = map(json.loads, texts)
    (link,) = [link for link in configuration["links"] if link["name"] == "eth1"]
    assert (link["ifindex"], link["kind"], link["mtu"], link["up"]) == (11, "veth", 1500, True)
    assert plan == shunt.json("plan --hook xdp")
    assert [one["hook"] for one in status["interfaces"] if one["fast"]] == ["xdp"]
    assert last == "5 packets were fast"


def test_c_gets_the_cause_of_a_failure(device, shunt, in_c):
    assert "unknown field `hok`" in device.router.attempt([in_c, "1", '{"hok": 1}']).stderr
    shunt.start()
    assert "already running" in device.router.attempt([in_c, "1"]).stderr
