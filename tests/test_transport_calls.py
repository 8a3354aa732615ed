"""Each call of the TCP library's C interface, with good arguments and bad ones."""

import ctypes
import errno
import re
import socket
import struct
import subprocess
import threading
import time
from ctypes import byref, c_size_t, c_uint32, c_uint64, c_void_p

import pytest

from harness.c_program import READABLE, WRITABLE, Event, Program, attempt, call, library, sockaddr
from harness.server import (
    CLIENT,
    FOUR,
    HOST,
    PATIENCE_SECONDS,
    SIX,
    Site,
)
from harness.shunt import RELEASE, wait_until
from harness.tools import C_HEADERS


@pytest.fixture
def program():
    with Site() as site, Program(site) as program:
        yield program


def test_an_outgoing_port_is_reserved_while_in_use(program):
    server = program.enter_context(program.site.client.socket(socket.AF_INET6))
    server.bind(("::", 80))
    server.listen()
    for address in HOST:
        handle = program.open("connect", CLIENT[address], 80)
        assert program.event().flags == WRITABLE
        port = program.port(handle)
        assert program.address("local_address", handle) == sockaddr(address, port)
        assert program.address("peer_address", handle) == sockaddr(CLIENT[address], 80)
        with pytest.raises(OSError, match="in use"):
            program.site.listener(address, port, [socket.SO_REUSEADDR])
        program.call("abort", handle)
        program.idle(0)
        program.site.listener(address, port)


def test_a_program_reads_on_after_its_own_half_close(program):
    handle, far = program.accept(SIX)
    program.call("set_token", handle, c_uint64(1 << 60))
    assert program.write(handle, b"question") == program.call("unacknowledged", handle) == 8
    program.call("shutdown", handle)
    assert attempt("write", program.queue, handle, b"?", c_size_t(1)) == -errno.EPIPE
    program.idle(0)
    assert far.recv(9, socket.MSG_WAITALL) == b"question"
    assert far.recv(1) == b""
    far.sendall(b"answer")
    far.close()
    event = program.event()
    assert (event.socket, event.token, event.flags) == (handle.value, 1 << 60, READABLE)
    assert program.read_all(handle) == b"answer"


def test_abort_resets_and_leaves_a_stale_handle(program):
    stale, far = program.accept()
    program.call("abort", stale)
    program.idle(0)
    with pytest.raises(ConnectionResetError):
        far.recv(1)
    # This takes the place that has become free.
    program.accept()
    for handle in (stale, c_uint64(0), c_uint64(-1)):
        for name, rest in socket_calls().items():
            assert attempt(name, program.queue, handle, *rest) == -errno.EBADF, name
    assert b"Bad file descriptor" in library().shunt_last_error()


def test_keep_alive_finds_a_peer_that_is_gone(program):
    handle, _ = program.accept()
    for times in [(0, 1, 1), (1, 0, 1), (1, 1, 0), (1, 1, 256)]:
        refused = attempt("set_keep_alive", program.queue, handle, struct.pack("3I", *times))
        assert refused == -errno.EINVAL
    program.call("set_keep_alive", handle, struct.pack("3I", 50, 50, 3))
    program.site.client.ip(["address flush dev net"])
    with pytest.raises(TimeoutError):
        program.read_all(handle)


def test_a_wait_ends_by_its_timeout_or_a_wake(program):
    time.sleep(0.1)
    began = time.monotonic()
    program.idle(100)
    assert time.monotonic() - began > 0.09
    threading.Timer(0.05, call, ["device_wake", program.device]).start()
    program.idle(-1)


def test_options_may_be_older_or_newer_than_the_library():
    def options(size, flags=0, send_buffer=0, future=0):
        return struct.pack("=2I6Q", size, flags, send_buffer, 0, 0, 0, 0, future)

    with Site() as site:
        for size, room in [(8, 1 << 20), (48, 64 << 10), (56, 64 << 10)]:
            with Program(site, options(size, send_buffer=64 << 10)) as program:
                assert program.call("room", program.accept()[0]) == room
        for given, error in [
            (options(0), errno.EINVAL),
            (options(48, flags=8), errno.EOPNOTSUPP),
            (options(56, future=1), errno.EOPNOTSUPP),
        ]:
            with site.host.entered():
                assert attempt("device_open", b"eth0", given, byref(c_void_p())) == -error


def socket_calls():
    """With good arguments to follow the queue and the socket."""
    room = ctypes.create_string_buffer(128)
    return {
        **dict.fromkeys(["room", "unacknowledged", "shutdown", "close", "abort"], ()),
        **dict.fromkeys(["read", "write"], (room, c_size_t(1))),
        **dict.fromkeys(["local_address", "peer_address"], (room, byref(c_uint32(128)))),
        "accept": (byref(c_uint64()),),
        "set_token": (c_uint64(1),),
        "set_keep_alive": (None,),
    }


def test_each_null_pointer_gives_an_error(program):
    (handle, _), queue, device = program.accept(), program.queue, program.device
    calls = {name: (queue, handle, *rest) for name, rest in socket_calls().items()} | {
        "device_open": (b"eth0", None, byref(c_void_p())),
        **dict.fromkeys(["device_close", "device_queues", "device_wake"], (device,)),
        "queue_open": (device, 0, byref(c_void_p())),
        "queue_close": (queue,),
        "wait": (queue, byref(Event()), 1, 0),
        "listen": (queue, sockaddr(FOUR, 80), 16, 8, byref(c_uint64())),
        "connect": (queue, sockaddr(CLIENT[FOUR], 80), 16, byref(c_uint64())),
    }
    assert {f"shunt_tcp_{name}" for name in calls} == declared("tcp.h")
    for name, good in calls.items():
        for place, argument in enumerate(good):
            if argument is not None and not isinstance(argument, int | c_uint64 | c_size_t):
                assert attempt(name, *good[:place], None, *good[place + 1 :]) == -errno.EFAULT, name


def test_bad_arguments_give_an_error_with_a_text(program):
    queue, out = program.queue, byref(c_uint64())
    program.site.listener(FOUR, 22)
    for name, arguments, error, text in [
        ("device_open", (b"eth7", None, out), errno.ENODEV, "eth7"),
        ("queue_open", (program.device, 1, out), errno.EINVAL, "no queue 1"),
        ("wait", (queue, byref(Event()), 0, 0), errno.EINVAL, "no room"),
        ("listen", (queue, sockaddr("0.0.0.0", 80), 16, 8, out), errno.EINVAL, "0.0.0.0"),
        ("listen", (queue, sockaddr(FOUR, 22), 16, 8, out), errno.EADDRINUSE, "Linux"),
        (
            "listen",
            (queue, sockaddr(CLIENT[FOUR], 80), 16, 8, out),
            errno.EADDRNOTAVAIL,
            CLIENT[FOUR],
        ),
        (
            "connect",
            (queue, sockaddr(CLIENT[SIX], 80), 16, out),
            errno.EINVAL,
            "cut short",
        ),
        ("connect", (queue, bytes(16), 16, out), errno.EAFNOSUPPORT, "family"),
    ]:
        with pytest.raises(OSError, match=rf"^\[Errno {error}\].*{text}"):
            call(name, *arguments)


def test_a_failed_listen_leaves_the_firewall_as_it_was(program):
    """This rule cannot be judged while an address of another interface is served."""
    rule = "-m addrtype ! --dst-type LOCAL --limit-iface-in -j DROP"
    program.site.host.run(f"iptables -A INPUT {rule}")
    program.open("listen", FOUR, 80, 8)
    program.idle(600)
    with pytest.raises(OSError, match=CLIENT[FOUR]):
        program.open("listen", CLIENT[FOUR], 80, 8)

    def is_admitted():
        far = program.enter_context(program.site.client.socket())
        far.setblocking(False)
        far.connect_ex((FOUR, 80))
        return program.call("wait", byref(Event()), 1, 100) == 1

    wait_until(is_admitted, "a client gets in", PATIENCE_SECONDS)


def test_a_warning_reaches_stderr(capfd, program):
    program.open("listen", FOUR, 80, 8)
    chain = "chain in { type filter hook input priority 0; tcp dport 80 limit rate 1/second drop; }"
    program.site.host.run("nft -f -", input=f"table inet filter {{ {chain}\n}}")
    wait_until(lambda: "limit" in capfd.readouterr().err, "it warns", PATIENCE_SECONDS)


def declared(pattern):
    text = "".join(header.read_text() for header in C_HEADERS.glob(f"shunt/{pattern}"))
    return set(re.findall(r"^\w[\w *]*\b(shunt_\w+)\(", text, re.MULTILINE))


def test_the_headers_declare_what_the_library_exports():
    command = ["nm", "--dynamic", "--defined-only", "--just-symbols", RELEASE / "libshunt.so"]
    assert set(subprocess.check_output(command, text=True).split()) == declared("*.h")
