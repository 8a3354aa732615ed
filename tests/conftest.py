import contextlib
import json
import os
import subprocess
import sys
import zlib

import pytest

from harness import bpffs
from harness.device import Device
from harness.namespace import Namespace
from harness.programs import bystander
from harness.shunt import BINARY, ROOT, Shunt
from harness.switch import make_bridge
from harness.twins import Twins

GUESTS = ["6.12", "6.1"]
GUEST = os.environ.get("SHUNT_GUEST")
OFFLOAD_MODES = ["off", "emulated"]
HOOKS = ["xdp", "tc"]


def pytest_addoption(parser):
    parser.addoption("--seeds", type=int, default=12, help="configurations in the random test")
    parser.addoption(
        "--firewall-cases", type=int, default=15_000, help="packets in the random firewall test"
    )
    parser.addoption("--changes", type=int, default=150, help="changes in each churn test")
    parser.addoption("--previous", metavar="BINARY", help="the shunt that churn upgrades from")
    parser.addoption("--faults", type=int, default=12, help="calls of each kind that fail in turn")
    parser.addoption("--guest", choices=GUESTS, help="run the tests in QEMU, on this kernel")
    parser.addoption(
        "--one-in",
        type=int,
        default=1,
        metavar="N",
        help="run one in N tests of `twins`, and up to one in 3 of the others",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    if config.option.guest and not GUEST:
        guest = [sys.executable, ROOT / "scripts/guest.py", config.option.guest]
        os.execv(
            sys.executable, [*guest, sys.executable, "-m", "pytest", *config.invocation_params.args]
        )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if {"twins", "shared_twins"} & set(item.fixturenames):
            item.add_marker("differential")
        if item.get_closest_marker("nfp") and GUEST != "6.12":
            item.add_marker(pytest.mark.skip("needs the firmware shim: use --guest 6.12"))
    items[:] = [item for item in items if has_its_turn(item, config.option.one_in)]


def has_its_turn(item, turns):
    """Each guest takes a share of its own of the tests that start a daemon."""
    turn = zlib.crc32(item.nodeid.encode()) + (GUEST == "6.1")
    if "twins" in item.fixturenames:
        return turn % turns == 0
    is_for_all = any(map(item.get_closest_marker, ("nfp", "every_guest")))
    return is_for_all or "shared_twins" in item.fixturenames or turn % min(turns, 3) == 0


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(metafunc.config.getoption("seeds")))


def pytest_configure():
    if os.geteuid() != 0:
        raise pytest.UsageError("these tests make network namespaces, so they need root")
    bpffs.isolate()


@contextlib.contextmanager
def running_twins(offload, hook="xdp", steps=()):
    with contextlib.closing(Twins(hook)) as twins:
        twins.change(*steps)
        twins.shunt.start(f"--hook {hook} --offload {offload}")
        yield twins


@pytest.fixture(params=OFFLOAD_MODES)
def twins(request):
    with running_twins(request.param) as twins:
        yield twins


@pytest.fixture(params=OFFLOAD_MODES, scope="module")
def shared_twins(request):
    """For tests that leave the configuration as it is."""
    with running_twins(request.param) as twins:
        yield twins


@pytest.fixture(params=HOOKS)
def hooked(request):
    """Twins, once for each hook."""
    with running_twins("off", request.param) as twins:
        yield twins


@pytest.fixture(params=HOOKS)
def switch(request):
    """The same with eth0 and eth1 in a bridge; see harness/switch.py."""
    with running_twins("off", request.param, [make_bridge]) as twins:
        yield twins


@pytest.fixture
def tc_twins():
    with running_twins("off", "tc") as twins:
        yield twins


@pytest.fixture
def device():
    with contextlib.closing(Device()) as device:
        yield device


@pytest.fixture
def shunt(device):
    """The command on one router, with no daemon yet."""
    with contextlib.closing(Shunt(device.router)) as shunt:
        yield shunt


@pytest.fixture
def hosts(device):
    """A client on port 8 and a server on port 9, with nothing static about them."""
    with contextlib.closing(Namespace()) as client, contextlib.closing(Namespace()) as server:
        for n, host in ((8, client), (9, server)):
            host.sysctl({"ipv6/conf/default/accept_dad": 0})
            device.router.ip(
                [
                    f"link add eth{n} up type veth peer net netns {host.path}",
                    f"address add 10.0.{n}.1/24 dev eth{n}",
                    f"address add 2001:db8:{n}::1/64 dev eth{n} nodad",
                ]
            )
            host.ip(
                [
                    f"link set net up xdpdrv object {bystander()} section xdp",
                    f"address add 10.0.{n}.2/24 dev net",
                    f"address add 2001:db8:{n}::2/64 dev net nodad",
                    f"route add default via 10.0.{n}.1",
                    f"route add ::/0 via 2001:db8:{n}::1",
                ]
            )
        yield client, server


@pytest.fixture
def replay(tmp_path):
    """Runs `shunt replay` on the bytes of a capture, in a namespace with no interface."""

    def run(capture, *options, settings=None, source="capture"):
        (tmp_path / "capture").write_bytes(capture)
        if settings is not None:
            (tmp_path / "shunt.toml").write_text(f"[monitor]\n{settings}")
            options += ("--config", "shunt.toml")
        command = [BINARY, "replay", source, *options]
        with contextlib.closing(Namespace()) as empty, empty.entered():
            done = subprocess.run(
                command, cwd=tmp_path, input=capture, capture_output=True, timeout=600
            )
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        if "--json" in options:
            done.lines = [json.loads(line) for line in done.stdout.splitlines()]
        return done

    return run
