"""The TCP library as programs use it: the examples, and libshunt.so through ctypes."""

import contextlib
import ctypes
import errno
import functools
import os
import re
import signal
import socket
import struct
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_size_t, c_uint32, c_uint64, c_void_p

import pytest

from harness.server import (
    CLIENT,
    FOLDER,
    FOUR,
    HOST,
    NGINX,
    PATIENCE_SECONDS,
    SIX,
    Site,
    content,
    family,
    file,
    snmp,
)
from harness.shunt import ROOT, wait_until

RELEASE = ROOT / "target/release"
INCLUDE = ROOT / "host/c/include"
READABLE, WRITABLE, FAILED = 1, 2, 4
NEAR = list(CLIENT.values())
FAR = ["10.0.1.2", "2001:db8:1::2"]
NOWHERE = ["192.0.2.1", "2001:db8:99::1"]
MEGABYTES = 3_000_017

NGINX_CONF = f"""
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
    uwsgi_temp_path tmp; scgi_temp_path tmp;
    server {{ listen 80; listen [::]:80; root {FOLDER}; }}
}}
"""

# On a router, since a sender's TCP hears of what its own firewall drops.
LOSS = """
table inet loss {
    chain both_ways {
        type filter hook forward priority 0
        numgen random mod 20 0 counter drop
    }
}
"""


def endpoint(address, port):
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def sockaddr(address, port):
    start = struct.pack("=H", family(address)) + port.to_bytes(2, "big")
    packed = socket.inet_pton(family(address), address)
    return start + (bytes(4) + packed + bytes(4) if ":" in address else packed + bytes(8))


@contextlib.contextmanager
def unseen_by_linux(site):
    before = snmp(site.host)
    yield
    moved = snmp(site.host) - before
    assert moved["TcpInSegs"] == moved["TcpOutSegs"] == 0, moved


@contextlib.contextmanager
def running(namespace, command, **options):
    with namespace.spawn(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@functools.cache
def library():
    loaded = ctypes.CDLL(RELEASE / "libshunt.so")
    loaded.shunt_last_error.restype = ctypes.c_char_p
    for name in ("read", "write", "room", "unacknowledged"):
        getattr(loaded, f"shunt_tcp_{name}").restype = ctypes.c_ssize_t
    return loaded


def attempt(name, *arguments):
    return getattr(library(), f"shunt_tcp_{name}")(*arguments)


def call(name, *arguments):
    if (result := attempt(name, *arguments)) < 0:
        raise OSError(-result, library().shunt_last_error().decode())
    return result


def made(kind, name, *arguments):
    call(name, *arguments, byref(result := kind()))
    return result


class Event(ctypes.Structure):
    _fields_ = (("socket", c_uint64), ("token", c_uint64), ("flags", c_uint32))


class Program(contextlib.ExitStack):
    """Uses queue 0 of the site's eth0. The others only wait, each on a thread."""

    def __init__(self, site, options=None):
        super().__init__()
        self.site, self.options, self.is_done = site, options, False

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.site.host.entered())
            stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
            self.device = made(c_void_p, "device_open", b"eth0", self.options)
            stack.callback(call, "device_close", self.device)
            count = call("device_queues", self.device)
            opened = threading.Barrier(count, timeout=PATIENCE_SECONDS)
            threads = stack.enter_context(ThreadPoolExecutor(count))
            for index in range(1, count):
                stack.callback(threads.submit(self.relay, index, opened).result)
            stack.callback(call, "device_wake", self.device)
            stack.callback(setattr, self, "is_done", True)
            self.queue = made(c_void_p, "queue_open", self.device, 0)
            stack.callback(call, "queue_close", self.queue)
            opened.wait()
            self.push(stack.pop_all())
        return self

    def relay(self, index, opened):
        queue = made(c_void_p, "queue_open", self.device, index)
        opened.wait()
        while not self.is_done:
            call("wait", queue, byref(Event()), 1, -1)
        call("queue_close", queue)

    def call(self, name, *arguments):
        return call(name, self.queue, *arguments)

    def idle(self, milliseconds):
        assert self.call("wait", byref(Event()), 1, milliseconds) == 0

    def event(self):
        event = Event()
        assert self.call("wait", byref(event), 1, PATIENCE_SECONDS * 1000) == 1
        return event

    def open(self, name, address, port, *arguments):
        raw = sockaddr(address, port)
        return made(c_uint64, name, self.queue, raw, len(raw), *arguments)

    def address(self, name, handle):
        room, length = ctypes.create_string_buffer(128), c_uint32(128)
        self.call(name, handle, room, byref(length))
        return room.raw[: length.value]

    def port(self, handle):
        return int.from_bytes(self.address("local_address", handle)[2:4], "big")

    def write(self, handle, data):
        return self.call("write", handle, data, c_size_t(len(data)))

    def read_all(self, handle):
        room, received = ctypes.create_string_buffer(1 << 16), bytearray()
        while True:
            try:
                if not (count := self.call("read", handle, room, c_size_t(len(room)))):
                    return received
                received += room[:count]
            except BlockingIOError:
                self.event()

    def accept(self, address=FOUR):
        """A new connection from the site's client: our end, and its own."""
        listener = self.open("listen", address, 0, 8)
        far = self.enter_context(self.site.client.socket(family(address)))
        far.setblocking(False)
        far.connect_ex((address, self.port(listener)))
        event = self.event()
        assert (event.socket, event.flags) == (listener.value, READABLE)
        far.settimeout(PATIENCE_SECONDS)
        return made(c_uint64, "accept", self.queue, listener), far


def fetch_in_c(site, address, path):
    with Program(site) as program:
        handle = program.open("connect", address, 80)
        assert program.event().flags in (WRITABLE, READABLE | WRITABLE | FAILED)
        program.write(handle, f"GET {path} HTTP/1.0\r\n\r\n".encode())
        return program.read_all(handle)


def fetch_in_rust(site, address, path):
    command = [RELEASE / "examples/fetch", "eth0", endpoint(address, 80), path]
    with site.host.entered():
        done = subprocess.run(command, capture_output=True, timeout=PATIENCE_SECONDS)
    if number := re.search(rb"os error (\d+)", done.stderr):
        assert done.returncode == 1
        raise OSError(int(number[1]), done.stderr.decode())
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout


@pytest.fixture(params=[fetch_in_rust, fetch_in_c], ids=["rust", "c"])
def fetch(request):
    def whole(site, address, size):
        header, _, body = request.param(site, address, file(size)).partition(b"\r\n\r\n")
        assert header.startswith(b"HTTP/1.1 200 "), header
        is_whole = body == content(size)
        assert is_whole, f"{len(body)} of {size} bytes arrived, or damaged ones"

    return whole


@pytest.fixture
def nginx(tmp_path):
    """Makes a site whose far end runs nginx."""
    (tmp_path / "nginx.conf").write_text(NGINX_CONF)
    command = [NGINX, "-p", tmp_path, "-e", "stderr", "-c", tmp_path / "nginx.conf"]
    with contextlib.ExitStack() as stack:

        def make(**shape):
            site = stack.enter_context(Site(**shape))
            site.enter_context(running(site.client, command))
            wait_until(lambda: site.client.run("ss -Hltn").count(":80 ") == 2, "nginx listens")
            return site

        yield make


@pytest.fixture
def program():
    with Site() as site, Program(site) as program:
        yield program


@pytest.fixture(scope="module", params=["rust", "c"])
def echo(request, tmp_path_factory):
    """Gives the command of an echo server on port 7 of an address."""
    if request.param == "rust":
        return lambda address: [RELEASE / "examples/echo", "eth0", endpoint(address, 7)]
    binary = tmp_path_factory.mktemp("c") / "echo"
    flags = ["-O2", "-Wall", "-Wextra", "-Werror", "-pthread", f"-I{INCLUDE}", "-o", binary]
    links = [f"-L{RELEASE}", f"-Wl,-rpath,{RELEASE}", "-lshunt"]
    subprocess.run(["cc", *flags, ROOT / "host/c/examples/echo.c", *links], check=True)
    return lambda address: [binary, "eth0", address, "7"]


def send_until_held_back(client, data):
    """Returns what is left."""
    client.settimeout(0.3)
    with contextlib.suppress(TimeoutError):
        while data:
            data = data[client.send(data) :]
    assert data, "the server takes everything from a client that reads nothing"
    return data


def echoes(site, address, size, is_slow):
    with site.client.socket(family(address)) as client, ThreadPoolExecutor(1) as threads:
        if is_slow:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32 << 10)
            client.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 64 << 10)
        client.settimeout(PATIENCE_SECONDS)
        client.connect((address, 7))
        data = memoryview(content(size))
        rest = send_until_held_back(client, data) if is_slow else data
        client.settimeout(PATIENCE_SECONDS)
        sending = threads.submit(lambda: (client.sendall(rest), client.shutdown(socket.SHUT_WR)))
        received = bytearray()
        while chunk := client.recv(1 << 16):
            received += chunk
            time.sleep(0.002 * is_slow)
        sending.result()
        return received == data


@pytest.mark.parametrize(("address", "queues"), [(FOUR, 4), (SIX, 1)])
def test_an_echo_server_returns_everything_after_a_half_close(echo, address, queues):
    clients = [(0, False), (1, False), *[(MEGABYTES, is_slow) for is_slow in (False, True) * 3]]
    with Site(queues) as site, running(site.host, echo(address), stderr=subprocess.PIPE) as server:
        for _ in range(queues):
            assert b"is listening" in server.stderr.readline()
        with unseen_by_linux(site), ThreadPoolExecutor(len(clients)) as threads:
            assert all(threads.map(lambda client: echoes(site, address, *client), clients))
        server.send_signal(signal.SIGINT)
        assert server.wait(PATIENCE_SECONDS) == 0
        assert "xdp" not in site.host.run("ip link show eth0")


def test_an_echo_server_says_why_it_cannot_listen(echo):
    with Site(queues=2) as site:
        site.listener(FOUR, 7)
        done = site.host.attempt(echo(FOUR))
        assert done.returncode == 1
        assert f"a socket of Linux already has {FOUR}:7" in done.stderr


@pytest.mark.parametrize(
    ("shape", "servers"),
    [({}, NEAR), ({"routed": True}, FAR), ({"queues": 4}, NEAR)],
    ids=["neighbour", "gateway", "4 queues"],
)
def test_a_client_fetches_from_nginx_by_an_unresolved_hop(fetch, nginx, shape, servers):
    site = nginx(**shape)
    for server in servers:
        site.host.ip(["neighbour flush dev eth0"])
        with unseen_by_linux(site):
            fetch(site, server, MEGABYTES)


def test_a_client_fetches_with_loss(fetch, nginx):
    site = nginx(routed=True)
    site.client.ip(["link set net gso_max_segs 1"])
    site.router.run("nft -f -", input=LOSS)
    for server in FAR:
        fetch(site, server, 1_000_003)
    assert int(re.search(r"packets (\d+)", site.router.run("nft list ruleset"))[1]) > 20


@pytest.mark.parametrize(
    ("servers", "error"), [(NEAR, errno.ECONNREFUSED), (NOWHERE, errno.ENETUNREACH)]
)
def test_a_client_learns_why_it_cannot_connect(fetch, servers, error):
    with Site() as site:
        for server in servers:
            with pytest.raises(OSError, match=rf"^\[Errno {error}\]"):
                fetch(site, server, 1)


def test_one_queue_gets_the_answers_that_arrive_on_the_others(nginx):
    site = nginx(queues=4)
    with Program(site) as program, unseen_by_linux(site):
        for server in NEAR * 12:
            handle = program.open("connect", server, 80)
            assert program.event().flags == WRITABLE
            program.write(handle, f"GET {file(50_000)} HTTP/1.0\r\n\r\n".encode())
            assert program.read_all(handle).endswith(content(50_000))
            program.call("close", handle)
        counts = re.findall(r"xdp_redirect: (\d+)", site.host.run("ethtool -S eth0"))
        assert sum(int(count) > 0 for count in counts) > 1, counts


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
        "connect": (queue, sockaddr(NEAR[0], 80), 16, byref(c_uint64())),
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
        ("listen", (queue, sockaddr(NEAR[0], 80), 16, 8, out), errno.EADDRNOTAVAIL, NEAR[0]),
        ("connect", (queue, sockaddr(NEAR[1], 80), 16, out), errno.EINVAL, "cut short"),
        ("connect", (queue, bytes(16), 16, out), errno.EAFNOSUPPORT, "family"),
    ]:
        with pytest.raises(OSError, match=rf"^\[Errno {error}\].*{text}"):
            call(name, *arguments)


def test_a_warning_reaches_stderr(capfd, program):
    program.open("listen", FOUR, 80, 8)
    chain = "chain in { type filter hook input priority 0; tcp dport 80 limit rate 1/second drop; }"
    program.site.host.run("nft -f -", input=f"table inet filter {{ {chain}\n}}")
    wait_until(lambda: "limit" in capfd.readouterr().err, "it warns", PATIENCE_SECONDS)


def declared(pattern):
    text = "".join(header.read_text() for header in INCLUDE.glob(f"shunt/{pattern}"))
    return set(re.findall(r"^\w[\w *]*\b(shunt_\w+)\(", text, re.MULTILINE))


def test_the_headers_declare_what_the_library_exports():
    command = ["nm", "--dynamic", "--defined-only", "--just-symbols", RELEASE / "libshunt.so"]
    assert set(subprocess.check_output(command, text=True).split()) == declared("*.h")
