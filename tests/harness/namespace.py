"""Network namespaces without a name, which end with the test however that ends."""

import contextlib
import ctypes
import os
import socket
import subprocess
from pathlib import Path

CLONE_NEWNET = 0x40000000
OWN = "/proc/thread-self/ns/net"
libc = ctypes.CDLL(None, use_errno=True)


def checked(status):
    if status < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return status


@contextlib.contextmanager
def coming_back():
    with open(OWN) as home:
        try:
            yield
        finally:
            checked(libc.setns(home.fileno(), CLONE_NEWNET))


class Namespace:
    def __init__(self):
        with coming_back():
            checked(libc.unshare(CLONE_NEWNET))
            self.fd = os.open(OWN, os.O_RDONLY)
        # What `ip` takes in place of a name.
        self.path = f"/proc/{os.getpid()}/fd/{self.fd}"

    def close(self):
        os.close(self.fd)

    @contextlib.contextmanager
    def entered(self):
        with coming_back():
            checked(libc.setns(self.fd, CLONE_NEWNET))
            yield

    def attempt(self, command, **options):
        """Runs a shell line, or a list of arguments, and returns how it ended."""
        with self.entered():
            shell = isinstance(command, str)
            return subprocess.run(
                command, shell=shell, text=True, capture_output=True, timeout=300, **options
            )

    def run(self, command, **options):
        done = self.attempt(command, **options)
        assert done.returncode == 0, f"{command}: {done.stderr}"
        return done.stdout

    def spawn(self, arguments, **options):
        with self.entered():
            return subprocess.Popen(arguments, **options)

    def ip(self, lines):
        return self.run(["ip", "-batch", "-"], input="\n".join(lines) + "\n")

    def sysctl(self, settings):
        """Sets each of `settings`, whose names start below net/."""
        with self.entered():
            for name, value in settings.items():
                Path("/proc/sys/net", name).write_text(f"{value}\n")

    def socket(self, *arguments):
        with self.entered():
            return socket.socket(*arguments)
