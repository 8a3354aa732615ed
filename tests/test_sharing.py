"""Sharing the XDP hook with xdp-tools, through libxdp's dispatcher."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from harness import bpffs
from harness.device import drain
from harness.packets import udp, v4
from harness.shunt import BINARY, FAST

pytestmark = [
    pytest.mark.guest,
    pytest.mark.skipif(
        "SHUNT_GUEST" not in os.environ,
        reason="needs freplace, and a bpffs that is the test's own: use --guest",
    ),
]

FILTER = "xdp-filter load eth0 --features udp && xdp-filter port 53 --proto udp"


@pytest.fixture(autouse=True)
def guests_own_bpffs():
    bpffs.uncover()
    yield
    # ip makes xdp a link to tc.
    subprocess.run(["rm", "-rf", "ip", "tc", "xdp", "xdp-filter"], cwd=bpffs.PATH, check=True)
    bpffs.cover()


def crossing(device):
    """Which of a packet to port 53 and one to port 54 get through."""
    drain(device.wire_tap)
    for port in (53, 54):
        device.send(bytes(v4(udp(dport=port))), 0)
    return [frame[37] for _, frame in drain(device.wire_tap) if frame[12:14] == b"\x08\x00"]


def members(device):
    status = device.router.run("xdp-loader status eth0")
    return [line.split()[2] for line in status.splitlines() if line.strip().startswith("=>")]


@pytest.mark.parametrize("first", ["shunt", "xdp-filter"])
def test_beside_xdp_filter(device, shunt, first):
    def start():
        shunt.start("eth0 --hook xdp")

    for step in [start, FILTER] if first == "shunt" else [FILTER, start]:
        step() if callable(step) else device.router.run(step)
    shunt.run("sync")
    assert members(device) == ["xdpfilt_alw_udp", "shunt_xdp"]
    assert (crossing(device), shunt.paths()) == ([54], {FAST: 1})

    shunt.end(signal.SIGKILL)
    start()
    assert members(device) == ["xdpfilt_alw_udp", "shunt_xdp"]
    assert (crossing(device), shunt.paths()) == ([54], {FAST: 1})

    shunt.run("stop")
    assert (members(device), crossing(device)) == (["xdpfilt_alw_udp"], [54])


def test_the_program_with_rules_takes_its_place_in_the_dispatcher(device, shunt):
    shunt.start("eth0 --hook xdp")
    for command in [
        "iptables -A FORWARD -p udp --dport 53 -j DROP",
        "iptables -t raw -A PREROUTING -j NOTRACK",
        "iptables -A FORWARD -m conntrack --ctstate INVALID -j DROP",
    ]:
        device.router.run(command)
    shunt.run("sync")
    assert members(device) == ["shunt_xdp_rules"]
    assert (crossing(device), shunt.paths()) == ([54], {FAST: 2})


def test_alone_in_the_dispatcher_it_leaves_nothing_behind(device, shunt):
    shunt.start("eth0 --hook xdp")
    assert members(device) == ["shunt_xdp"]
    device.send(bytes(v4()) + bytes(10), 0)
    assert shunt.paths() == {"padding": 1}
    shunt.end(signal.SIGKILL)
    shunt.run("stop")
    assert (shunt.attached(), list(Path("/sys/fs/bpf/xdp").glob("dispatch*"))) == ({}, [])


def test_a_prefix_is_never_shown_to_another_program(device, shunt):
    shunt.start("eth0 --hook xdp")
    shunt.end(signal.SIGTERM)
    shunt.start("eth0 --hook xdp --offload emulated")
    assert (members(device), crossing(device), shunt.paths()) == ([], [53, 54], {FAST: 2})
    shunt.run("stop")

    device.router.run(FILTER)
    refused = shunt.attempt("run eth0 --hook xdp --offload emulated")
    assert (refused.returncode, "xdpfilt_alw_udp" in refused.stderr) == (1, True)
    assert crossing(device) == [54]


def test_without_a_lasting_bpffs_a_dispatcher_is_left_alone(device, shunt):
    device.router.run(FILTER)
    private = f"mount -t bpf bpf /sys/fs/bpf && exec {BINARY} run eth0 --hook xdp"
    refused = device.router.attempt(["unshare", "--mount", "sh", "-c", private])
    assert (refused.returncode, "xdp_dispatcher" in refused.stderr) == (1, True)
    assert crossing(device) == [54]
