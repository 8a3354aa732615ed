"""A long TCP transfer under ufw and firewalld, and under rules like those of container hosts."""

import random
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import products
from harness.firewall import BACK_ENDS, feed, restore_command
from harness.shunt import FAST, wait_until

pytestmark = pytest.mark.heavy

RULES = Path(__file__).parent / "rules"
BLOCK = random.Random(0).randbytes(1 << 20)
BLOCKS = 24
PORT = 5000
INSIDE, OUTSIDE = 8, 9


@pytest.fixture
def hosts(hosts):
    """By their ports. They fill in their own checksums, as a wire would have it."""
    for host in hosts:
        host.run("ethtool -K net tx off")
    return dict(zip((INSIDE, OUTSIDE), hosts, strict=True))


def send(connection):
    for _ in range(BLOCKS):
        connection.sendall(BLOCK)


def receive(connection):
    with connection.makefile("rb") as stream:
        for index in range(BLOCKS):
            whole = stream.read(len(BLOCK)) == BLOCK
            assert whole, f"block {index} arrived damaged"


def transfer(shunt, client, server, address):
    """Data each way, then a close from each end. Returns the address that the server saw."""
    family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    with server.socket(family) as listener, client.socket(family) as near:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(("", PORT))
        listener.listen()
        near.settimeout(60)
        near.connect(address)
        listener.settimeout(60)
        far, (seen, *_) = listener.accept()
        far.settimeout(60)
        # Linux forwards the connection until the daemon has handed it over.
        shunt.run("sync")
        with far, ThreadPoolExecutor() as threads:
            for sender, receiver in ((near, far), (far, near)):
                sending = threads.submit(send, sender)
                receive(receiver)
                sending.result()
            for closer, other in ((near, far), (far, near)):
                closer.shutdown(socket.SHUT_WR)
                assert other.recv(1) == b""
    return seen


def assert_fast_transfer(shunt, client, server, address, seen_as):
    before = shunt.paths()
    assert transfer(shunt, client, server, address) == seen_as
    paths = shunt.paths() - before
    assert paths[FAST] > 0.95 * paths.total(), paths

    # The server's end goes only once the last ACK has come through.
    wait_until(
        lambda: not server.run(f"ss -Htn state connected sport {PORT}"), "the server has closed", 10
    )
    family = "ipv6" if ":" in address[0] else "ipv4"
    [entry] = shunt.namespace.run(
        f"conntrack -L -f {family} -p tcp --orig-dst {address[0]} --dport {address[1]}"
    ).splitlines()
    assert "TIME_WAIT" in entry


@pytest.mark.parametrize("product", [products.ufw, products.firewalld], ids=["ufw", "firewalld"])
def test_distribution_firewall(device, shunt, hosts, product):
    product(device.router, inside=f"eth{INSIDE}", outside=f"eth{OUTSIDE}")
    shunt.start()
    inside, outside = hosts[INSIDE], hosts[OUTSIDE]
    assert_fast_transfer(shunt, inside, outside, ("10.0.9.2", PORT), "10.0.9.1")
    assert_fast_transfer(shunt, inside, outside, ("2001:db8:9::2", PORT), "2001:db8:9::1")

    with inside.socket() as listener, outside.socket() as stranger:
        listener.bind(("", PORT))
        listener.listen()
        stranger.settimeout(0.5)
        assert stranger.connect_ex(("10.0.8.2", PORT)) != 0


# The client's port, the server's, what the client dials, and whom the server sees.
TRANSFERS = {
    "docker": [
        (INSIDE, OUTSIDE, ("10.0.9.2", PORT), "10.0.9.1"),
        (OUTSIDE, INSIDE, ("10.0.9.1", 8080), "10.0.9.2"),
    ],
    "kube-proxy": [
        (INSIDE, OUTSIDE, ("10.96.0.10", 80), "10.0.9.1"),
        (INSIDE, OUTSIDE, ("10.0.8.1", 30080), "10.0.9.1"),
    ],
}


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize("name", TRANSFERS)
def test_container_rules(device, shunt, hosts, name, back_end):
    feed(restore_command(back_end, six=False), (RULES / f"{name}.rules").read_text())(device)
    shunt.start()
    for client, server, address, seen_as in TRANSFERS[name]:
        assert_fast_transfer(shunt, hosts[client], hosts[server], address, seen_as)
