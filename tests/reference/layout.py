"""A frame cut into its parts. Its IP header must be whole, and its length within the frame."""

from reference import Unsettled
from reference.fields import HEADER_FIELDS, IPV4, IPV6, NETWORKS, layer_of
from reference.options import Options

TAGS = (0x8100, 0x88A8)
ROUTING, FRAGMENT, AUTHENTICATION = 43, 44, 51
EXTENSIONS = (0, ROUTING, FRAGMENT, AUTHENTICATION, 60)
TRANSPORTS = {
    IPV4: {1: "icmp", 6: "tcp", 17: "udp"},
    IPV6: {58: "icmp", 6: "tcp", 17: "udp"},
}
HEADER_SIZES = {"icmp": 4, "tcp": 20, "udp": 8}


class Layout:
    """The frame is `link + network + body + trailer`. `network` includes extension headers."""

    def __init__(self, frame):
        start = 14
        while (ethertype := int.from_bytes(frame[start - 2 : start])) in TAGS:
            start += 4
        self.ethertype, self.link, rest = ethertype, frame[:start], frame[start:]
        self.protocol, self.extensions = None, 0
        # Of a fragment: what names its datagram, where it starts there, and whether more follow.
        self.datagram, self.offset, self.more = None, 0, False
        # Whether a routing header names the destination that the transport checksum covers.
        self.detoured = False

        cut = {IPV4: self.cut_ipv4, IPV6: self.cut_ipv6}.get(ethertype)
        middle, end = cut(rest) if cut else (0, 0)
        self.network, self.body = bytearray(rest[:middle]), bytearray(rest[middle:end])
        self.trailer = rest[end:]
        self.transport = None if cut is None else TRANSPORTS[ethertype].get(self.protocol)
        self.is_first, self.is_later = self.more and not self.offset, self.offset > 0
        length = int.from_bytes(self.body[4:6])
        if self.transport == "udp" and not (self.more or self.offset) and length >= 8:
            self.body, self.trailer = self.body[:length], self.body[length:] + self.trailer
        self.is_cut_short = len(self.body) < HEADER_SIZES.get(self.transport, 0)
        has_options = self.transport == "tcp" and not self.is_later and not self.is_cut_short
        self.options = Options(self.body) if has_options else None

    def cut_ipv4(self, packet):
        self.protocol = packet[9]
        self.datagram = packet[12:20], packet[4:6], self.protocol
        self.offset = HEADER_FIELDS["ip-frag-offset"].read(packet) * 8
        self.more = bool(HEADER_FIELDS["ip-mf"].read(packet))
        return HEADER_FIELDS["ip-ihl"].read(packet) * 4, HEADER_FIELDS["ip-len"].read(packet)

    def cut_ipv6(self, packet):
        self.protocol, at = packet[6], 40
        while self.protocol in EXTENSIONS and not self.offset:
            size = (packet[at + 1] + 1) * 8
            if self.protocol == FRAGMENT:
                place = int.from_bytes(packet[at + 2 : at + 4])
                self.offset, self.more, size = place & ~7, bool(place & 1), 8
                self.datagram = packet[8:40], packet[at + 4 : at + 8]
            elif self.protocol == AUTHENTICATION:
                size = (packet[at + 1] + 2) * 4
            elif self.protocol == ROUTING:
                self.detoured |= packet[at + 3] > 0
            self.protocol, at = packet[at], at + size
            self.extensions += 1
        return at, 40 + HEADER_FIELDS["ip6-len"].read(packet)

    def header_with(self, field):
        return self.network if layer_of(field) in NETWORKS else self.body

    def payload_start(self, field):
        """In `body`."""
        layer = layer_of(field)
        if layer != "tcp":
            return HEADER_SIZES.get(layer, 0)
        start = HEADER_FIELDS["tcp-offset"].read(self.body) * 4
        if start < HEADER_SIZES["tcp"]:
            raise Unsettled("where the payload starts if the data offset is below 5")
        return start

    def __bytes__(self):
        return self.link + self.network + self.body + self.trailer
