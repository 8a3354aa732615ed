"""Seeded random configurations and packets. `--seeds N` tries more of them."""

import random
import struct

from scapy.layers.inet import ICMP, TCP
from scapy.layers.inet6 import ICMPv6EchoRequest, IPv6ExtHdrDestOpt, IPv6ExtHdrFragment
from scapy.utils import checksum

from harness.device import PORTS
from harness.packets import udp, v4, v6

STAGES, CHANGES, PACKETS = 4, 6, 40


class Dice(random.Random):
    def address(self, six):
        net, host = self.randrange(4), self.choice([1, 2, 2, 3, 3, 9, 255])
        if self.random() < 0.3:
            return f"2001:db8:{net % 3}::{host}" if six else f"10.0.{net % 3}.{host}"
        subnet = self.randrange(2)
        return f"2001:db8:{net + 1}00:{subnet}::{host}" if six else f"10.{net + 1}.{subnet}.{host}"

    def prefix(self, six):
        net, subnet = self.randint(1, 4), self.randrange(2)
        if six:
            return self.choice(
                ["::/0", f"2001:db8:{net}00::/48", f"2001:db8:{net}00:{subnet}::/64"]
            )
        return self.choice(["0.0.0.0/0", f"10.{net}.0.0/16", f"10.{net}.{subnet}.0/24"])

    def gateway(self, six):
        port, host = self.choice(PORTS), self.choice([2, 3])
        return f"via 2001:db8:{port}::{host}" if six else f"via 10.0.{port}.{host}"

    def route(self, six):
        where = f"{self.prefix(six)} table {self.choice(['main', 'main', 7])}"
        hops = " ".join(f"nexthop {self.gateway(six)}" for _ in range(2))
        mtu = self.choice(["", "", "mtu 1300", "mtu lock 1350"])
        return self.choice(
            [
                *[f"route replace {where} {mtu} {self.gateway(six)}"] * 4,
                f"route replace {where} {mtu} {hops}",
                f"route replace {self.choice(['blackhole', 'prohibit', 'throw'])} {where}",
                f"route del {where}",
            ]
        )

    def rule(self, six):
        selectors = [
            f"from {self.prefix(six)}",
            f"to {self.prefix(six)}",
            f"iif eth{self.choice(PORTS)}",
            "tos 0x10",
            "ipproto udp dport 2000-2001",
            "sport 1000",
            "fwmark 1",
        ]
        selector = " ".join(self.sample(selectors, self.randint(1, 2)))
        action = self.choice(["table 7"] * 6 + ["blackhole", "table main suppress_prefixlength 0"])
        sense = self.choice(["", "", "not"])
        return f"rule add pref {self.randint(1, 99)} {sense} {selector} {action}"

    def change(self):
        six, port = self.random() < 0.5, f"eth{self.choice(PORTS)}"
        ip, scope = f"ip -{6 if six else 4}", self.choice(["all", port])
        switches = [
            f"ipv4.conf.{scope}.rp_filter={self.randrange(3)}",
            f"ipv4.conf.{scope}.accept_local={self.randrange(2)}",
            f"ipv4.conf.all.send_redirects=0 net.ipv4.conf.{port}.send_redirects=0",
            f"ipv4.ip_forward_use_pmtu={self.randrange(2)}",
            f"ipv{self.choice([4, 6])}.fib_multipath_hash_policy={self.randrange(4)}",
        ]
        command = self.choice(
            [
                *[f"{ip} {self.route(six)}"] * 5,
                *[f"{ip} {self.rule(six)}"] * 2,
                *[f"sysctl -qw net.{self.choice(switches)}"] * 2,
                f"ip link set {port} mtu {self.choice([1400, 1500])}",
                f"ip route replace local 10.{self.randint(1, 4)}.1.0/24 dev lo table 7",
            ]
        )
        # The kernel refuses some, on both routers alike.
        return f"{command} || true"

    def frame(self, port):
        six = self.random() < 0.5
        ports = {"sport": self.choice([1000, 1001]), "dport": self.choice([2000, 2002])}
        payloads = [udp(**ports), udp(**ports), TCP(**ports, flags="R")]
        fields = {"dst": self.address(six)}
        if self.random() < 0.5:
            fields["src"] = self.address(six)
        ttl, tos = self.choice([64] * 9 + [1, 2]), self.choice([0, 0, 0x10, 0x13, 0xB8])
        if six:
            odd = [IPv6ExtHdrDestOpt() / udp(**ports), IPv6ExtHdrFragment(m=1) / udp(**ports)]
            payload = self.choice(payloads * 2 + odd + [ICMPv6EchoRequest()])
            frame = v6(payload, port, hlim=ttl, tc=tos, fl=self.randrange(4), **fields)
        else:
            flags = self.choice([0, 0, "DF", "DF", "MF"])
            payload = self.choice(payloads * 2 + [ICMP()])
            frame = v4(payload, port, ttl=ttl, tos=tos, flags=flags, **fields)
        length = self.choice([0, 0, 0, 1300, 1301, 1351, 1400])
        frame = bytes(frame / bytes(max(0, length - len(frame.payload))))
        return self.damage(frame, six) if self.random() < 0.25 else frame

    def damage(self, frame, six):
        """Changes a byte of the headers, and sometimes the length. Often mends the checksum."""
        frame = bytearray(frame)
        frame[self.randrange(14, min(len(frame), 62))] = self.choice([0, 255, self.randrange(256)])
        if not six and self.random() < 0.8:
            frame[24:26] = bytes(2)
            frame[24:26] = struct.pack("!H", checksum(bytes(frame[14:34])))
        length = self.choice([len(frame)] * 3 + [len(frame) + 3, self.randint(14, len(frame))])
        return bytes(frame[:length].ljust(length, b"\xee"))


def test_random_configurations_and_packets(twins, seed):
    dice = Dice(seed)
    fast = 0
    for _ in range(STAGES):
        changes = [dice.change() for _ in range(CHANGES)]
        print(*changes, sep="\n")
        twins.configure("\n".join(changes))
        for port in PORTS:
            # Twice, so that both the lookup and the cache answer.
            frames = [dice.frame(port) for _ in range(PACKETS)] * 2
            outcome, _ = twins.paths_of(lambda f=frames, p=port: twins.send(f, p, exact_icmp=False))
            fast += outcome.fast
    assert fast > 0
