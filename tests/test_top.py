"""`shunt top` in a real terminal, which is tmux's."""

import contextlib
import os
import re
import select
import signal

import pytest

from harness.monitor import load
from harness.packets import v4
from harness.shunt import BINARY, wait_until
from harness.streams import Paced
from harness.tools import need, send


@pytest.fixture
def terminal(device, tmp_path):
    need("tmux")

    def tmux(*words):
        return device.router.run(["tmux", "-u", "-f", "/dev/null", "-S", tmp_path / "tmux", *words])

    def showing(pattern):
        return wait_until(lambda: re.search(pattern, tmux("capture-pane", "-p")), pattern).string

    tmux.showing = showing
    yield tmux
    with contextlib.suppress(AssertionError):
        tmux("kill-server")


def test_it_shows_rates_reasons_talkers_alerts_and_stages(device, shunt, terminal, tmp_path):
    device.router.run("ip link set eth2 down")
    device.router.run(["ip", "link", "set", "eth2", "name", "x\x1b[2Jy", "up"])
    shunt.start("--hook xdp --offload emulated")
    load(shunt, tmp_path, "[monitor.apps.accounting]\nthreshold = 10")
    terminal("new-session", "-d", "-x", "80", "-y", "24", f"{BINARY} top; echo ended $?; sleep 60")
    frames = [bytes(v4())] * 3 + [bytes(v4(ttl=1))]
    with Paced(lambda _: send(device, frames), 0.01):
        terminal.showing(r"heavy-hitter 10\.1\.0\.9")
        screen = terminal.showing(r"eth0 +xdp +\d+ +7[45]\.\d%")
    for pattern in [
        r"\d+/s +ttl +the TTL",
        r"\d+ +to 10\.1\.0\.9",
        "NIC +parse",
        "host +.*route",
        r"x\\u001b\[2Jy",
    ]:
        assert re.search(pattern, screen), screen

    terminal("resize-window", "-x", "12", "-y", "3")
    terminal("send-keys", "Down", "Down", "Down", "Up")
    terminal("resize-window", "-x", "100", "-y", "30")
    shunt.end(signal.SIGTERM)
    terminal.showing("no shunt daemon")
    terminal("send-keys", "q")
    assert "Interfaces" not in terminal.showing("ended 0")


def test_it_ends_with_its_terminal(shunt, terminal):
    shunt.start()
    process = terminal("new-session", "-dP", "-F", "#{pane_pid}", BINARY, "top").strip()
    terminal.showing("Interfaces")
    handle = os.pidfd_open(int(process))
    terminal("kill-server")
    has_ended = select.select([handle], [], [], 20)[0]
    if not has_ended:
        signal.pidfd_send_signal(handle, signal.SIGKILL)
    os.close(handle)
    assert has_ended


def test_it_needs_a_terminal(shunt):
    done = shunt.attempt("top")
    assert (done.returncode, "needs a terminal" in done.stderr) == (2, True)
