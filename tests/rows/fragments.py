"""Rows for datagrams that come in pieces."""

import itertools

from scapy.layers.inet import IP
from scapy.layers.inet6 import (
    IPv6ExtHdrFragment,
)
from scapy.packet import Raw

from harness.packets import ether, v4, v6
from rows.parts import MSS, SACKP, SYN_OPTIONS, WSCALE, tcp, udp, unassigned
from rows.row import DROPPED, Row, rewrites

# The middlebox remembers first fragments, so no two datagrams share an identifier.
identifiers = itertools.count(100)


def pieces(frame, identifier, cuts):
    """The fragments of a frame without options or extension headers, each as bytes."""
    header = frame.payload.copy()
    protocol, body = header.nh if frame.type == 0x86DD else header.proto, bytes(header.payload)
    header.remove_payload()
    for start, end in itertools.pairwise([0, *cuts, len(body)]):
        more = end < len(body)
        if isinstance(header, IP):
            header.id, header.proto, header.frag = identifier, protocol, start // 8
            header.flags = int(more)
            network = header
        else:
            header.nh = 44
            network = header / IPv6ExtHdrFragment(
                nh=protocol, id=identifier, offset=start // 8, m=more
            )
        yield bytes(ether() / network / Raw(body[start:end]))


def fragments(frame, *cuts):
    return list(pieces(frame, next(identifiers), cuts))


def fragments_become(before, after, *cuts):
    identifier = next(identifiers)
    return list(zip(*(pieces(frame, identifier, cuts) for frame in (before, after)), strict=True))


def dropped(frames):
    return [(frame, DROPPED) for frame in frames]


def overlapping(frame):
    identifier = next(identifiers)
    (first, _), (_, later) = (pieces(frame, identifier, [cut]) for cut in (24, 8))
    return [first, (later, DROPPED)]


def fragment_rows(ip, version):
    only = f"net-proto {version}"
    address, protocol = ("10.9.0.1", "ip-proto") if ip is v4 else ("fd00::1", "ip6-next")
    text = bytes(range(48))
    wanted, other = ip(udp(text)), ip(udp(text, dport=1))
    segment = ip(tcp(SYN_OPTIONS, text))
    yield from {
        "share a drop": Row(
            [f"{only} udp-dport 2000 drop"],
            dropped(fragments(wanted, 16, 32)) + fragments(other, 16, 32),
            None,
        ),
        "share an accept": Row(
            [f"{only} udp-dport 2000 accept", f"{only} drop"],
            fragments(wanted, 16, 32) + dropped(fragments(other, 16, 32)),
            None,
        ),
        "share the IP header's rewrites": Row(
            [f"udp-dport 2000 mod {version}-saddr {address} mod udp-dport 53"],
            fragments_become(wanted, ip(udp(text, dport=53), src=address), 16, 32)
            + fragments(other, 16),
            None,
        ),
        "each meet rules on the IP header": Row(
            [f"all mod {version}-daddr {address}"],
            fragments_become(wanted, ip(udp(text), dst=address), 16, 32),
            [3],
        ),
        "accepted after a dropped first": Row(
            [f"{only} udp-dport 2000 drop", f"{version}-len < 40 accept"],
            [
                (piece, DROPPED if n == 0 else piece)
                for n, piece in enumerate(fragments(wanted, 48))
            ],
            [1, 1],
        ),
        "without their first": Row(
            [f"{only} udp-dport 1 drop", f"{only} accept"],
            dropped(fragments(wanted, 16)[1:]) + fragments(segment, 24)[1:],
            None,
            {"fragments": 1},
        ),
        "without their first, where no rule could apply": Row(
            [f"{version}-saddr {address} udp-dport 1 drop", f"{protocol} 253 drop"],
            fragments(wanted, 16)[1:],
            [],
        ),
        "overlapping their first": Row(
            [f"{only} tcp-dport 1 drop"], overlapping(segment), [], {"fragments": 1}
        ),
        **{
            f"too short for {needed}": Row(
                [f"{only} {match} drop"],
                dropped(fragments(segment, enough - 8)[:1]) + fragments(segment, enough),
                None,
                {"fragments": 1},
            )
            for needed, match, enough in (
                ("the header", "tcp-rst", 24),
                ("the options", "tcp-opt-sack", 40),
                ("the payload", f"tcp-payload x{'ff' * 9}", 56),
            )
        },
        "keep the TCP header's length": Row(
            [f"{only} strip tcp-opt-timestamp", f"{only} add tcp-opt 254 x{'00' * 10}"],
            fragments_become(segment, ip(tcp((MSS + SACKP + WSCALE).ljust(20, b"\0"), text)), 48),
            None,
            {"options_left_out": 1},
        ),
        "and headers that are cut short": Row(
            [f"{only} tcp-dport 1 drop"],
            [(unassigned(ip, bytes(tcp())[:19], 6), DROPPED), unassigned(ip, b"\0", 17)],
            None,
            {"fragments": 1},
        ),
    }.items()


def behind_many(count):
    chain = b"".join(bytes([60 if n else 17, 0, 1, 4, 0, 0, 0, 0]) for n in reversed(range(count)))
    return unassigned(v6, chain + bytes(udp(chksum=1)), 60)


FRAGMENTS = {
    **{
        f"{version} fragments {name}": row
        for ip, version in ((v4, "ip"), (v6, "ip6"))
        for name, row in fragment_rows(ip, version)
    },
    "an atomic fragment is whole": rewrites(
        "net-proto ip6 udp-dport 2000 mod udp-dport 53",
        (v6(IPv6ExtHdrFragment(id=1) / udp()), v6(IPv6ExtHdrFragment(id=1) / udp(dport=53))),
    ),
    "32 extension headers at most": Row(
        ["net-proto ip6 udp-dport 1 drop"],
        [behind_many(32), (behind_many(33), DROPPED)],
        None,
        {"fragments": 1},
    ),
}
