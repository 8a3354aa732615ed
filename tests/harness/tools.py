"""What the tests of packaging and operation share."""

import contextlib
import functools
import http.client
import shutil
import socket
import subprocess

import pytest

from harness.programs import scratch
from harness.shunt import FAST, RELEASE, ROOT, wait_until

METRICS_PORT = 9748
C_HEADERS = ROOT / "host/c/include"


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"there is no {program} on PATH")


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@functools.cache
def c_example(name):
    """The path of that example of the C library, once it is built."""
    binary = f"{scratch.name}/{name}"
    flags = ["-O2", "-Wall", "-Wextra", "-Werror", "-pthread", f"-I{C_HEADERS}", "-o", binary]
    links = [f"-L{RELEASE}", f"-Wl,-rpath,{RELEASE}", "-lshunt"]
    output("cc", *flags, ROOT / f"host/c/examples/{name}.c", *links)
    return binary


@contextlib.contextmanager
def running(namespace, *command, **options):
    process = namespace.spawn(list(map(str, command)), text=True, **options)
    try:
        yield process
    finally:
        process.kill()
        process.communicate()


def get(namespace, path, port=METRICS_PORT, host="127.0.0.1"):
    """The status and the body, or None twice if nothing listens."""
    with namespace.socket() as connection:
        connection.settimeout(30)
        if connection.connect_ex((host, port)):
            return None, None
        connection.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
        response = http.client.HTTPResponse(connection)
        response.begin()
        return response.status, response.read().decode()


def send(device, frames, port=0):
    for frame in frames:
        device.send(bytes(frame), port)


def assert_fast(device, shunt, frame):
    before = shunt.paths()[FAST]
    send(device, [frame] * 5)
    wait_until(lambda: shunt.paths()[FAST] == before + 5, "they are forwarded", 10)


def datagram_socket(namespace, address, family=socket.AF_INET):
    listener = namespace.socket(family, socket.SOCK_DGRAM)
    listener.settimeout(30)
    listener.bind(address)
    return listener
