"""A shortcut repeats what the pipeline did to an earlier packet, so each case sends look-alikes."""

import contextlib
import socket
import struct
import time
from dataclasses import replace

import pytest

from harness.device import Device
from harness.firewall import assert_same_counters, chain, connect, exchange, table
from harness.frames import (
    ACK,
    DONT_FRAGMENT,
    FIN,
    ICMP,
    MORE_FRAGMENTS,
    PSH,
    RST,
    SYN,
    TCP,
    UDP,
    URG,
    Flow,
    number,
    packet,
)
from harness.shunt import FAST, Shunt
from harness.switch import make_bridge

PAYLOAD = b"twenty bytes of data"
NETLINK_NETFILTER, CT_DELETE, NLM_F_REQUEST = 12, 0x102, 1
MULTIPATH = "ip route add 10.1.0.0/24 nexthop via 10.0.1.2 nexthop via 10.0.2.2"
ELSEWHERE = "ip route add default via 10.0.2.2 table 9"
SOURCES = ["10.0.0.3", "10.0.0.1", "10.0.1.1", "10.0.0.255", "10.2.0.9", "10.0.16.1", "192.0.2.1"]
MARTIANS = ["0.0.0.0", "127.0.0.1", "224.0.0.1", "240.0.0.1", "255.255.255.255"]

LIKENESSES = [
    *({"src": number(source)} for source in SOURCES + MARTIANS),
    *({"src": number("10.0.0.10") + host} for host in range(8)),
    *({"ttl": ttl} for ttl in (0, 1, 2, 33)),
    *({"length": length} for length in (100, 1300, 1500)),
    *({"payload": b"", "cut": cut} for cut in (8, 15, 16, 19)),
    *({"flags": flags} for flags in (SYN, ACK | PSH, ACK | URG, ACK | FIN, 0)),
    *({"fragment": bits} for bits in (DONT_FRAGMENT, MORE_FRAGMENTS, 100)),
    *({"protocol": protocol} for protocol in (TCP, UDP, ICMP)),
    *({field: 7} for field in ("sport", "dport", "dscp", "padding", "id")),
    {"sport": 0, "dport": 0},
    {"ecn": 3},
    {"extension": 0},
    {"dst": number("10.2.0.9")},
]


def dropping(*matches):
    rules = [f"{match} counter drop" for match in matches]
    return table(chain("forward", *rules, "counter accept"), family="ip")


CONFIGURATIONS = {
    "plain": [],
    "small-mtu": ["ip link set eth1 mtu 1280"],
    "rp-filter": ["sysctl net.ipv4.conf.eth0.rp_filter=1"],
    "local-network": ["ip route add local 10.0.0.8/29 dev lo"],
    "wide-local-network": ["ip route add local 192.0.0.0/16 dev lo"],
    "source-rule": [ELSEWHERE, "ip rule add from 10.0.0.3 table 9"],
    "port-rule": [ELSEWHERE, "ip rule add dport 7 table 9"],
    "dscp-rule": [ELSEWHERE, "ip rule add tos 0x1c table 9"],
    "multipath": [MULTIPATH],
    "bridge": [make_bridge, "ip route replace 10.1.0.0/16 via 10.0.2.2"],
    "flow-rules": [dropping("ip saddr 10.0.0.3", "th dport 7")],
    "packet-rules": [
        dropping("ip ttl 32", "ip length 100", "ip ecn ce", "ip id 7", "tcp flags & urg == urg")
    ],
}


def by_shortcut(twins):
    return sum(interface["by_shortcut"] for interface in twins.shunt.interfaces().values())


@pytest.fixture(scope="module")
def has_shortcuts():
    with contextlib.closing(Device()) as device:
        if Shunt(device.router).grades()["veth"] != "ok":
            pytest.skip("needs bpf_rdonly_cast and the types of veth")


@pytest.fixture
def router(has_shortcuts, twins):
    twins.expect([packet(payload=PAYLOAD)] * 20, FAST)
    assert by_shortcut(twins) >= 10
    return twins


def damaged(frame):
    for offset in (0, 6, 11, 14, 16, 17, 24):
        yield frame[:offset] + bytes([frame[offset] ^ 4]) + frame[offset + 1 :]


@pytest.mark.parametrize("name", CONFIGURATIONS)
@pytest.mark.parametrize("protocol", [UDP, TCP])
def test_a_packet_does_not_take_the_shortcut_of_one_like_it(router, name, protocol):
    router.configure(*CONFIGURATIONS[name])
    usual = packet(protocol=protocol, payload=PAYLOAD)
    others = [bytes(replace(usual, **fields)) for fields in LIKENESSES]
    if name != "bridge":
        others += damaged(bytes(usual))
    frames = [frame for other in others for frame in (usual, usual, other, other)]
    before = by_shortcut(router)
    router.send(frames, exact_icmp=False)
    # Some kernels leave multipath routes to Linux.
    assert by_shortcut(router) - before > len(others) / 2 or name == "multipath"
    if name.endswith("-rules"):
        assert_same_counters(router)


@pytest.mark.parametrize("calls", [0, 1])
def test_a_bridged_frame_keeps_its_ttl_and_its_padding_as_under_linux(router, calls):
    router.configure(make_bridge, f"sysctl net.bridge.bridge-nf-call-iptables={calls}")
    usual = packet(dst="10.0.0.3", payload=PAYLOAD)
    to_b = bytes([2, 0, 0, 0, 1, 2])
    frames = [to_b + bytes(replace(usual, padding=n % 3, ttl=n % 5))[6:] for n in range(60)]
    before = by_shortcut(router)
    assert router.expect(frames, FAST).ports() == [1] * 60
    assert by_shortcut(router) > before


def test_flows_to_one_destination_share_a_shortcut(router):
    flows = [packet(src=f"10.0.0.{n}", sport=n, payload=PAYLOAD) for n in range(2, 202)]
    before = by_shortcut(router)
    router.expect(flows, FAST)
    assert by_shortcut(router) - before >= 190


@pytest.mark.parametrize(
    "change",
    [
        "ip route add 10.1.0.9 via 10.0.2.2",
        "ip rule add from 10.0.0.3 table 9",
        "ip rule add from 10.0.0.2 table 9",
    ],
)
def test_a_change_of_routing_ends_shortcuts_at_once_without_the_daemon(router, change):
    router.configure(ELSEWHERE)
    frames = [bytes(packet(src=f"10.0.0.{host}", payload=PAYLOAD)) for host in (2, 3)] * 5

    def around_the_change(device):
        for command in ("true", change):
            device.router.run(command)
            for frame in frames:
                device.send(frame, 0)

    router.shunt.freeze()
    try:
        assert 2 in router.observe(around_the_change).ports()
    finally:
        router.shunt.thaw()


@pytest.fixture
def connection(router):
    """A masqueraded one. The firewall lets nothing else through."""
    nat = "chain out { type nat hook postrouting priority srcnat; masquerade; }"
    rules = "ct mark 9 drop", "ct state established accept", "tcp flags syn accept"
    router.configure(table(chain("forward", *rules, policy="drop"), nat, family="ip"))
    flow = Flow(packet(protocol=TCP), advancing=False)
    connect(router, [flow])
    # A timeout that Linux has just set admits no shortcut.
    time.sleep(0.1)
    before = by_shortcut(router)
    exchange(router, [flow.request(payload=PAYLOAD)] * 50)
    assert by_shortcut(router) > before
    return flow


def ctnetlink(device, kind, attributes=b""):
    body = bytes([socket.AF_INET, 0, 0, 0]) + attributes
    with device.router.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_NETFILTER) as link:
        link.send(struct.pack("=IHHII", 16 + len(body), kind, NLM_F_REQUEST, 0, 0) + body)


def attribute(kind, *parts):
    value = b"".join(parts)
    return struct.pack("=HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def original_tuple(client):
    nested = 0x8000
    addresses = attribute(1, client.src.to_bytes(4)), attribute(2, client.dst.to_bytes(4))
    ports = attribute(2, client.sport.to_bytes(2)), attribute(3, client.dport.to_bytes(2))
    transport = attribute(2 | nested, attribute(1, bytes([TCP])), *ports)
    return attribute(1 | nested, attribute(1 | nested, *addresses), transport)


@pytest.mark.parametrize("event", ["delete", "mark", "reset", "stray-syn"])
def test_a_shortcut_ends_the_moment_its_connection_changes(router, connection, event):
    data, which = bytes(connection.request(payload=PAYLOAD)), original_tuple(connection.client)
    # No command is quick enough: a shortcut ends by itself within 20 ms.
    events = {
        "delete": lambda device: ctnetlink(device, CT_DELETE, which),
        "mark": lambda device: ctnetlink(device, 0x100, which + attribute(8, (9).to_bytes(4))),
        "reset": lambda device: device.send(bytes(connection.request(RST)), 0),
        "stray-syn": lambda device: device.send(bytes(connection.request(SYN)), 0),
    }

    def around_the_event(device):
        for _ in range(10):
            device.send(data, 0)
        events[event](device)
        device.send(data, 0)

    _, paths = router.paths_of(lambda: router.observe(around_the_event))
    if event == "mark":
        assert router.shunt.interfaces()["eth0"]["dropped"] == 1
    else:
        assert paths[FAST] == 10


def test_flows_that_a_rule_rewrites_into_one_are_each_counted(router):
    router.configure(dropping("th dport 7"))
    router.shunt.run("rule enable eth0")
    router.shunt.run("rule add udp-dport 2000 mod udp-sport 5")
    before = by_shortcut(router)
    for sport in range(2000, 2200):
        router.accelerated.send(bytes(packet(sport=sport, payload=PAYLOAD)), 0)
    assert by_shortcut(router) > before
    assert router.shunt.json("status")["flows"] == pytest.approx(200, rel=0.1)
