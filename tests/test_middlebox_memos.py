"""With many rules or masks, each processor remembers what a flow has matched. It must not show."""

import os
import signal
import struct

import pytest
from scapy.layers.inet import UDP

from harness.middlebox import HOOKS, IPV4, IPV6, OUTSIDE, routed, running_middlebox
from harness.packets import ether

ENDS = IPV4.ends
REPEATS = 3
MEMO_PAIRS = 4096
# Either switches memos on, and no packet here matches any of them.
BALLASTS = {
    "rules": [f"add udp-dport {3000 + n} drop" for n in range(256)],
    "masks": [f"add ip-daddr 172.16.0.0/{16 + n} drop" for n in range(4)],
}


@pytest.fixture(scope="module", params=HOOKS)
def box(request):
    """A veth's packets are received by the processor that sends them."""
    processors = os.sched_getaffinity(0)
    with running_middlebox(f"--hook {request.param}") as box:
        os.sched_setaffinity(0, {min(processors)})
        try:
            yield box
        finally:
            os.sched_setaffinity(0, processors)


@pytest.fixture(params=BALLASTS)
def ballast(request):
    return BALLASTS[request.param]


def expect(box, *fates):
    """Each fate is a packet and what it becomes, or None. They are sent in turn, several times."""
    wanted = [routed(becomes, OUTSIDE) for _, becomes in fates if becomes] * REPEATS
    for packet, _ in fates * REPEATS:
        box.send(packet)
    assert [frame for _, frame in box.left(len(wanted)) + box.left()] == wanted


def test_a_flow_follows_each_command_at_once(box, ballast):
    packet, first = ENDS.udp(), len(ballast) + 1
    box.start_over(*ballast)
    expect(box, (packet, packet))
    box.run("add", "udp-dport 2000 drop")
    expect(box, (packet, None))
    box.run("add", "ip-ttl 64 accept")
    expect(box, (packet, packet))
    assert box.hits() == [0] * len(ballast) + [2 * REPEATS, REPEATS]
    box.run("del", first + 1)
    expect(box, (packet, None))
    box.run("del", first)
    expect(box, (packet, packet))
    # Each image puts its rule where the one before had another.
    for dscp in (1, 2, 3):
        box.load(*ballast, f"add udp-dport 2000 mod ip-dscp {dscp}")
        expect(box, (packet, ENDS.udp(tos=4 * dscp)))


def test_a_flow_follows_a_new_daemon(box, tmp_path):
    packet, ballast = ENDS.udp(), BALLASTS["rules"]
    hook = box.shunt.interfaces()["eth0"]["hook"]
    (tmp_path / "shunt.toml").write_text('[middlebox]\nrules = "edge.rules"\n')
    box.start_over(*ballast, "add udp-dport 2000 mod ip-dscp 1")
    expect(box, (packet, ENDS.udp(tos=4)))
    box.shunt.end(signal.SIGKILL)
    expect(box, (packet, ENDS.udp(tos=4)))
    (tmp_path / "edge.rules").write_text("\n".join([*ballast, "add udp-dport 2000 drop"]))
    box.shunt.start(f"--hook {hook} --config {tmp_path}/shunt.toml")
    expect(box, (packet, None))
    assert box.hits()[-1] == REPEATS


# name: (a match, a packet that passes it, one of the same flow that does not)
DIFFERENCES = {
    "ttl": ("ip-ttl < 10", ENDS.udp(ttl=9), ENDS.udp(ttl=10)),
    "flag": ("tcp-syn", ENDS.tcp("S"), ENDS.tcp("A")),
    "payload": ("udp-payload x6100", ENDS.udp(b"a\0"), ENDS.udp(b"a")),
    "option": (
        "tcp-opt-mss 1400",
        ENDS.tcp(options=[("MSS", 1400)]),
        ENDS.tcp(options=[("MSS", 1401)]),
    ),
    "any option": ("tcp-opt", ENDS.tcp(options=[("MSS", 1400)]), ENDS.tcp()),
    "missing option": ("! tcp-opt-mss", ENDS.tcp(), ENDS.tcp(options=[("MSS", 1400)])),
}


@pytest.mark.parametrize("name", DIFFERENCES)
def test_packets_of_one_flow_are_told_apart(box, name):
    match, taken, other = DIFFERENCES[name]
    box.start_over(*BALLASTS["masks"])
    expect(box, (taken, taken), (other, other))
    box.run("add", f"{match} drop")
    expect(box, (other, other), (taken, None))
    assert box.hits()[-1] == REPEATS


def test_a_flow_follows_its_route(box):
    box.start_over(*BALLASTS["masks"], "add out eth2 drop")
    expect(box, (ENDS.udp(), ENDS.udp()))
    box.device.router.ip([f"route add {ENDS.dst} via 10.0.2.2"])
    try:
        box.shunt.run("sync")
        expect(box, (ENDS.udp(), None))
    finally:
        box.device.router.ip([f"route del {ENDS.dst}"])
        box.shunt.run("sync")


@pytest.mark.parametrize("count", [3, 4, 5])
def test_every_matching_rule_applies(box, count):
    changes = [("id", 7), ("ttl", 9), ("tos", 1), ("flags", 2), ("src", "10.0.0.9")][:count]
    fields = {"tos": "ecn", "flags": "df", "src": "saddr"}
    becomes = ENDS.udp()
    rules = []
    for name, value in changes:
        setattr(becomes, name, value)
        written = 1 if name == "flags" else value
        rules.append(f"add udp-dport 2000 mod ip-{fields.get(name, name)} {written}")
    box.start_over(*BALLASTS["rules"], *rules)
    expect(box, (ENDS.udp(), becomes))
    assert box.hits() == [0] * 256 + [REPEATS] * count


def test_ipv6_does_not_take_the_memos_of_ipv4(box):
    """The rules of both versions read the same bits, and IPv4 flows fill nearly every place."""
    of_ipv6 = [f"add net-proto ip6 udp-dport {2000 - n} drop" for n in range(256)]
    box.start_over(*BALLASTS["rules"], *of_ipv6)
    frame = bytes(ether(dst="02:00:00:00:00:09") / ENDS.ip() / UDP(dport=2000, chksum=0))
    for port in range(2 * MEMO_PAIRS):
        box.device.send(frame[:34] + struct.pack("!H", port) + frame[36:], 0)
    expect(box, *((IPV6.ends.but(sport=port).udp(), None) for port in range(1000, 1010)))
