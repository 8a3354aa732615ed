"""Checksums from scratch. A wrong one, or a fragment's, stays as far from right as it was."""

from reference import Unsettled
from reference.fields import IPV4

IP_PLACE = 10
PLACES = {"icmp": 2, "udp": 6, "tcp": 16}


def right_checksum(data):
    total = (sum(data[::2]) << 8) + sum(data[1::2])
    while total > 0xFFFF:
        total = (total >> 16) + (total & 0xFFFF)
    return 0xFFFF - total


def without_checksum(header, place):
    return header[:place] + bytes(2) + header[place + 2 :]


def of_ip(packet):
    return right_checksum(without_checksum(packet.network, IP_PLACE))


def is_icmpv4(packet):
    return packet.ethertype == IPV4 and packet.transport == "icmp"


def covered(packet):
    """What the transport checksum is a sum of."""
    body = without_checksum(packet.body, PLACES[packet.transport])
    if is_icmpv4(packet):
        return body
    return addresses(packet) + packet.protocol.to_bytes(2) + len(body).to_bytes(2) + body


def addresses(packet):
    both = packet.network[12:20] if packet.ethertype == IPV4 else packet.network[8:40]
    return both[:16] if packet.detoured else both


def moves_away(before, after):
    """Whether the pseudo-header changes."""
    return not is_icmpv4(before) and addresses(before) != addresses(after)


def moved(stored, right_before, right_now):
    error = (stored - right_before) % 0xFFFF
    return (right_now + error) % 0xFFFF if error else right_now


def mend_ip(before, after):
    if before.ethertype == IPV4 and before.network != after.network:
        stored = int.from_bytes(before.network[IP_PLACE : IP_PLACE + 2])
        value = moved(stored, of_ip(before), of_ip(after))
        after.network[IP_PLACE : IP_PLACE + 2] = value.to_bytes(2)


def mend_transport(before, after):
    place = PLACES.get(before.transport)
    if not place or before.is_later or len(before.body) < place + 2:
        return
    if covered(before) == covered(after):
        return
    stored = int.from_bytes(before.body[place : place + 2])
    value = moved(stored, right_checksum(covered(before)), right_checksum(covered(after)))
    if before.transport == "udp":
        # Here 0x0000 says that there is no checksum.
        value = stored and (value or 0xFFFF)
    elif not value and (stored == 0xFFFF or is_icmpv4(before)):
        raise Unsettled("which of the two zeros a checksum gets")
    after.body[place : place + 2] = value.to_bytes(2)
