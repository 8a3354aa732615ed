"""Applies targets. Fields stay where they were on arrival, whatever is written to lengths."""

from reference import checksums
from reference.fields import HEADER_FIELDS, IPV4, PAYLOADS
from reference.language import OPTION, is_deep
from reference.layout import Layout
from reference.options import MOST_BYTES

MTU = 1500


def rewritten(before, rules):
    """The frame after `rules`, and how many options were left out."""
    packet = Layout(bytes(before))
    sets_ip_checksum = sets_transport_checksum = False
    for rule in rules:
        for target in rule.targets:
            if packet.is_later and is_deep(target):
                continue
            if target.field in (OPTION, "tcp-payload") and packet.options.has_bad_offset:
                continue
            if target.field == OPTION:
                packet.options.edit(target, rule, room_for_options(before))
            elif target.field in PAYLOADS:
                start = before.payload_start(target.field)
                value = target.value[: len(packet.body[start:])]
                packet.body[start : start + len(value)] = value
                place = checksums.PLACES.get(packet.transport, -1)
                sets_transport_checksum |= start <= place < start + len(value)
            else:
                HEADER_FIELDS[target.field].write(packet.header_with(target.field), target.value)
                sets_ip_checksum |= target.field == "ip-checksum"
                sets_transport_checksum |= target.field == f"{packet.transport}-checksum"

    if packet.options and packet.options.is_edited:
        write_options(packet)
    if not sets_ip_checksum:
        checksums.mend_ip(before, packet)
    if not sets_transport_checksum:
        checksums.mend_transport(before, packet)
    return bytes(packet), packet.options.left_out if packet.options else 0


def room_for_options(packet):
    size = packet.options.size
    if packet.is_first:
        return size
    spare = MTU - len(packet.network) - len(packet.body)
    return min(MOST_BYTES, size + spare // 4 * 4)


def write_options(packet):
    area = packet.options.written(keep_length=packet.is_first)
    packet.body[20 : 20 + packet.options.size] = area
    if growth := len(area) - packet.options.size:
        HEADER_FIELDS["tcp-offset"].write(packet.body, 5 + len(area) // 4)
        length = HEADER_FIELDS["ip-len" if packet.ethertype == IPV4 else "ip6-len"]
        length.write(packet.network, length.read(packet.network) + growth)
        packet.trailer = b""
