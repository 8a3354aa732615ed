"""Capture files, written by hand so that any variant can be made. A record is (time, frame)."""

import struct

ETHERNET, RAW, COOKED, COOKED_2, LOOPBACK = 1, 101, 113, 276, 0
EPOCH = 1_700_000_000

LINKS = {
    ETHERNET: lambda frame: frame,
    RAW: lambda frame: frame[14:],
    COOKED: lambda frame: struct.pack("!HHH8s", 0, 1, 6, frame[6:12]) + frame[12:],
    COOKED_2: lambda frame: frame[12:14] + struct.pack("!2xIHBB8x", 2, 1, 0, 6) + frame[14:],
    LOOPBACK: lambda frame: struct.pack("<I", 2) + frame[14:],
}


def pcap(records, order="<", ticks=10**6, link=ETHERNET, snap=262144):
    magic = 0xA1B2C3D4 if ticks == 10**6 else 0xA1B23C4D
    parts = [struct.pack(f"{order}IHH8xII", magic, 2, 4, snap, link)]
    for time, frame in records:
        data = LINKS[link](bytes(frame))
        seconds, fraction = divmod(round(time * ticks), ticks)
        sizes = min(len(data), snap), len(data)
        parts += [struct.pack(f"{order}IIII", EPOCH + seconds, fraction, *sizes), data[:snap]]
    return b"".join(parts)


def block(order, kind, body):
    body += bytes(-len(body) % 4)
    size = struct.pack(f"{order}I", len(body) + 12)
    return struct.pack(f"{order}I", kind) + size + body + size


def pcapng(records, order="<", interfaces=((ETHERNET, 6, 0),)):
    """Records go to `interfaces` in turn: each a link type, a resolution and a time offset."""
    parts = [block(order, 0x0A0D0D0A, struct.pack(f"{order}IHHq", 0x1A2B3C4D, 1, 0, -1))]
    for link, resolution, offset in interfaces:
        options = struct.pack(f"{order}HHB3xHHq4x", 9, 1, resolution, 14, 8, offset)
        parts.append(block(order, 1, struct.pack(f"{order}H2xI", link, 0) + options))
    # A block of names, which has nothing to count.
    parts.append(block(order, 4, bytes(4)))
    for index, (time, frame) in enumerate(records):
        link, resolution, offset = interfaces[number := index % len(interfaces)]
        data = LINKS.get(link, bytes)(bytes(frame))
        per_second = 2 ** (resolution - 128) if resolution > 127 else 10**resolution
        ticks = (EPOCH - offset) * per_second + round(time * per_second)
        fields = number, ticks >> 32, ticks & 0xFFFFFFFF, len(data), len(data)
        parts.append(block(order, 6, struct.pack(f"{order}5I", *fields) + data))
    return b"".join(parts)
