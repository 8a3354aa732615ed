"""One router on a bench of its own, with a wire on each port to send and to listen."""

import contextlib
import socket
import struct
from pathlib import Path

from harness.namespace import Namespace
from harness.packets import mac
from harness.programs import bystander
from harness.shunt import wait_until

PORTS = range(3)
ETH_P_ALL = 3
SO_RCVBUFFORCE = 33
SOL_PACKET, PACKET_AUXDATA, PACKET_IGNORE_OUTGOING = 263, 8, 23
TP_STATUS_VLAN_VALID = 16

# Nothing may depend on the machine's settings, on chance or on the clock.
SYSCTLS = {
    "ipv4/ip_forward": 1,
    "ipv4/conf/all/accept_redirects": 0,
    "ipv4/conf/all/rp_filter": 0,
    "ipv4/conf/default/rp_filter": 0,
    "ipv4/conf/default/send_redirects": 1,
    "ipv4/icmp_ratemask": 0,
    "ipv6/conf/all/forwarding": 1,
    "ipv6/conf/default/accept_dad": 0,
    "ipv6/auto_flowlabels": 0,
    "ipv6/icmp/ratemask": "",
}


def listener(namespace):
    """A socket for every frame that arrives in `namespace`, past XDP."""
    tap = namespace.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ETH_P_ALL))
    tap.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 64 << 20)
    tap.setsockopt(SOL_PACKET, PACKET_IGNORE_OUTGOING, 1)
    tap.setsockopt(SOL_PACKET, PACKET_AUXDATA, 1)
    tap.setblocking(False)
    return tap


def drain(tap):
    frames = []
    with contextlib.suppress(BlockingIOError):
        while True:
            frame, [(_, _, details)], _, (interface, *_) = tap.recvmsg(65536, 64)
            status, *tag = struct.unpack("=I12xHH", details)
            if status & TP_STATUS_VLAN_VALID:
                frame = frame[:12] + struct.pack("!HH", *reversed(tag)) + frame[12:]
            frames.append((interface, frame))
    return frames


class Device:
    """Ports eth0 to eth2. 10.N.0.0/16 and 2001:db8:N00::/48 lie behind host .2 on port N."""

    def __init__(self):
        self.router, self.wires = Namespace(), Namespace()
        self.router.sysctl(SYSCTLS)
        self.wires.sysctl({"ipv6/conf/default/disable_ipv6": 1})
        self.router.ip(["link set lo up"])
        self.add_ports(PORTS)
        self.wire_tap, self.linux_tap = listener(self.wires), listener(self.router)

    def add_ports(self, ports, first_ifindex=10):
        router, wires = [], []
        for n in ports:
            router += [
                f"link add eth{n} index {first_ifindex + n} address {mac(n)} up type veth"
                f" peer wire{n} index {50 + n} netns {self.wires.path}",
                f"address add 10.0.{n}.1/24 dev eth{n}",
                f"address add 2001:db8:{n}::1/64 dev eth{n} nodad",
            ]
            # A veth delivers redirected frames only to a peer that runs a program, or GRO.
            wires.append(f"link set wire{n} up xdpdrv object {bystander()} section xdp")
        self.router.ip(router)
        self.wires.ip(wires)
        self.router.ip(line for n in ports for line in self.neighbourhood(n))
        # One solicitation for each unknown neighbour, and no timer that sends more.
        neighbours = [f"{ip}/neigh/eth{n}" for n in ports for ip in ("ipv4", "ipv6")]
        self.router.sysctl({f"{table}/retrans_time_ms": 600_000 for table in neighbours})
        self.wait_for_carrier(ports)

    @staticmethod
    def neighbourhood(n):
        for host in (2, 3):
            yield f"neighbour replace 10.0.{n}.{host} lladdr {mac(n, host)} dev eth{n}"
            yield f"neighbour replace 2001:db8:{n}::{host} lladdr {mac(n, host)} dev eth{n}"
        if n:
            yield f"route replace 10.{n}.0.0/16 via 10.0.{n}.2"
            yield f"route replace 2001:db8:{n}00::/48 via 2001:db8:{n}::2"

    def wait_for_carrier(self, ports, bridge=None):
        """The kernel can put off a link's first packet, and its link-local address, for 1 s."""
        for namespace, name in ((self.router, "eth"), (self.wires, "wire")):
            show = [f"link show dev {name}{n}" for n in ports]
            show += [f"link show dev {bridge}"] * bool(bridge and name == "eth")
            wait_until(
                lambda namespace=namespace, show=show: (
                    namespace.ip(show).count("state UP") == len(show)
                ),
                "the links are up",
            )

    def send(self, frame, port):
        self.wire_tap.sendto(frame, (f"wire{port}", 0))

    def received_by_ip(self):
        """Without multicast, since the router hears its own."""
        with self.router.entered():
            ipv4, ipv6 = (Path("/proc/thread-self/net", n).read_text() for n in ("snmp", "snmp6"))
        names, values = (line.split() for line in ipv4.splitlines()[:2])
        ipv6 = {name: int(value) for name, value in map(str.split, ipv6.splitlines())}
        unicast = ipv6["Ip6InReceives"] - ipv6["Ip6InMcastPkts"]
        return int(values[names.index("InReceives")]) + unicast

    def close(self):
        for resource in (self.wire_tap, self.linux_tap, self.router, self.wires):
            resource.close()
