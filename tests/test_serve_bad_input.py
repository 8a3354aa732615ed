"""No request leaves the folder, and no request or segment keeps `shunt serve` from serving."""

import os
import random
import socket
import struct

import pytest
from scapy.utils import checksum

from harness.packets import mac
from harness.server import CLIENT, FOUR, HOST, Site, family, request, snmp

SYN = 0x02
BACKLOG = 4096
# Far fewer than the server's ring holds, so that it sees them all.
BURST = 200


@pytest.fixture(scope="module")
def site_with_links(tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    folder = outside / "www"
    (folder / "sub").mkdir(parents=True)
    (outside / "secret").write_text("secret")
    (folder / "page").write_text("page")
    links = {
        "absolute": outside / "secret",
        "relative": "../secret",
        "up": "..",
        "loop": "loop",
        "sub/inside": "../page",
    }
    for name, target in links.items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe")
    with Site() as site, site.serving(folder=folder):
        site.outside = outside
        yield site


def answer(site, message):
    with site.connect() as connection:
        connection.socket.sendall(message)
        status, _, body = connection.response()
    return status, body


PATHS = {
    "/page": 200,
    "/sub/inside": 200,
    "/../secret": 400,
    "/sub/../../secret": 400,
    "/%2e%2e/secret": 400,
    "/..%2fsecret": 400,
    "/sub%2F%2E%2E%2F%2E%2E%2Fsecret": 400,
    "http://test/../secret": 400,
    "../secret": 400,
    "/page%00": 400,
    "/%252e%252e/secret": 404,
    "/%c0%ae%c0%ae/secret": 404,
    "/{outside}/secret": 404,
    "/absolute": 404,
    "/relative": 404,
    "/up/secret": 404,
    "/loop": 404,
    "/pipe": 404,
}


@pytest.mark.parametrize("path", PATHS)
def test_paths_stay_in_the_folder(site_with_links, path):
    status, body = answer(site_with_links, request(path.format(outside=site_with_links.outside)))
    assert status == PATHS[path]
    assert (body == b"page", b"secret" in body) == (status == 200, False)


REQUESTS = {
    "long field": (request("/page", fields=f"X: {'x' * 100_000}\r\n"), 431),
    "many fields": (request("/page", fields="X: x\r\n" * 10_000), 431),
    "long path": (request("/" + "x" * 100_000), 414),
    "noise": (random.Random(0).randbytes(5000), 400),
}


@pytest.mark.parametrize("name", REQUESTS)
def test_a_bad_request_is_answered_and_cut_off(site_with_links, name):
    message, status = REQUESTS[name]
    with site_with_links.connect() as connection:
        connection.socket.sendall(message)
        assert connection.response()[0] == status
        assert connection.reader.read() == b""
    assert answer(site_with_links, request("/page")) == (200, b"page")


def frame(source, address, segment, damage=0):
    """With a right TCP checksum where there is room for one, unless `damage` says otherwise."""
    ends = b"".join(socket.inet_pton(family(address), ip) for ip in (source, address))
    if len(segment) >= 18:
        head, tail = segment[:16], segment[18:]
        total = checksum(ends + struct.pack("!HH", 6, len(segment)) + head + tail)
        segment = head + struct.pack("!H", total ^ damage) + tail
    if address == FOUR:
        fixed = struct.pack("!BxHxxHBB", 0x45, 20 + len(segment), 0x4000, 64, 6)
        header = b"\x08\x00" + fixed + struct.pack("!H", checksum(fixed + ends))
    else:
        header = b"\x86\xdd" + struct.pack("!IHBB", 6 << 28, len(segment), 6, 64)
    return bytes.fromhex((mac(0) + mac(0, 2)).replace(":", "")) + header + ends + segment


def send(site, frames, connection):
    """`connection` is served after each burst."""
    with site.client.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire:
        wire.bind(("net", 0))
        for index, each in enumerate(frames):
            wire.send(each)
            if index % BURST == 0:
                connection.fetch()
    connection.fetch()


def random_segment(chance, port):
    options = b"".join(
        bytes([chance.choice([0, 1, 2, 3, 4, 5, 8, 254]), chance.choice([0, 1, 2, 3, 4, 10, 255])])
        + chance.randbytes(chance.choice([0, 1, 2, 8]))
        for _ in range(chance.randrange(6))
    )
    offset = chance.choice([5, min(15, 5 + len(options) // 4), chance.randrange(16)])
    flags = chance.choice([SYN, 0x10, 0x04, 0x11, chance.randrange(256)])
    header = struct.pack(
        "!HH8sBB6s", port, 80, chance.randbytes(8), offset << 4, flags, chance.randbytes(6)
    )
    whole = header + options + chance.randbytes(chance.choice([0, 0, 1, 1300]))
    return whole[: chance.randrange(4, 24)] if chance.random() < 0.1 else whole


@pytest.mark.parametrize("address", HOST)
def test_random_segments_harm_no_connection(address):
    chance, count = random.Random(0), 5000
    with Site(queues=2) as site:
        server, connection = site.start(), site.enter_context(site.connect(address))
        ports = [connection.socket.getsockname()[1], 0, *range(1000, 1050)]
        segments = (
            random_segment(chance, chance.choice([ports[0], chance.choice(ports)]))
            for _ in range(count)
        )
        frames = (frame(CLIENT[address], address, s, chance.random() < 0.1) for s in segments)
        send(site, frames, connection)
        site.fetch(65_537)
        of_linux = snmp(site.host)
        server.end()
    # A SYN that is too short for the firewall to judge is Linux's to discard.
    assert (of_linux["TcpInSegs"], of_linux["TcpOutSegs"]) == (server.counts["refused"], 0)
    assert server.counts["steered"] > count
    assert count / 10 < server.counts["bad_segments"] < count
    assert server.counts["connections"] == 3


@pytest.mark.parametrize(
    ("address", "network"), [*zip(HOST, ["10.9.0.", "2001:db8:9::"], strict=True)]
)
def test_cookies_get_clients_through_a_syn_flood(address, network):
    count = 3 * BACKLOG
    with Site() as site, site.serving() as server, site.connect(address) as connection:
        # The answers go to a station that is not there, so nothing ends the half-open connections.
        gateway = CLIENT[address] + "0"
        site.host.ip(
            [
                f"neighbour add {gateway} lladdr {mac(0, 20)} dev eth0",
                f"route add default via {gateway}",
            ]
        )
        syns = (
            struct.pack("!HHIIBBHI", 1024 + n, 80, n, 0, 0x50, SYN, 1000, 0) for n in range(count)
        )
        frames = (frame(f"{network}{1 + n % 200}", address, syn) for n, syn in enumerate(syns))
        send(site, frames, connection)
        site.fetch(1_000_003, [address] * 5)
    assert server.counts["cookies_sent"] >= count - BACKLOG
    assert server.counts["connections"] == 6
