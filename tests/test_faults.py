"""A deployment in which one call fails, or the disk is full, leaves the traffic unharmed."""

import re
import signal
import subprocess
import time

import pytest

from harness.device import drain
from harness.packets import udp, v4
from harness.shunt import BINARY, wait_until
from harness.tools import assert_fast, need, running, send

PROBES = 12
PASSING, BLOCKED = v4(), v4(udp(dport=9))


def assert_unharmed(device, what):
    drain(device.wire_tap)
    send(device, [BLOCKED, PASSING] * 2)
    time.sleep(0.02)
    left = [
        (wire, frame[14:]) for wire, frame in drain(device.wire_tap) if frame[12:14] == b"\x08\0"
    ]
    assert left == [("wire1", bytes(v4(ttl=63).payload))] * 2, what


def traced(device, calls, *options):
    """A daemon whose main thread is under strace, which takes it along when it is ended."""
    command = ["strace", "-o", calls, *options, "setpriv", "--pdeathsig=KILL", BINARY, "run"]
    return running(device.router, *command, "--hook", "xdp", stderr=subprocess.PIPE)


def settle(daemon, shunt):
    """Returns whether it runs."""
    wait_until(
        lambda: daemon.poll() is not None or shunt.attempt("sync").returncode == 0, "it settles"
    )
    return daemon.poll() is None


@pytest.mark.parametrize(
    ("call", "error"), [("bpf", "ENOMEM"), ("sendto", "ENOBUFS"), ("recvfrom", "EIO")]
)
def test_each_call_may_fail_while_a_new_daemon_takes_over(
    device, shunt, tmp_path, call, error, request
):
    need("strace")
    device.router.run("iptables -A FORWARD -p udp --dport 9 -j DROP")
    calls = tmp_path / "calls"
    shunt.start()
    shunt.end(signal.SIGKILL)
    with traced(device, calls, f"-etrace={call},write") as daemon:
        assert settle(daemon, shunt)
    text = calls.read_text().split("running;")[0]
    total = len(re.findall(rf"^{call}\(", text, re.MULTILINE))
    share = request.config.getoption("faults")
    spread = {1 + step * (total - 1) // (share - 1) for step in range(share)}
    # libbpf's first calls are probes, and it goes on without a feature whose probe has failed.
    numbers = sorted({*spread, *range(1, PROBES + 1 if call == "bpf" else 1)})
    survived = 0

    def has_failed():
        return calls.exists() and "INJECTED" in calls.read_text()

    for number in numbers:
        calls.unlink()
        with traced(
            device, calls, f"-etrace={call}", f"-einject={call}:error={error}:when={number}"
        ) as daemon:
            # A start's calls vary a little in number, so one of the last may come in a later poll.
            wait_until(lambda: daemon.poll() is not None or has_failed(), "a call fails")
            assert has_failed(), f"{call} {number}: {daemon.stderr.read()}"
            if settle(daemon, shunt):
                survived += 1
            else:
                said = daemon.stderr.read()
                assert (daemon.returncode, "error: " in said, "panicked" in said) == (
                    1,
                    True,
                    False,
                ), said
            assert_unharmed(device, f"{call} {number}")
    print(
        f"{call}: {len(numbers)} of {total} failed in turn, and the daemon ran on after {survived}"
    )
    shunt.start()
    assert_fast(device, shunt, PASSING)


@pytest.mark.parametrize("megabytes", [24, 48, 96])
def test_too_little_memory_harms_no_packet(device, shunt, megabytes):
    device.router.run("iptables -A FORWARD -p udp --dport 9 -j DROP")
    shunt.start()
    shunt.end(signal.SIGKILL)
    with running(
        device.router, "prlimit", f"--as={megabytes << 20}", "--core=0", BINARY, "run"
    ) as daemon:
        settle(daemon, shunt)
        assert_unharmed(device, megabytes)
    shunt.start()
    assert_fast(device, shunt, PASSING)


def test_a_full_disk_refuses_the_change_and_keeps_the_rest(device):
    script = f"""mount -t tmpfs -o size=64k run /run
        {BINARY} run --hook xdp & trap '{BINARY} stop' EXIT
        until {BINARY} sync; do kill -0 $!; sleep 0.1; done
        {BINARY} rule add udp-dport 9 drop
        head -c 1M /dev/zero >/run/filler || true
        ! {BINARY} stage add acl
        ! seq -f 'add udp-dport %g drop' 900 | {BINARY} rule load -
        echo kept: $({BINARY} rule save), $({BINARY} stage list --json | tr -d ' \n')"""
    done = device.router.attempt(["unshare", "--mount", "sh", "-ec", script])
    assert 'kept: add udp-dport 9 drop, {"version":1,"stages":[]}' in done.stdout
    assert len(re.findall("error: cannot keep .*No space", done.stderr)) == 2, done.stderr


@pytest.mark.parametrize("kind", ["rules", "stages"])
@pytest.mark.parametrize("damage", [b"", b"\0\xff" * 40], ids=["empty", "garbage"])
def test_damaged_state_is_named_and_what_was_enforced_stays(device, shunt, kind, damage):
    shunt.start()
    for command in ("rule enable eth0", "rule add udp-dport 9 drop", "stage add protocols"):
        shunt.run(command)
    assert_fast(device, shunt, PASSING)
    shunt.end(signal.SIGTERM)
    (file,) = [file for file in shunt.state_files() if file.suffix == f".{kind}"]
    file.write_bytes(damage)
    said = shunt.attempt("run").stderr
    assert (str(file) in said, "shunt stop" in said, file.read_bytes()) == (True, True, damage)
    assert_unharmed(device, kind)
