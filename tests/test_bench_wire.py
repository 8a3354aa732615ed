"""The DPDK generators drive a router, in namespaces and from a testbed file."""

import json
import os
import shutil
import subprocess

import pytest

from harness.namespace import Namespace
from harness.shunt import BINARY

pytestmark = pytest.mark.floods

BENCH = f"{BINARY}-bench"
BRIEFLY = ["--rounds", "1", "--seconds", "1"]
NARROW = "tc qdisc add dev right root tbf rate 10mbit burst 64k limit 64k"
PKTGEN = pytest.mark.skipif(not shutil.which("pktgen"), reason="there is no pktgen on PATH")
GENERATORS = ["testpmd", pytest.param("pktgen", marks=PKTGEN)]


@pytest.fixture
def wire(tmp_path):
    """Runs the benchmark on two namespaces that stand for a testbed's machines."""
    generator, router = Namespace(), Namespace()
    generator.run("sysctl net.ipv6.conf.default.disable_ipv6=1")
    for near, far in (("out", "left"), ("back", "right")):
        generator.run(f"ip link add {near} up type veth peer {far} netns {router.path}")
    generator.run("ethtool -K back gro on")

    def run(*arguments, ports=("left", "right"), **settings):
        settings |= {"shell": ["nsenter", f"--net={router.path}"], "ports": ports}
        lines = [
            "[generator]",
            'ports = ["net_af_packet0,iface=out", "net_af_packet1,iface=back"]',
            f"cores = {sorted(os.sched_getaffinity(0))[:2]}",
            "[router]",
            f'shunt = "{BINARY}"',
            *(f"{key} = {json.dumps(value)}" for key, value in settings.items()),
        ]
        testbed, results = tmp_path / "test bed.toml", tmp_path / "results.json"
        testbed.write_text("\r\n".join(lines))
        command = [BENCH, "wire", "forward", "--testbed", testbed, "--json", results]
        done = generator.attempt([*command, *BRIEFLY, *arguments])
        return json.loads(results.read_text())["results"] if done.returncode == 0 else done.stderr

    yield run
    generator.close()
    router.close()


@pytest.mark.parametrize("generator", GENERATORS)
def test_frames_are_forwarded_and_records_consumed(tmp_path, generator):
    file = tmp_path / "results.json"
    command = [BENCH, "wire", "--generator", generator, "--size", "imix", "--json", file]
    done = subprocess.run([*command, *BRIEFLY], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    rows = json.loads(file.read_text())["results"]
    assert [(row["work"], row["contender"]) for row in rows] == [
        ("forward", "Linux"),
        ("forward", "shunt"),
        ("telemetry", "shunt"),
    ]
    assert min(row["rounds"][0]["trials"][0]["received"] for row in rows) > 0
    # No packet socket fills a link of 10 Gbit/s.
    assert "the generator was the limit" in done.stdout


@pytest.mark.parametrize("generator", GENERATORS)
def test_a_narrow_router_is_named_as_the_limit(wire, generator):
    (row,) = wire("--generator", generator, "--contender", "linux", setup=NARROW)
    (search,) = row["rounds"]
    assert search["limit"] == "router"
    # The bucket and the queue come on top of the rate.
    assert 0 < search["rate"] < (10e6 / 8 + 2 * 65536) / 64
    assert (row["median"] is not None) == (generator == "pktgen")


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"ports": ("left", "it's absent")}, "it's absent"),
        ({"ports": ("right", "left")}, "in the right order"),
        ({"options": ["--hook", "sideways"]}, "sideways"),
        ({"setup": NARROW, "options": ["--hook", "xdp"]}, "fast path"),
    ],
)
def test_a_wrong_testbed_is_explained(wire, settings, named):
    assert named in wire("--generator", "testpmd", "--contender", "shunt", **settings)
