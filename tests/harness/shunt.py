"""The shunt command and its daemon in one namespace."""

import json
import os
import re
import signal
import socket
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[2]
RELEASE = ROOT / "target/release"
BINARY = str(RELEASE / "shunt")
FAST = "fast"
LEASE_SECONDS = 2
SO_NETNS_COOKIE = 71
KERNEL = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))


def wait_until(condition, what, seconds=60):
    """The limit only ends a test that hangs; it measures nothing."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.01)
    return result


def freeze(process):
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)


class Shunt:
    def __init__(self, namespace):
        self.namespace = namespace
        self.process = None
        self.output = None

    def attempt(self, arguments):
        return self.namespace.attempt([BINARY, *arguments.split()])

    def run(self, arguments):
        return self.namespace.run([BINARY, *arguments.split()])

    def json(self, arguments):
        return json.loads(self.run(f"{arguments} --json"))

    def start(self, arguments="--hook xdp", binary=BINARY):
        self.output = tempfile.TemporaryFile("a+")  # noqa: SIM115
        self.process = self.namespace.spawn([binary, "run", *arguments.split()], stderr=self.output)

        def synced():
            assert self.process.poll() is None, self.log()
            return self.attempt("sync").returncode == 0

        wait_until(synced, "the daemon answers")

    def log(self):
        return os.pread(self.output.fileno(), 1 << 20, 0).decode()

    def freeze(self):
        freeze(self.process)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def end(self, signal_number):
        self.process.send_signal(signal_number)
        return self.process.wait(60)

    def close(self):
        if self.process and self.process.poll() is None:
            self.thaw()
            assert self.end(signal.SIGINT) == 0, self.log()
        elif self.process:
            self.run("stop")

    def interfaces(self):
        return {interface["name"]: interface for interface in self.json("status")["interfaces"]}

    def grades(self):
        return {check["subject"]: check["grade"] for check in self.json("doctor")["checks"]}

    def paths(self):
        """How many packets have taken the fast path, and the slow one for each reason."""
        total = Counter()
        for interface in self.interfaces().values():
            total += Counter({FAST: interface["fast"], **interface["slow_by_reason"]})
        return total

    def attached(self):
        """The id of the XDP program on each interface that has one, as the kernel tells it."""
        links = json.loads(self.namespace.run(["ip", "-json", "link"]))
        return {link["ifname"]: link["xdp"]["prog"]["id"] for link in links if "xdp" in link}

    def state_files(self):
        with self.namespace.socket() as probe:
            cookie = probe.getsockopt(socket.SOL_SOCKET, SO_NETNS_COOKIE, 8)
        return list(Path("/run/shunt").glob(f"{int.from_bytes(cookie, sys.byteorder)}.*"))
