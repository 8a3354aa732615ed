"""The TCP library under whole programs: an echo server and an HTTP client, in Rust and in C."""

import contextlib
import errno
import re
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.c_program import FAILED, READABLE, WRITABLE, Program
from harness.server import (
    CLIENT,
    FOLDER,
    FOUR,
    NGINX,
    PATIENCE_SECONDS,
    SIX,
    Site,
    content,
    family,
    file,
    snmp,
)
from harness.shunt import RELEASE, wait_until
from harness.tools import c_example, running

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


@contextlib.contextmanager
def unseen_by_linux(site):
    before = snmp(site.host)
    yield
    moved = snmp(site.host) - before
    assert moved["TcpInSegs"] == moved["TcpOutSegs"] == 0, moved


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
            site.enter_context(running(site.client, *command))
            wait_until(lambda: site.client.run("ss -Hltn").count(":80 ") == 2, "nginx listens")
            return site

        yield make


@pytest.fixture(scope="module", params=["rust", "c"])
def echo(request):
    """Gives the command of an echo server on port 7 of an address."""
    if request.param == "rust":
        return lambda address: [RELEASE / "examples/echo", "eth0", endpoint(address, 7)]
    binary = c_example("echo")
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
    with Site(queues) as site, running(site.host, *echo(address), stderr=subprocess.PIPE) as server:
        for _ in range(queues):
            assert "is listening" in server.stderr.readline()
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
