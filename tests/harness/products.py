"""Debian's ufw and firewalld, unpacked and not installed, run where they can change one router."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness.shunt import ROOT

CACHE = ROOT / "target/firewalls"
PYTHON = "/usr/bin/python3"

BUS = """<busconfig>
  <listen>unix:path=/run/bus</listen>
  <policy context="default">
    <allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/>
  </policy>
</busconfig>"""


def unpacked(*packages):
    """The folder with the files of `packages`, which appears only once it is complete."""
    target = CACHE / packages[0]
    if target.exists():
        return target
    if not shutil.which("apt-get"):
        pytest.skip(f"needs apt-get, to fetch Debian's {packages[0]}")
    CACHE.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as work:
        download = ["apt-get", "download", "-qq", "-oAPT::Sandbox::User=root", *packages]
        if subprocess.run(download, cwd=work, timeout=300).returncode:
            pytest.skip(f"needs Debian's {', '.join(packages)}, which apt-get cannot fetch")
        for archive in Path(work).glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", archive, f"{work}/files"], check=True)
        try:
            Path(work, "files").rename(target)
        except OSError:
            # Another worker may have finished first.
            if not target.exists():
                raise
    return target


def confined(router, files, script):
    """Runs `script` in `router` and in a copy of `files`. Its mounts and processes end with it."""
    prelude = f"""set -e
    cd {files}
    mount -t tmpfs tmpfs /run
    mount -t tmpfs tmpfs /var/log
    cp -a . /run/root
    cd /run/root
    export PYTHONPATH=$PWD/usr/lib/python3/dist-packages
    """
    unshare = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    router.run([*unshare, "sh", "-c", prelude + script])


def ufw(router, inside, outside):
    """Masquerading is set up in before.rules, as ufw-framework(8) has it."""
    confined(
        router,
        unpacked("ufw"),
        f"""
        cp usr/share/ufw/iptables/*.rules usr/share/ufw/ufw.conf etc/ufw
        for rules in etc/ufw/before.rules etc/ufw/before6.rules; do
            printf '%s\\n' '*nat' '-A POSTROUTING -o {outside} -j MASQUERADE' COMMIT >> $rules
        done
        ufw="{PYTHON} usr/sbin/ufw --rootdir=$PWD --datadir=$PWD"
        $ufw limit 22/tcp
        $ufw route allow in on {inside} out on {outside}
        $ufw --force enable
        """,
    )


def firewalld(router, inside, outside):
    if not shutil.which("dbus-daemon"):
        pytest.skip("needs dbus-daemon")
    if router.attempt(f"{PYTHON} -c 'import dbus, gi'").returncode:
        pytest.skip("needs python3-dbus and python3-gi")
    confined(
        router,
        unpacked("firewalld", "python3-firewall", "python3-nftables"),
        f"""
        echo '{BUS}' > bus.conf
        dbus-daemon --config-file=bus.conf --fork
        export DBUS_SYSTEM_BUS_ADDRESS=unix:path=/run/bus
        sed -i s/^CleanupOnExit=.*/CleanupOnExit=no/ etc/firewalld/firewalld.conf
        paths="--system-config $PWD/etc/firewalld --default-config $PWD/usr/lib/firewalld"
        configure="{PYTHON} usr/bin/firewall-offline-cmd $paths"
        $configure --zone internal --add-interface {inside}
        $configure --zone external --add-interface {outside}
        $configure --zone external --add-rich-rule 'rule family=ipv6 masquerade'
        $configure --new-policy outward
        $configure --policy outward --add-ingress-zone internal
        $configure --policy outward --add-egress-zone external
        $configure --policy outward --set-target ACCEPT
        {PYTHON} usr/sbin/firewalld --nofork --nopid --log-target console $paths >&2 &
        for try in $(seq 300); do
            {PYTHON} usr/bin/firewall-cmd --state && exit
            kill -0 $!
            sleep 0.1
        done
        exit 1
        """,
    )
