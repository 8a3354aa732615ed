"""Frames built from plain numbers, for tests that need more of them than scapy can make."""

import ipaddress
import struct
from dataclasses import dataclass, replace

ICMP, TCP, UDP, ICMPV6 = 1, 6, 17, 58
HOP_BY_HOP, FRAGMENT, DESTINATION_OPTIONS = 0, 44, 60
FIN, SYN, RST, PSH, ACK, URG = (1 << bit for bit in range(6))
MORE_FRAGMENTS, DONT_FRAGMENT = 0x2000, 0x4000


def number(text):
    return int(ipaddress.ip_address(text))


def written(address, six):
    return str((ipaddress.IPv6Address if six else ipaddress.IPv4Address)(address))


def checksum(data):
    return 0xFFFF - int.from_bytes(data + bytes(len(data) % 2)) % 0xFFFF


@dataclass
class Packet:
    """What a host on `port` sends to the router."""

    six: bool
    src: int
    dst: int
    port: int = 0
    protocol: int = UDP
    # In ICMP, `sport` is the identifier.
    sport: int = 1000
    dport: int = 2000
    flags: int = ACK
    seq: int = 0
    ack: int = 0
    icmp_type: int = 0
    icmp_code: int = 0
    ttl: int = 64
    dscp: int = 0
    ecn: int = 0
    id: int = 0
    # Flags and offset as IPv4 has them. IPv6 gets a fragment header where one is needed.
    fragment: int = 0
    # An IPv6 extension header of this type, or in IPv4 some options.
    extension: int | None = None
    # Of the IP packet, which is filled with zeros up to it.
    length: int = 0
    payload: bytes = b""
    transport_checksum: int | None = None
    # How many bytes of the transport header and the payload are kept.
    cut: int | None = None
    padding: int = 0

    def __bytes__(self):
        size = 16 if self.six else 4
        addresses = self.src.to_bytes(size) + self.dst.to_bytes(size)
        body = self.transport(addresses)[: self.cut]
        network = self.ipv6(addresses, body) if self.six else self.ipv4(addresses, body)
        macs = bytes([2, 0, 0, 0, self.port, 1, 2, 0, 0, 0, self.port, 2])
        return macs + network + b"\xee" * self.padding

    def transport(self, addresses):
        room = self.length - (40 if self.six else 20) - (20 if self.protocol == TCP else 8)
        payload = self.payload.ljust(room, b"\0")
        if self.protocol == TCP:
            fields = self.sport, self.dport, self.seq, self.ack, 0x50, self.flags, 8192
            before, after = struct.pack("!HHIIBBH", *fields), bytes(2) + payload
        elif self.protocol in (ICMP, ICMPV6):
            before = bytes([self.icmp_type, self.icmp_code])
            after = struct.pack("!HH", self.sport, 1) + payload
        else:
            before, after = struct.pack("!HHH", self.sport, self.dport, 8 + len(payload)), payload
        total = self.transport_checksum
        if total is None:
            pseudo = addresses + struct.pack("!HH", self.protocol, len(before) + 2 + len(after))
            total = checksum((b"" if self.protocol == ICMP else pseudo) + before + after)
        return before + total.to_bytes(2) + after

    def ipv4(self, addresses, body):
        options = b"" if self.extension is None else b"\1\1\1\0"
        size = 20 + len(options)
        before = struct.pack(
            "!BBHHHBB",
            0x40 | size // 4,
            self.dscp << 2 | self.ecn,
            size + len(body),
            self.id,
            self.fragment,
            self.ttl,
            self.protocol,
        )
        after = addresses + options
        return b"\x08\x00" + before + checksum(before + after).to_bytes(2) + after + body

    def ipv6(self, addresses, body):
        following = self.protocol
        if self.fragment & ~DONT_FRAGMENT:
            place = (self.fragment & 0x1FFF) << 3 | bool(self.fragment & MORE_FRAGMENTS)
            body, following = struct.pack("!BxHI", following, place, self.id) + body, FRAGMENT
        if self.extension is not None:
            body, following = bytes([following, 0, 1, 4, 0, 0, 0, 0]) + body, self.extension
        first = 6 << 28 | self.dscp << 22 | self.ecn << 20 | self.id
        header = struct.pack("!IHBB", first, len(body), following, self.ttl)
        return b"\x86\xdd" + header + addresses + body


def packet(six=False, src=None, dst=None, **fields):
    """From the host on port 0 to a network behind port 1. Addresses are given as text."""
    src = src or ("2001:db8::2" if six else "10.0.0.2")
    dst = dst or ("2001:db8:100::9" if six else "10.1.0.9")
    return Packet(six, number(src), number(dst), **fields)


def parsed(port, frame):
    """The addresses and ports of a frame without options or extension headers."""
    six = frame[12:14] == b"\x86\xdd"
    protocol, start, size = (frame[20], 22, 16) if six else (frame[23], 26, 4)
    src, dst = (int.from_bytes(frame[at : at + size]) for at in (start, start + size))
    sport, dport, identifier = struct.unpack_from("!HHH", frame, start + 2 * size)
    if protocol in (ICMP, ICMPV6):
        sport, dport = identifier, 0
    return Packet(six, src, dst, port, protocol, sport, dport)


class Flow:
    """Both ends of a connection. The server answers to whatever addresses it was shown."""

    def __init__(self, client, advancing=True):
        """Unless `advancing`, all TCP data is sent again, so a lost packet leaves no gap."""
        self.client, self.server = client, None
        self.advancing = advancing
        self.next = [100_000, 900_000]

    def arrived(self, seen):
        self.server = replace(seen, src=seen.dst, dst=seen.src)
        if seen.protocol in (TCP, UDP):
            self.server.sport, self.server.dport = seen.dport, seen.sport
        else:
            self.server.icmp_type = 129 if seen.six else 0

    def request(self, flags=ACK, **fields):
        return self.segment(self.client, 0, flags, fields)

    def reply(self, flags=ACK, **fields):
        return self.segment(self.server, 1, flags, fields)

    def segment(self, template, side, flags, fields):
        seq, ack = self.next[side], self.next[1 - side] if flags & ACK else 0
        sent = replace(template, flags=flags, seq=seq - bool(flags & SYN), ack=ack, **fields)
        if self.advancing:
            self.next[side] += len(sent.payload) + bool(flags & FIN)
        return sent
