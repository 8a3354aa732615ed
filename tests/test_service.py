"""The daemon as a service: readiness, the watchdog, reloads, its privileges and who may use it."""

import os
import re
import socket

import pytest

from harness.packets import udp, v4
from harness.shunt import BINARY, ROOT, wait_until
from harness.tools import assert_fast, datagram_socket, get, need, output, running

UNIT = (ROOT / "deploy/debian/shunt.service").read_text()
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


def unit(setting):
    return " ".join(re.findall(rf"^{setting}=(.*)", UNIT, re.MULTILINE)).split()


def test_the_manager_hears_of_readiness_only_once_packets_are_fast(device, shunt, tmp_path):
    with datagram_socket(device.router, f"{tmp_path}/notify", socket.AF_UNIX) as manager:
        environment = os.environ | {"NOTIFY_SOCKET": f"{tmp_path}/notify"}
        with running(device.router, BINARY, "run", "--hook", "xdp", env=environment):
            assert manager.recv(99) == b"READY=1\n"
            assert len(shunt.attached()) == 3
            assert [manager.recv(99) for _ in range(2)] == [b"WATCHDOG=1\n"] * 2
            shunt.run("stop")


def allowed_calls(groups):
    listed = output("systemd-analyze", "syscall-filter", *groups)
    names = set(re.findall(r"^ +([\w@-]+)$", listed, re.MULTILINE))
    inner = [name for name in names if name.startswith("@")]
    return names | (allowed_calls(inner) if inner else set())


def test_the_unit_allows_all_that_the_daemon_does(device, shunt, tmp_path):
    need("strace", "systemd-analyze")
    device.router.run("iptables -A FORWARD -p udp --dport 9 -j DROP")
    device.router.run("ip6tables-legacy -A FORWARD -p udp --dport 9 -j DROP")
    (tmp_path / "shunt.toml").write_text(
        "hook = 'xdp'\nmetrics = '127.0.0.1:9748'\n"
        "[monitor]\nmirror = ['eth2']\n[[stage]]\nfile = 'acl'"
    )
    kept = ",".join(f"+{name[4:].lower()}" for name in unit("CapabilityBoundingSet"))
    command = ["setpriv", "--no-new-privs", f"--bounding-set=-all,{kept}"]
    command += ["strace", "-f", "-o", tmp_path / "calls", BINARY, "run"]
    with running(device.router, *command, "--config", tmp_path / "shunt.toml") as daemon:
        try:
            wait_until(lambda: get(device.router, "/readyz")[0] == 200, "it is ready")
            shunt.run("rule enable eth0")
            shunt.run("reload")
            for frame in (v4(), v4(udp(dport=9))):
                assert_fast(device, shunt, frame)
        finally:
            shunt.run("stop")
        assert daemon.wait(60) == 0
    calls = (tmp_path / "calls").read_text()
    groups, single = unit("SystemCallFilter")[:1], unit("SystemCallFilter")[1:]
    used = set(re.findall(r"^\d+ +(\w+)\(", calls, re.MULTILINE))
    assert "bpf" in used
    assert used - allowed_calls(groups) - set(single) == set()
    assert set(re.findall(r"socket(?:pair)?\((\w+)", calls)) <= set(unit("RestrictAddressFamilies"))
    written = re.findall(r'openat\(\w+, "([^"]+)", O_(?:WRONLY|RDWR)', calls)
    assert [path for path in written if not re.match("/(run/shunt|tmp|proc|dev/null)", path)] == []


def test_a_reload_applies_the_file_or_changes_nothing(device, shunt, tmp_path):
    file = tmp_path / "shunt.toml"
    file.write_text("hook = 'xdp'\ninterfaces = ['eth0']\nmetrics = '127.0.0.1:9748'")
    shunt.start(f"--config {file}")
    shunt.run("rule add udp-dport 9 drop")
    before = shunt.attached()
    for text, named in [("hook = 'sideways'", "line 1"), ("interfaces = ['eth7']", "eth7")]:
        file.write_text(text)
        assert named in shunt.attempt("reload").stderr
        assert shunt.attached() == before

    # This shows only when it is tried.
    file.write_text("metrics = '192.0.2.1:9748'")
    assert "192.0.2.1:9748" in shunt.attempt("reload").stderr
    assert (set(shunt.attached()), get(device.router, "/readyz")[0]) == ({"eth0"}, 200)

    file.write_text("hook = 'xdp'\nmetrics = '127.0.0.1:99'")
    shunt.run("reload")
    assert set(shunt.attached()) == {"eth0", "eth1", "eth2"}
    assert [get(device.router, "/readyz", port)[0] for port in (9748, 99)] == [None, 200]
    assert shunt.run("rule save") == "add udp-dport 9 drop\n"
    assert_fast(device, shunt, v4())


def test_a_reload_ends_a_shadow(device, shunt, tmp_path):
    file = tmp_path / "shunt.toml"
    file.write_text("shadow = true")
    shunt.start(f"--hook xdp --config {file}")
    file.write_text("")
    shunt.run("reload")
    assert_fast(device, shunt, v4())


@pytest.mark.parametrize(
    "command", ["status", "capture", "metrics", "reload", "stop", "rule flush"]
)
def test_other_users_cannot_use_the_daemon(device, shunt, command):
    shunt.start()
    # The checkout may be closed to others.
    with open(BINARY) as binary:
        words = [*NOBODY, f"/proc/self/fd/{binary.fileno()}", *command.split()]
        done = device.router.attempt(words, pass_fds=[binary.fileno()])
    assert (done.returncode, done.stdout, "privilege" in done.stderr) == (1, "", True)
    assert_fast(device, shunt, v4())


def with_own_run(device, script):
    return device.router.attempt(
        ["unshare", "--mount", "sh", "-ec", f"mount -t tmpfs -o mode=755 run /run\n{script}"]
    )


def test_other_users_cannot_squat_the_socket(device):
    squat = f"{' '.join(NOBODY)} touch /run/shunt/1.sock"
    done = with_own_run(device, f"mkdir -m 777 /run/shunt; {BINARY} stop; {squat}")
    assert "Permission denied" in done.stderr
    done = with_own_run(device, f"mkdir /run/shunt; chown 65534 /run/shunt; {BINARY} run")
    assert "belongs to the user 65534" in done.stderr


@pytest.mark.parametrize(
    "command",
    [
        "sync",
        "status",
        "plan",
        "counters",
        "explain",
        "doctor",
        "monitor list",
        "monitor --count 1",
        "rule list",
        "stage list",
        "sketch export",
        "reload",
        "stop",
    ],
)
def test_json_carries_its_version(shunt, command):
    shunt.start()
    assert shunt.json(command)["version"] == 1
    if command == "stop":
        shunt.process.wait(60)
