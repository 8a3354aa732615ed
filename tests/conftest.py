import contextlib
import os

import pytest

from harness.device import Device
from harness.shunt import Shunt
from harness.twins import Twins

OFFLOAD_MODES = ["off", "emulated"]


def pytest_addoption(parser):
    parser.addoption("--seeds", type=int, default=12, help="configurations in the random test")


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(metafunc.config.getoption("seeds")))


def pytest_configure():
    if os.geteuid() != 0:
        raise pytest.UsageError("these tests make network namespaces, so they need root")


@contextlib.contextmanager
def running_twins(offload):
    with contextlib.closing(Twins()) as twins:
        twins.shunt.start(f"--hook xdp --offload {offload}")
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


@pytest.fixture
def device():
    with contextlib.closing(Device()) as device:
        yield device


@pytest.fixture
def shunt(device):
    """The command on one router, with no daemon yet."""
    with contextlib.closing(Shunt(device.router)) as shunt:
        yield shunt
