"""The middlebox while rules, interfaces and the daemon come and go."""

import contextlib
import signal
import socket
import time
from collections import Counter

import pytest

from harness.device import drain
from harness.middlebox import (
    ENABLE,
    HOOKS,
    IPV4,
    IPV6,
    OUTSIDE,
    Middlebox,
    ip_of,
    routed,
    running_middlebox,
)
from harness.packets import ether
from harness.shunt import FAST, LEASE_SECONDS, wait_until
from harness.streams import PORT, Paced, transfer

ALLOWED, FORBIDDEN = IPV4.ends, IPV4.ends.but(src="10.0.0.7")
REWRITTEN = ALLOWED.but(dport=2001)
# A packet that met these twice would leave for port 2002.
GUARD = [
    "add ip-saddr 10.0.0.7 drop",
    "add udp-dport 2000 mod udp-dport 2001",
    "add udp-dport 2001 mod udp-dport 2002",
]
NAT = "add-stateful {ip}-saddr {client} udp-dport 53 map {ip}-saddr {public} shuffle udp-sport"
both_hooks = pytest.mark.parametrize("hook", HOOKS)


@pytest.fixture
def box(device, shunt):
    """With no daemon yet."""
    return Middlebox(device, shunt)


@pytest.fixture(scope="module", params=HOOKS)
def shared_box(request):
    with running_middlebox(f"--hook {request.param}") as box:
        yield box


def start(box, arguments, *rules):
    box.shunt.start(arguments)
    box.load(*ENABLE, *rules)


def assert_guarded(box):
    box.expect(ALLOWED.udp(), REWRITTEN.udp())
    box.expect_dropped(FORBIDDEN.udp())


def sending(box, *packets):
    frames = [bytes(ether() / packet) for packet in packets]
    return Paced(lambda _: [box.device.send(frame, 0) for frame in frames], pause=0.0005)


@contextlib.contextmanager
def steady_traffic(box, *outcomes):
    """Each allowed packet leaves once, as one of `outcomes`, all of which occur. No other does."""
    box.left()
    with sending(box, ALLOWED.udp(), FORBIDDEN.udp()) as stream:
        yield stream
    left = Counter(frame for _, frame in box.left(at_least=stream.sent))
    assert set(left) == {routed(packet, OUTSIDE) for packet in outcomes}, list(map(ip_of, left))
    assert left.total() == stream.sent


def test_rules_change_atomically(shared_box):
    box = shared_box
    one = ["add udp-sport 1000 mod ip-dscp 1", *GUARD]
    other = [
        "add all drop",
        "add ip-daddr 10.1.0.0/16 mod udp-sport 7",
        "add ip-saddr 10.0.0.0/30 accept",
        "add ip-ttl > 9 mod ip-dscp 2",
    ]
    box.load(*one)
    with steady_traffic(box, REWRITTEN.udp(tos=4), ALLOWED.but(sport=7).udp(tos=8)) as stream:
        for rules in [other, one] * 6:
            box.load(*rules)
            stream.more(5)

    box.load(*(f"add udp-sport {n} drop" for n in range(1, 7)), *GUARD)
    with steady_traffic(box, REWRITTEN.udp(), REWRITTEN.but(sport=7).udp(tos=8)) as stream:
        for n in range(6):
            box.run("add", f"ip-daddr 10.1.0.0/{16 + n} mod udp-sport 7 mod ip-dscp 2")
            stream.more(5)
            box.run("del", 1)
            box.run("del", 9 - n)
            stream.more(5)


@pytest.mark.parametrize(
    ("hook", "ending"), [("xdp", "SIGKILL"), ("tc", "SIGSTOP"), ("tc", "SIGTERM")]
)
def test_rules_outlast_the_daemon_and_its_lease(box, hook, ending):
    start(box, f"--hook {hook}", *GUARD, IPV4.fill(NAT), IPV6.fill(NAT))
    old = IPV4.ends.but(dport=53)
    opened = {old: box.open(old)}
    with steady_traffic(box, REWRITTEN.udp()) as stream:
        box.shunt.freeze() if ending == "SIGSTOP" else box.shunt.end(signal.Signals[ending])
        time.sleep(0 if ending == "SIGTERM" else LEASE_SECONDS + 0.1)
        stream.more(20)
    if ending == "SIGKILL":
        assert box.shunt.json("explain iif eth0 from 10.0.0.7 to 10.1.0.9")["dropped"]
    new = IPV6.ends.but(dport=53)
    opened[new] = box.open(new)
    assert [seen.src for seen in opened.values()] == [IPV4.public, IPV6.public]
    for ends, seen in opened.items():
        box.expect_back(seen.reversed().udp(), ends.reversed().udp())


@pytest.mark.parametrize(("hook", "other"), [HOOKS, HOOKS[::-1]])
def test_a_new_daemon_finds_everything(box, hosts, hook, other):
    shunt = box.shunt
    nat = (
        "add-stateful in eth8 tcp-syn map ip-saddr 10.99.0.1 shuffle tcp-sport shuffle tcp-seq-num"
    )
    start(box, f"--hook {hook}", "enable eth8", "enable eth9", *GUARD, nat)
    saved = box.run("save")
    with (
        transfer(*hosts, ("10.0.9.2", PORT)) as tcp,
        steady_traffic(box, REWRITTEN.udp()) as stream,
    ):
        assert tcp.seen_as == "10.99.0.1"
        for ending, asked in ((signal.SIGKILL, hook), (signal.SIGTERM, other)):
            shunt.end(ending)
            shunt.start(f"--hook {asked}")
            tcp.more(3)
            assert box.run("save") == saved
            assert [connection["state"] for connection in box.connections()] == ["established"]
    # The forbidden packets match the second rule too.
    assert box.hits()[:3] == [stream.sent, 2 * stream.sent, 0]
    assert shunt.interfaces()["eth0"]["hook"] == hook
    with box.all_fast():
        box.expect(ALLOWED.udp(), REWRITTEN.udp())

    box.run("disable", "eth0")
    shunt.run("sync")
    assert shunt.interfaces()["eth0"]["hook"] == other
    box.expect(FORBIDDEN.udp())


@pytest.mark.parametrize(("hook", "how"), [("xdp", "stop"), ("xdp", "Ctrl-C"), ("tc", "kill")])
def test_stopping_removes_the_rules(box, hook, how):
    shunt = box.shunt
    start(box, f"--hook {hook}", *GUARD, IPV4.fill(NAT))
    box.open(ALLOWED.but(dport=53))
    if how != "stop":
        shunt.end(signal.SIGINT if how == "Ctrl-C" else signal.SIGKILL)
    if how != "Ctrl-C":
        shunt.run("stop")
    shunt.process.wait(60)
    assert (shunt.attached(), shunt.state_files()) == ({}, [])
    for ends in (ALLOWED, FORBIDDEN, ALLOWED.but(dport=53)):
        box.expect(ends.udp())

    shunt.start(f"--hook {hook}")
    listed = box.json("list")
    assert (listed["enabled"], listed["rules"], box.connections()) == ([], [], [])


def settings(folder, *rules):
    (folder / "shunt.toml").write_text('[middlebox]\nrules = "edge.rules"\n')
    (folder / "edge.rules").write_text("\n".join(["enable eth0", *rules]))
    return f"--hook xdp --config {folder}/shunt.toml"


def test_the_rule_file_comes_before_the_fast_path(box, tmp_path):
    with sending(box, FORBIDDEN.udp()) as stream:
        stream.more(5)
        box.shunt.start(settings(tmp_path, *GUARD, "add in ppp0 drop"))
        stream.more(5)
    assert "ppp0" in box.shunt.log(), "an interface that is not there yet gets a warning"
    frame = bytes(ether() / FORBIDDEN.udp())
    by_linux = drain(box.device.linux_tap).count(("eth0", frame))
    assert 0 < by_linux == len(box.left()) == stream.sent - box.hits()[0] < stream.sent
    assert_guarded(box)


def test_a_restart_loads_the_rule_file_only_if_it_has_changed(box, tmp_path):
    def rules():
        return [rule["rule"] for rule in box.json("list")["rules"]]

    shunt = box.shunt
    shunt.start(settings(tmp_path, *GUARD))
    box.run("add", "tcp-dport 23 drop")
    shunt.end(signal.SIGKILL)
    shunt.start(settings(tmp_path, *GUARD))
    assert rules() == [*GUARD, "add tcp-dport 23 drop"]

    shunt.end(signal.SIGKILL)
    programs = shunt.attached()
    refused = shunt.attempt(f"run {settings(tmp_path, GUARD[1], 'add tcp-dprt 22 drop')}")
    assert refused.returncode == 1
    assert shunt.attached() == programs
    assert_guarded(box)

    shunt.start(settings(tmp_path, *GUARD[:2]))
    assert rules() == GUARD[:2]
    assert box.hits() == [1, 2]


@pytest.mark.parametrize(
    ("rule", "phrases"),
    [
        ("add tcp-dprt 22 drop", ["edge.rules", "line 2", "try: tcp-dport"]),
        (None, ["edge.rules", "No such file"]),
    ],
)
def test_a_bad_rule_file_stops_the_start(shunt, tmp_path, rule, phrases):
    arguments = settings(tmp_path, rule or "")
    if not rule:
        (tmp_path / "edge.rules").unlink()
    refused = shunt.attempt(f"run {arguments}")
    assert refused.returncode == 1
    assert [phrase for phrase in phrases if phrase not in refused.stderr] == [], refused.stderr
    assert (shunt.attached(), shunt.state_files()) == ({}, [])


@pytest.mark.parametrize("hook", ["xdp", "auto"])
def test_rules_apply_where_nothing_is_forwarded(box, hook):
    router = box.device.router
    router.sysctl({"ipv4/ip_forward": 0, "ipv6/conf/all/forwarding": 0})
    start(box, f"--hook {hook}", *GUARD)
    with router.socket(socket.AF_INET, socket.SOCK_DGRAM) as server:
        server.bind(("", REWRITTEN.dport))
        server.settimeout(10)
        for ends in (FORBIDDEN, ALLOWED):
            box.send(ends.but(dst="10.0.0.1").udp())
        assert server.recvfrom(100) == (b"payload", (ALLOWED.src, ALLOWED.sport))


@both_hooks
def test_rules_apply_where_linux_forwards(box, hook):
    start(box, f"--hook {hook} eth1", *GUARD, IPV4.fill(NAT))
    assert_guarded(box)
    query = ALLOWED.but(dport=53)
    seen = box.open(query)
    assert box.device.router.run("nstat -asz IpForwDatagrams").split()[2] == "2"

    # Linux's firewall sees the packet as rewritten, and `accept` does not override it.
    rules = "limit rate 1000/second counter; udp dport 2001 ip ttl 8 drop"
    chain = f"chain c {{ type filter hook forward priority 0; {rules}; }}"
    box.device.router.run(["nft", f"table ip t {{ {chain}; }}"])
    box.run("add", "ip-ttl 9 accept")
    box.shunt.run("sync")
    box.expect_dropped(ALLOWED.udp(ttl=9))
    before = box.shunt.interfaces()["eth1"]["slow"]
    box.expect_back(seen.reversed().udp(), query.reversed().udp())
    assert box.shunt.interfaces()["eth1"]["slow"] > before

    box.run("disable", "eth0")
    box.expect(FORBIDDEN.udp())
    assert "eth0" not in box.shunt.attached()


@both_hooks
def test_rules_follow_the_names_of_interfaces(box, hook):
    device = box.device
    start(box, f"--hook {hook}", "add in eth0 mod udp-sport 7", "add out eth1 mod udp-dport 8")
    saved = box.run("save")
    box.expect(ALLOWED.udp(), ALLOWED.but(sport=7, dport=8).udp())
    device.router.ip(["link del eth0", "link del eth1"])
    box.shunt.run("sync")
    assert box.run("save") == saved

    # Each gets the index that the other had.
    device.add_ports([0], first_ifindex=11)
    device.add_ports([1], first_ifindex=9)
    box.shunt.run("sync")
    box.expect(ALLOWED.udp(), ALLOWED.but(sport=7, dport=8).udp())
    box.expect_back(ALLOWED.reversed().udp())

    device.router.ip(["link set eth0 down", "link set eth0 name lan up"])
    wait_until(lambda: "state UP" in device.wires.ip(["link show wire0"]), "the link is up")
    box.shunt.run("sync")
    box.expect(ALLOWED.udp())


def test_explain_shows_the_rules_at_work_and_leaves_no_trace(shared_box):
    def explain(packet, port=0):
        return box.shunt.json(f"explain iif eth{port} hex {bytes(ether(port) / packet).hex()}")

    box, query = shared_box, ALLOWED.but(dport=53)
    box.start_over(*GUARD, IPV4.fill(NAT))
    assert "dropped" in box.shunt.run("explain iif eth0 from 10.0.0.7 to 10.1.0.9")
    way = explain(query.udp())
    assert (way["path"], ip_of(bytes.fromhex(way["frame"])).src) == (FAST, IPV4.public)
    assert (box.hits(), box.connections(), box.left()) == ([0] * 4, [], [])

    seen = box.open(query)
    answer = explain(seen.reversed().udp(), OUTSIDE)
    assert answer["frame"] == routed(query.reversed().udp(), 0).hex()
    assert [connection["state"] for connection in box.connections()] == ["opening"]
    assert box.hits() == [0, 0, 0, 1]
