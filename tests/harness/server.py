"""`shunt serve` on a host of its own, and clients on the kernel's TCP. Files are named by size."""

import contextlib
import errno
import functools
import http.client
import json
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

from harness.namespace import Namespace
from harness.packets import mac
from harness.programs import scratch
from harness.shunt import BINARY, ROOT, wait_until

NGINX = shutil.which(ROOT / "target/nginx/usr/sbin/nginx") or shutil.which("nginx")
FOLDER = Path(scratch.name, "www")
FOLDER.mkdir()

FOUR, SIX = HOST = "10.0.0.1", "2001:db8:0::1"
CLIENT = {FOUR: "10.0.0.2", SIX: "2001:db8:0::2"}
# The same client by other addresses, which it uses only when told to.
STRANGER = {FOUR: "10.0.0.3", SIX: "2001:db8:0::3"}
# For a test to give the host, or a router.
SECOND = {FOUR: "10.0.0.11", SIX: "2001:db8:0::11"}
BOTH = f"{FOUR}:80 [{SIX}]:80"
CONNECTED, REFUSED, SILENCE = "connected", "ECONNREFUSED", "timed out"
PATIENCE_SECONDS = 15
QUIET_SECONDS = 0.05

SYSCTLS = {
    "ipv6/conf/default/accept_dad": 0,
    "ipv4/icmp_ratemask": 0,
    "ipv6/icmp/ratemask": "",
    "ipv4/ping_group_range": "0 0",
}


@functools.cache
def content(size):
    return random.Random(size).randbytes(size)


@functools.cache
def file(size):
    """The path at which `content(size)` is served."""
    (FOLDER / str(size)).write_bytes(content(size))
    return f"/{size}"


def family(address):
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def url(address, size):
    return f"http://{f'[{address}]' if ':' in address else address}{file(size)}"


def request(path, method="GET", fields=""):
    return f"{method} {path} HTTP/1.1\r\nHost: test\r\n{fields}\r\n".encode()


def snmp(namespace):
    """The kernel's counters, by the names that nstat gives them."""
    with namespace.entered():
        four, six = (Path("/proc/thread-self/net", name).read_text() for name in ("snmp", "snmp6"))
    rows = [line.replace(":", "").split() for line in four.splitlines()]
    counts = {name: int(value) for name, value in map(str.split, six.splitlines())}
    for (group, *names), (_, *values) in zip(rows[::2], rows[1::2], strict=True):
        counts |= {group + name: int(value) for name, value in zip(names, values, strict=True)}
    return Counter(counts)


class Server:
    """Once it has ended, `queues` has each queue's counts, and `counts` all of them added up."""

    def __init__(self, namespace, arguments):
        self.errors = tempfile.TemporaryFile("a+")  # noqa: SIM115
        command = [BINARY, "serve", *arguments, "--json"]
        self.process = namespace.spawn(command, stdout=subprocess.PIPE, stderr=self.errors)

    def log(self):
        return os.pread(self.errors.fileno(), 1 << 20, 0).decode()

    def has_started(self):
        wait_until(lambda: "serving " in self.log() or self.process.poll() is not None, "it serves")
        return self.process.poll() is None

    def ports(self):
        return [int(port) for port in re.findall(r"http://\S+:(\d+)/", self.log())]

    def end(self, signal_number=signal.SIGTERM):
        self.process.send_signal(signal_number)
        output, _ = self.process.communicate(timeout=PATIENCE_SECONDS)
        if signal_number != signal.SIGKILL:
            assert self.process.returncode == 0, self.log()
            steering = json.loads(output)
            assert steering.pop("version") == 1
            self.queues = steering.pop("queues")
            self.counts = sum(map(Counter, self.queues), Counter(steering))

    def assert_fails(self, *phrases):
        assert self.process.wait(PATIENCE_SECONDS) == 1, self.log()
        assert self.log().count("error: ") == 1, self.log()
        assert all(phrase in self.log() for phrase in phrases), self.log()

    def close(self):
        self.process.kill()
        self.process.wait()
        # Shown if the test fails.
        print(self.log())
        self.process.stdout.close()
        self.errors.close()


class Connection(contextlib.AbstractContextManager):
    def __init__(self, namespace, address, port=80):
        self.socket = namespace.socket(family(address))
        self.socket.settimeout(PATIENCE_SECONDS)
        self.reader = self.socket.makefile("rb")
        self.socket.connect((address, port))

    def __exit__(self, *_):
        self.reader.close()
        self.socket.close()

    def response(self, has_body=True):
        """The status, the header fields and the body."""
        line = self.reader.readline()
        assert line.startswith(b"HTTP/1.1 "), line
        fields = http.client.parse_headers(self.reader)
        body = self.reader.read(int(fields["Content-Length"]) if has_body else 0)
        return int(line.split()[1]), fields, body

    def expect(self, size):
        status, _, body = self.response()
        assert status == 200, status
        assert body == content(size), f"{len(body)} of {size} bytes arrived, or damaged ones"

    def ask(self, size):
        self.socket.sendall(request(file(size)))

    def fetch(self, size=3000):
        self.ask(size)
        self.expect(size)


class Site(contextlib.ExitStack):
    """`host` has HOST on eth0, which leads to `client`; if `routed`, by way of `router`."""

    def __init__(self, queues=1, routed=False):
        super().__init__()
        self.host = self.namespace()
        self.client = self.plug(self.host, 0, queues)
        self.client.ip(
            [
                f"address add {STRANGER[FOUR]}/24 dev net",
                f"address add {STRANGER[SIX]}/64 dev net preferred_lft 0",
            ]
        )
        if routed:
            self.router, self.client = self.client, self.plug(self.client, 1)
            self.router.sysctl({"ipv4/ip_forward": 1, "ipv6/conf/all/forwarding": 1})
            self.host.ip(f"route add default via {CLIENT[address]}" for address in HOST)

    def namespace(self):
        namespace = self.enter_context(contextlib.closing(Namespace()))
        namespace.sysctl(SYSCTLS)
        namespace.ip(["link set lo up"])
        return namespace

    def plug(self, near, n, queues=1):
        """A new neighbour of `near` on its port N, with addresses as in harness/packets.py."""
        far, shape = self.namespace(), f"numrxqueues {queues} numtxqueues {queues}"
        near.ip(
            [
                f"link add eth{n} index {10 + n} address {mac(n)} {shape} up type veth"
                f" peer net index 50 address {mac(n, 2)} {shape} netns {far.path}",
                f"address add 10.0.{n}.1/24 dev eth{n}",
                f"address add 2001:db8:{n}::1/64 dev eth{n} nodad",
            ]
        )
        far.ip(
            [
                "link set net up",
                f"address add 10.0.{n}.2/24 dev net",
                f"address add 2001:db8:{n}::2/64 dev net nodad",
                f"route add default via 10.0.{n}.1",
                f"route add ::/0 via 2001:db8:{n}::1",
            ]
        )
        for namespace, name in ((near, f"eth{n}"), (far, "net")):
            show = functools.partial(namespace.ip, [f"link show dev {name}"])
            wait_until(lambda show=show: "state UP" in show(), "the link is up")
        return far

    def launch(self, options="", listen=BOTH, dev="eth0", folder=FOLDER):
        listens = [f"--listen={address}" for address in listen.split()]
        server = Server(self.host, [folder, "--dev", dev, *listens, *options.split()])
        return self.enter_context(contextlib.closing(server))

    def start(self, *arguments, **named):
        server = self.launch(*arguments, **named)
        assert server.has_started(), server.log()
        return server

    @contextlib.contextmanager
    def serving(self, *arguments, **named):
        """A server for the `with` block, in which the host's own TCP must get nothing."""
        server = self.start(*arguments, **named)
        before = snmp(self.host)
        yield server
        moved = snmp(self.host) - before
        assert moved["TcpInSegs"] == moved["TcpPassiveOpens"] == 0, moved
        server.end()
        assert server.counts["steered"] >= server.counts["segments_in"] > 0, server.counts

    def connect(self, address=FOUR, port=80):
        return Connection(self.client, address, port)

    def fetch(self, size=3000, addresses=HOST, port=80):
        """On a new connection to each of `addresses`."""
        for address in addresses:
            with self.connect(address, port) as connection:
                connection.fetch(size)

    def listener(self, address, port=80, options=()):
        """One of the host's kernel."""
        listener = self.enter_context(self.host.socket(family(address)))
        for option in options:
            listener.setsockopt(socket.SOL_SOCKET, option, 1)
        listener.bind((address, port))
        listener.listen()
        return listener

    def knock(self, attempts, expected):
        """How each attempt, a source, an address and a port, ends: as CONNECTED, SILENCE or an
        errno's name. Only those that `expected` has an answer for are given much time."""
        outcomes = [SILENCE] * len(attempts)
        with contextlib.ExitStack() as sockets:
            probes = [sockets.enter_context(self.client.socket(family(a[0]))) for a in attempts]
            for probe, (source, *target) in zip(probes, attempts, strict=True):
                probe.setblocking(False)
                probe.bind((source, 0))
                assert probe.connect_ex(tuple(target)) == errno.EINPROGRESS

            def are_answered():
                for index, probe in enumerate(probes):
                    if error := probe.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                        outcomes[index] = errno.errorcode[error]
                    with contextlib.suppress(OSError):
                        probe.getpeername()
                        outcomes[index] = CONNECTED
                return (SILENCE, True) not in zip(outcomes, awaited, strict=True)

            awaited = [outcome != SILENCE for outcome in expected]
            deadline = time.monotonic() + PATIENCE_SECONDS / 3
            wait_until(lambda: are_answered() or time.monotonic() > deadline, "they are answered")
            time.sleep(QUIET_SECONDS)
            are_answered()
        return outcomes

    def expect(self, outcome, sources=CLIENT, port=80):
        """Of an attempt to connect in each family."""
        got = self.knock([(sources[address], address, port) for address in HOST], [outcome] * 2)
        assert got == [outcome] * 2, got

    def add_second_addresses(self):
        self.host.ip(f"address add {address} dev eth0" for address in SECOND.values())

    def send_datagram(self, address):
        with self.client.socket(family(address), socket.SOCK_DGRAM) as source:
            source.sendto(b"", (address, 80))

    def datagrams(self):
        """How many of those the host's kernel has got."""
        counts = snmp(self.host)
        return counts["UdpNoPorts"] + counts["Udp6NoPorts"]

    def pings(self, address, seconds=PATIENCE_SECONDS):
        protocol, kind = (
            (socket.IPPROTO_ICMPV6, 128) if ":" in address else (socket.IPPROTO_ICMP, 8)
        )
        with self.client.socket(family(address), socket.SOCK_DGRAM, protocol) as probe:
            probe.settimeout(seconds)
            probe.sendto(bytes([kind]) + bytes(7) + b"ping", (address, 0))
            with contextlib.suppress(TimeoutError):
                return probe.recv(64).endswith(b"ping")
        return False
