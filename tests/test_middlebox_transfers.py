"""Real sockets through the middlebox, whoever computes the checksums and cuts the segments."""

import contextlib
import random
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from scapy.layers.inet import TCP

from harness.device import drain, listener
from harness.middlebox import HOOKS, IPV6, both_families, ip_of, running_middlebox
from harness.namespace import Namespace
from harness.programs import bystander
from harness.streams import mostly_fast

DATA = random.Random(0).randbytes(512 << 10)
PORT = 5000
UDP_SEGMENT = 103
LONGEST_FRAME = 1514
# name: (the router's port, the network, the host's number there)
HOSTS = {"client": (8, 8, 2), "server": (9, 9, 2), "left": (6, 6, 2), "right": (7, 6, 3)}
# Who computes checksums: (the hosts' features, those of the router's ports). A veth believes a
# checksum that is left to the device, so only the last two prove them right.
OFFLOADS = {
    "nobody": ("tx on rx on", "tx on"),
    "router": ("tx on rx off", "tx off"),
    "sender": ("tx off rx off", "tx off"),
}
NAT = "add-stateful in eth8 map {ip}-saddr {public}"


def address(family, network, host):
    return f"2001:db8:{network}::{host}" if family is IPV6 else f"10.0.{network}.{host}"


class Lan:
    """A client and a server that the router routes between, and two hosts that it bridges."""

    def __init__(self, hook, hosts):
        self.hook, self.hosts = hook, hosts
        self.box = self.offload = None

    def wire(self, device):
        lines = ["link add br0 up type bridge mcast_snooping 0"]
        for name, (port, *_) in HOSTS.items():
            self.hosts[name].sysctl({"ipv6/conf/default/accept_dad": 0})
            lines.append(f"link add eth{port} up type veth peer net netns {self.hosts[name].path}")
        for port in (8, 9):
            lines.append(f"address add 10.0.{port}.1/24 dev eth{port}")
            lines.append(f"address add 2001:db8:{port}::1/64 dev eth{port} nodad")
        device.router.ip([*lines, "link set eth6 master br0", "link set eth7 master br0"])
        # XDP needs a program at the far end. TC does not, and without one it keeps GSO.
        program = f"xdpdrv object {bystander()} section xdp" if self.hook == "xdp" else ""
        for name, (port, network, host) in HOSTS.items():
            device.router.run(f"ethtool -K eth{port} rxvlan off rx-vlan-stag-hw-parse off")
            self.hosts[name].ip(
                [
                    f"link set net up gso_max_segs 8 {program}",
                    f"address add 10.0.{network}.{host}/24 dev net",
                    f"address add 2001:db8:{network}::{host}/64 dev net nodad",
                    f"route add default via 10.0.{network}.1",
                    f"route add ::/0 via 2001:db8:{network}::1",
                ]
            )

    def set_offload(self, offload):
        if offload != self.offload:
            for name, (port, *_) in HOSTS.items():
                self.hosts[name].run(f"ethtool -K net {OFFLOADS[offload][0]}")
                self.box.device.router.run(f"ethtool -K eth{port} {OFFLOADS[offload][1]}")
            self.box.shunt.run("sync")
            self.offload = offload

    def way(self, family, name="routed"):
        """Who connects, who listens, and at which address."""
        near, far, *place = {
            "routed": (self.hosts["client"], self.hosts["server"], 9, 2),
            "bridged": (self.hosts["left"], self.hosts["right"], 6, 3),
            "local": (self.hosts["client"], self.box.device.router, 8, 1),
        }[name]
        return near, far, address(family, *place)


@pytest.fixture(scope="module", params=HOOKS)
def shared_lan(request):
    with contextlib.ExitStack() as stack:
        hosts = {name: stack.enter_context(contextlib.closing(Namespace())) for name in HOSTS}
        lan = Lan(request.param, hosts)
        lan.box = stack.enter_context(running_middlebox(f"--hook {lan.hook}", [lan.wire]))
        lan.box.load(*(f"enable eth{port}" for port, *_ in HOSTS.values()))
        yield lan


@pytest.fixture(params=OFFLOADS)
def lan(request, shared_lan):
    shared_lan.set_offload(request.param)
    namespaces = [*shared_lan.hosts.values(), shared_lan.box.device.router]
    before = statistics(*namespaces)
    yield shared_lan
    assert [name for name in statistics(*namespaces) - before if "CsumErrors" in name] == []


def statistics(*namespaces):
    """The sum of their kernels' counters, named as by `nstat`."""
    total = Counter()
    for namespace in namespaces:
        with namespace.entered():
            folder = Path("/proc/thread-self/net")
            *tables, six = ((folder / name).read_text() for name in ("snmp", "netstat", "snmp6"))
        rows = [line.split() for line in "".join(tables).splitlines()]
        for (group, *names), (_, *values) in zip(rows[::2], rows[1::2], strict=True):
            total.update({group[:-1] + n: int(v) for n, v in zip(names, values, strict=True)})
        total.update({name: int(value) for name, value in map(str.split, six.splitlines())})
    return total


@contextlib.contextmanager
def sockets(near, far, host, kind):
    """One in `near`, and one in `far` that is bound to PORT."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with near.socket(family, kind) as client, far.socket(family, kind) as server:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        server.bind((host, PORT))
        for end in (client, server):
            end.settimeout(30)
        yield client, server


def exchange(near, far, host):
    """Sends DATA there and back by TCP, and returns the segments that arrived in `far`."""
    with sockets(near, far, host, socket.SOCK_STREAM) as (client, server), listener(far) as tap:
        server.listen()
        client.connect((host, PORT))
        with server.accept()[0] as accepted, ThreadPoolExecutor(1) as threads:
            accepted.settimeout(30)
            for sender, receiver in ((client, accepted), (accepted, client)):
                sending = threads.submit(sender.sendall, DATA)
                with receiver.makefile("rb") as stream:
                    whole = stream.read(len(DATA)) == DATA
                sending.result()
                assert whole
        return [frame for _, frame in drain(tap) if is_tcp(frame)]


def is_tcp(frame):
    offset = {b"\x08\x00": 23, b"\x86\xdd": 20}.get(frame[12:14])
    return offset and frame[offset] == socket.IPPROTO_TCP


def segments(frames):
    """The SYN, and a few of the IP packets after it, with data and without."""
    packets = [ip_of(frame) for frame in frames[:10] + frames[-3:]]
    start = [packet[TCP].flags.S for packet in packets].index(True)
    return packets[start], [packet for packet in packets[start:] if not packet[TCP].flags.S]


def options(packet):
    return {name: value for name, value in packet[TCP].options if name not in ("NOP", "EOL")}


@both_families
def test_source_nat(lan, family):
    lan.box.start_over(f"{NAT} shuffle tcp-sport 100-999", family=family)
    frames = exchange(*lan.way(family))
    syn, later = segments(frames)
    assert {(packet.src, packet.sport) for packet in later} == {(family.public, syn.sport)}
    assert syn.sport in range(100, 1000)
    joined = max(map(len, frames)) > LONGEST_FRAME
    assert joined == ((lan.hook, lan.offload) == ("tc", "nobody"))
    if lan.hook == "tc" or lan.offload == "sender":
        lan.box.shunt.run("sync")
        with mostly_fast(lan.box.shunt):
            exchange(*lan.way(family))


@both_families
def test_sack_mends_losses_through_shuffled_sequence_numbers(lan, family):
    lan.box.start_over(
        f"{NAT} shuffle tcp-sport shuffle tcp-seq-num shuffle tcp-ack-num",
        "add net-proto {ip} tcp-payload drop 2",
        family=family,
    )
    *hosts, host = lan.way(family)
    before = [statistics(end) for end in hosts]
    for _ in range(20):
        exchange(*hosts, host)
        grown = [statistics(end) - earlier for end, earlier in zip(hosts, before, strict=True)]
        if all(counts["TcpExtTCPSackRecovery"] for counts in grown):
            break
    for counts in grown:
        assert counts["TcpExtTCPSackRecovery"] > 0
        assert counts["TcpExtTCPSACKDiscard"] == 0


@both_families
@pytest.mark.parametrize("way", ["routed", "bridged", "local"])
def test_clamping_and_stripping_the_handshake(lan, family, way):
    lan.box.start_over(
        "add net-proto {ip} tcp-opt-mss > 1000 mod tcp-opt-mss 1000",
        "add net-proto {ip} tcp-opt strip ! tcp-opt-mss strip ! tcp-opt-sackp",
        family=family,
    )
    near, far, host = lan.way(family, way)
    with sockets(near, far, host, socket.SOCK_STREAM) as (client, server):
        server.listen()
        client.connect((host, PORT))
        with server.accept()[0] as accepted:
            # With timestamps it would be 12 less.
            assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG) == 1000
    syn, _ = segments(exchange(near, far, host))
    # On TC the router's own tap comes before the rules.
    if (lan.hook, way) != ("tc", "local"):
        assert options(syn) == {"MSS": 1000, "SAckOK": b""}


@both_families
@pytest.mark.parametrize("way", ["routed", "bridged", "local"])
def test_headers_shrink_and_grow_in_front_of_data(lan, family, way):
    seen = (lan.hook, way) != ("tc", "local")
    rule = "add net-proto {ip} ! tcp-syn strip tcp-opt-timestamp"
    lan.box.start_over(rule, family=family)
    _, later = segments(exchange(*lan.way(family, way)))
    assert lan.box.hits()[0] > len(DATA) / (64 << 10)
    assert not seen or not any("Timestamp" in options(packet) for packet in later)

    clamp = "add net-proto {ip} tcp-opt-mss mod tcp-opt-mss 1300"
    lan.box.load(clamp, "add net-proto {ip} add tcp-opt 99 xC0FFEE", family=family)
    syn, later = segments(exchange(*lan.way(family, way)))
    joinable = lan.hook == "tc" and lan.offload != "sender"
    grown = [packet for packet in (syn, *later) if not (joinable and packet[TCP].payload)]
    # The router's own SYN-ACK is not clamped, so segments for it may leave no room.
    grown = [packet for packet in grown if way != "local" or len(packet) <= 1496]
    assert not seen or {options(packet).get(99) for packet in grown} == {b"\xc0\xff\xee"}


@both_families
def test_udp_through_source_nat(lan, family):
    lan.box.start_over(f"{NAT} shuffle udp-sport", family=family)
    near, far, host = lan.way(family)
    with sockets(near, far, host, socket.SOCK_DGRAM) as (client, server):
        client.connect((host, PORT))
        for size in (0, 1, 1400, 5001):
            client.send(DATA[:size])
            datagram, sender = server.recvfrom(1 << 16)
            assert (datagram, sender[0]) == (DATA[:size], family.public)
            server.sendto(datagram, sender)
            assert client.recv(1 << 16) == datagram
        if lan.offload != "sender":
            client.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, 1000)
            client.send(DATA[:3500])
            assert b"".join(server.recv(1000) for _ in range(4)) == DATA[:3500]

        server.close()
        client.send(b"anyone?")
        with pytest.raises(ConnectionRefusedError):
            client.recv(1)


@both_families
@pytest.mark.parametrize("way", ["routed", "bridged", "local"])
def test_udp_with_another_port_and_payload(lan, family, way):
    lan.box.start_over(
        f"add net-proto {family.ip} udp-dport 53 mod udp-dport {PORT} mod udp-payload x4E4557",
        f"add net-proto {family.ip} udp-payload x6E6F drop",
    )
    near, far, host = lan.way(family, way)
    with sockets(near, far, host, socket.SOCK_DGRAM) as (client, server):
        for payload in (b"no", b"old text", DATA[:3000]):
            client.sendto(payload, (host, 53))
        assert [server.recv(1 << 16) for _ in range(2)] == [b"NEW text", b"NEW" + DATA[3:3000]]
