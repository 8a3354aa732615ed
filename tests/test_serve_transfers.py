"""Clients on the kernel's TCP fetch files from `shunt serve`."""

import contextlib
import os
import re
import socket
from pathlib import Path

import pytest

from harness.firewall import chain, table
from harness.server import FOUR, HOST, SECOND, SIX, Site, content, file, request, snmp, url

# Around one segment of either family, one window without scaling, and beyond any buffer.
SIZES = [0, 1, 64, 1200, 1428, 1448, 1449, 65_535, 65_537, 1_000_003, 30_000_000]
OFFLOADS = {"default": "", "off": "tx off rx off sg off tso off gso off gro off"}


def curl(site, address, sizes, folder):
    """All on one connection."""
    command = ["curl", "-q", "--noproxy", "*", "-gfsS", "--fail-early", "--max-time", "60"]
    site.client.run(
        [*command, "--remote-name-all", *(url(address, size) for size in sizes)], cwd=folder
    )
    damaged = [size for size in sizes if (folder / str(size)).read_bytes() != content(size)]
    assert not damaged


@pytest.mark.parametrize("offloads", OFFLOADS)
@pytest.mark.parametrize("address", HOST)
def test_files_arrive_whole(address, offloads, tmp_path):
    with Site() as site:
        if OFFLOADS[offloads]:
            site.client.run(f"ethtool -K net {OFFLOADS[offloads]}")
        with site.serving() as server:
            curl(site, address, SIZES, tmp_path)
            for size in SIZES:
                site.fetch(size, [address])
    assert server.counts["requests"] == 2 * len(SIZES)
    assert server.counts["connections"] == 1 + len(SIZES)
    assert server.counts["bad_segments"] == 0


@pytest.mark.parametrize(
    ("options", "queues", "fields"),
    [("", 1, []), ("", 4, ["-H", "Connection: close"]), ("--busy-poll", 1, [])],
    ids=["keep-alive", "close", "busy-poll"],
)
def test_wrk(options, queues, fields):
    with Site(queues) as site, site.serving(options) as server:
        report = site.client.run(["wrk", "-t1", "-c32", "-d1s", *fields, url(FOUR, 64)])
        site.fetch(1_000_003)
    assert "Socket errors" not in report
    assert "Non-2xx" not in report
    answered = int(re.search(r"(\d+) requests in", report)[1])
    assert 32 < answered <= server.counts["requests"] <= answered + 32 + 2
    if fields:
        assert server.counts["connections"] >= answered
    else:
        # wrk tries the address once before it starts.
        assert server.counts["connections"] <= 32 + 3


@pytest.mark.parametrize("address", HOST)
def test_loss_both_ways(address, tmp_path):
    lossy = [f"iifname {name} numgen random mod 100 < 5 counter drop" for name in ("net", "eth1")]
    with Site(routed=True) as site:
        table(chain("forward", *lossy))(site)
        with site.serving() as server:
            curl(site, address, [0, 64, 65_537, 1_000_003], tmp_path)
            site.fetch(1_000_003, [address])
        lost = re.findall(r"packets (\d+)", site.router.run("nft list ruleset"))
    assert "0" not in lost
    assert server.counts["retransmitted"] >= int(lost[0]) / 2


@pytest.mark.parametrize(
    ("address", "error"), [(FOUR, "IcmpOutDestUnreachs"), (SIX, "Icmp6OutPktTooBigs")]
)
def test_path_mtu(address, error):
    with Site(routed=True) as site, site.serving() as server:
        # Only this end, so that the client still announces a full MSS.
        site.router.ip(["link set eth1 mtu 1280"])
        site.fetch(1_000_003, [address])
        counts = snmp(site.router)
    assert 0 < counts[error] < 100
    assert counts["IpFragCreates"] == 0
    assert server.counts["retransmitted"] > 0


def test_keep_alive_pipelining_and_head():
    sizes = [64, 0, 65_537, 1, 1_000_003, 1448] * 5
    with Site() as site, site.serving() as server, site.connect() as connection:
        for size in sizes:
            connection.fetch(size)
        pairs = (request(file(size), method) for size in sizes for method in ("HEAD", "GET"))
        connection.socket.sendall(b"".join(pairs))
        connection.socket.shutdown(socket.SHUT_WR)
        for size in sizes:
            status, fields, _ = connection.response(has_body=False)
            assert (status, fields["Content-Length"]) == (200, str(size))
            connection.expect(size)
        assert connection.reader.read() == b""
    assert (server.counts["connections"], server.counts["requests"]) == (1, 3 * len(sizes))


def test_a_client_that_does_not_read_holds_up_nobody():
    with Site() as site, site.serving(), site.connect() as slow:
        slow.socket.sendall(request(file(30_000_000)))
        site.fetch(30_000_000)
        slow.expect(30_000_000)


def test_each_queue_has_a_pinned_thread():
    allowed = sorted(os.sched_getaffinity(0))
    if len(allowed) < 2:
        pytest.skip("needs two processors, to tell pinned threads from others")
    with Site(queues=4) as site, site.serving() as server, contextlib.ExitStack() as held:
        connections = [held.enter_context(site.connect(address)) for address in HOST * 40]
        for connection in connections * 2:
            connection.fetch(65_537)
        threads = Path(f"/proc/{server.process.pid}/task").iterdir()
        masks = [os.sched_getaffinity(int(thread.name)) for thread in threads]
        assert "4 queues" in server.log()
    assert sorted(min(mask) for mask in masks if len(mask) == 1) == sorted((allowed * 2)[:4])
    assert [queue["requests"] > 0 for queue in server.queues] == [True] * 4
    assert server.counts["requests"] == 160


def test_a_connection_that_changes_queue_goes_on():
    with Site(queues=4) as site, site.serving() as server, site.connect() as connection:
        for queues in (1, 4, 2, 3, 1):
            site.client.run(f"ethtool -L net tx {queues}")
            connection.fetch(1_000_003)
    assert sorted(queue["requests"] for queue in server.queues) == [0, 0, 0, 5]


def test_wildcards_and_a_free_port():
    with Site(queues=2) as site:
        site.host.ip([f"address add {SECOND[FOUR]}/24 dev eth0"])
        with site.serving(listen="0.0.0.0:80 [::]:0") as server:
            *of_four, free = server.ports()
            assert of_four == [80, 80]
            site.fetch(addresses=[FOUR, SECOND[FOUR]])
            site.fetch(addresses=[SIX] * 10, port=free)
    assert server.counts["requests"] == 12


def test_several_addresses_and_ports():
    ours = [(FOUR, 80), (FOUR, 65535), (SECOND[FOUR], 1), (SIX, 81)]
    with Site() as site:
        site.add_second_addresses()
        with site.serving(listen=f"{FOUR}:80 {FOUR}:65535 {SECOND[FOUR]}:1 [{SIX}]:81 {FOUR}:80"):
            for address, port in ours:
                site.fetch(addresses=[address], port=port)
