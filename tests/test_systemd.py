"""The package under a real systemd, which boots in the guest on a copy of this machine's files."""

import os
import signal
from pathlib import Path

import pytest

from harness.packets import v4
from harness.shunt import ROOT, Shunt, wait_until
from harness.tools import assert_fast, need, running

pytestmark = pytest.mark.heavy

BOOT = """
mkdir upper work root
mount -t overlay root -o lowerdir=/,upperdir=upper,workdir=work root
mount -t proc proc root/proc
mount -t sysfs sysfs root/sys
mount -t cgroup2 cgroup root/sys/fs/cgroup
mount -t tmpfs tmp root/tmp
mount --rbind /dev root/dev
cd root
rm -f usr/sbin/policy-rc.d
mount --move . /
exec chroot . env -i container=test /lib/systemd/systemd --unit=basic.target --show-status=no \\
    systemd.mask=timers.target
"""


class Machine:
    def __init__(self, router, launcher):
        children = Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children")
        self.router = router
        self.enter = ["nsenter", "--all", "--root", "--wd", "--target"]
        self.enter.append(wait_until(children.read_text, "it forks").strip())

    def attempt(self, command):
        return self.router.attempt([*self.enter, *map(str, command)])

    def run(self, command):
        return self.router.run([*self.enter, *map(str, command)])

    def dpkg(self, *arguments):
        # The trigger of man-db takes an emulated processor many minutes.
        self.run(["dpkg", "--no-triggers", *arguments])

    def systemctl(self, verb, *options):
        return self.run(["systemctl", verb, "shunt", *options])

    def shows(self, name):
        return self.systemctl("show", "--value", f"--property={name}").strip()


@pytest.fixture
def machine(device, tmp_path):
    need("/lib/systemd/systemd")
    if "SHUNT_GUEST" not in os.environ:
        pytest.skip("needs control groups that are the test's own: use --guest")
    command = ["unshare", "--pid", "--mount", "--cgroup", "--uts", "--kill-child", "sh", "-ec"]
    with running(device.router, *command, BOOT, cwd=tmp_path) as launcher:
        machine = Machine(device.router, launcher)
        is_up = ["systemctl", "is-active", "basic.target"]
        wait_until(lambda: machine.attempt(is_up).returncode == 0, "systemd has booted", 300)
        yield machine


def test_the_service_from_its_installation_to_its_removal(device, machine):
    packages = sorted(ROOT.glob("target/shunt_*.deb"))
    if not packages:
        pytest.skip("needs the package: make deb")
    shunt = Shunt(machine)
    machine.dpkg("--install", packages[-1])
    assert (machine.shows("UnitFileState"), machine.shows("ActiveState")) == (
        "disabled",
        "inactive",
    )
    device.router.run("iptables-legacy -A FORWARD -p tcp -j DROP")
    machine.systemctl("start")
    assert_fast(device, shunt, v4())

    shunt.run("stage add protocols")
    first, heard = machine.shows("MainPID"), machine.shows("WatchdogTimestampMonotonic")
    machine.systemctl("reload")
    wait_until(lambda: machine.shows("WatchdogTimestampMonotonic") != heard, "it shows life")
    assert machine.shows("MainPID") == first

    machine.systemctl("kill", f"--signal={signal.SIGSTOP}")
    wait_until(lambda: machine.shows("NRestarts") == "1", "the watchdog restarts it", 300)
    machine.systemctl("start")
    assert_fast(device, shunt, v4())

    second = machine.shows("MainPID")
    machine.dpkg("--install", packages[-1])
    assert machine.shows("MainPID") not in (second, "0")
    assert "protocols" in shunt.run("stage list")

    machine.dpkg("--purge", "shunt")
    assert shunt.attached() == {}
    assert device.router.run("tc filter show dev eth0 ingress") == ""
