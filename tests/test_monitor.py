"""The monitor on live traffic: its sources, its metrics, its tables and its policies."""

import contextlib
import json
import os
import platform
import signal
import socket
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from harness.device import drain
from harness.frames import ICMP, SYN, TCP, number, packet
from harness.monitor import VICTIM, alerts, command, load, rows, syn, telemetry, totals, watching
from harness.programs import bystander
from harness.shunt import FAST, ROOT, wait_until
from harness.streams import Paced
from harness.tools import send
from harness.twins import Twins

QUICK = "interval = 0.1\n"
WITNESS = ROOT / "tests/bpf/witness.bpf.c"
SETUPS = {
    "xdp": "--hook xdp",
    "emulated": "--hook xdp --offload emulated",
    "tc": "--hook tc",
    "emulated before tc": "--hook tc --offload emulated",
}


@pytest.fixture(params=SETUPS)
def watched(request):
    """Twins, once for each way in which the stages can be placed."""
    with contextlib.closing(Twins("tc" if "tc" in request.param else "xdp")) as twins:
        twins.shunt.start(SETUPS[request.param])
        yield twins


def policy(name, apps, *terms):
    return "\n".join(["[[monitor.policy]]", f"name = '{name}'", f"apps = {apps}", *terms, ""])


def witness(folder, name, digit=0):
    (folder / f"{name}.c").write_text(f"#define DIGIT {digit}\n{WITNESS.read_text()}")
    return f"[monitor.apps.{name}]\nsource = '{name}.c'\n"


def note(shunt, name):
    """The bytes of the record that a witness saw last, and the number of its visits."""
    [app] = [app for app in shunt.json("monitor list")["apps"] if app["name"] == name]
    dump = shunt.namespace.run(f"bpftool --json map lookup id {app['maps']['notes']} key 0 0 0 0")
    value = bytes(int(byte, 16) for byte in json.loads(dump)["value"])
    return value[:-8], int.from_bytes(value[-8:], sys.byteorder)


def delivered(device, frames):
    """What leaves the router of `frames`."""
    drain(device.wire_tap)
    send(device, [*frames, last := packet(dport=1)])
    left = []
    wait_until(
        lambda: (
            left.extend(f for _, f in drain(device.wire_tap) if f[12:14] == b"\x08\0")
            or (left and left[-1][26:] == bytes(last)[26:])
        ),
        "the last frame is through",
    )
    return left[:-1]


SELECTIONS = {
    "host": (["to 10.1.0.7"], [packet(dst="10.1.0.7")]),
    "ipv6-host": (["from 2001:db8::7"], [packet(six=True, src="2001:db8::7")]),
    "prefix": (["to 10.1.128.0/17"], [packet(dst="10.1.200.1")]),
    "ipv6-prefix": (["host 2001:db8:100:8::/61"], [packet(six=True, dst="2001:db8:100:f::1")]),
    "protocol": (["icmp"], [packet(protocol=ICMP)]),
    "either-port": (["port 53"], [packet(sport=53), packet(True, protocol=TCP, dport=53)]),
    "twice": (["udp dport 9", "dport 9", "sport 9"], [packet(sport=9, dport=9)]),
    "5-tuple": (
        ["tcp from 10.0.0.2 to 10.1.0.9 sport 5 dport 6"],
        [packet(protocol=TCP, sport=5, dport=6)],
    ),
}
UNSELECTED = [
    packet(),
    packet(six=True),
    packet(src="10.1.0.7", dst="10.2.0.9"),
    packet(dst="10.1.127.1"),
    packet(sport=5, dport=6),
    packet(six=True, dst="2001:db8:100:10::1"),
]


def test_each_table_selects_its_records_and_forwarding_goes_on(watched, tmp_path):
    settings = "".join(
        f"[monitor.apps.{name}]\nkind = 'accounting'\n" + policy(name, [name], f"select = {select}")
        for name, (select, _) in SELECTIONS.items()
    )
    load(watched.shunt, tmp_path, QUICK + settings)
    chosen = [frame for _, frames in SELECTIONS.values() for frame in frames]
    watched.expect(chosen + UNSELECTED, FAST)
    counted = {name: sum(rows(watched.shunt, name).values()) for name in SELECTIONS}
    assert counted == {name: len(frames) for name, (_, frames) in SELECTIONS.items()}


def test_the_nic_takes_the_stateless_stages(shunt, tmp_path):
    (tmp_path / "shunt.toml").write_text("[monitor]\ntelemetry = true\nmirror = ['eth1']")
    plan = shunt.json(f"plan eth1 --nic agilio-cx --config {tmp_path}/shunt.toml")
    [stages] = [port["stages"] for port in plan["interfaces"] if port["name"] == "eth1"]
    on_nic = ["parse", "telemetry", "hash", "count", "select", "prefix"]
    expected = dict.fromkeys(on_nic, "nic") | dict.fromkeys(
        ["sketch", "dispatch", "consume"], "host"
    )
    assert [(stage["stage"], stage["place"]) for stage in stages] == list(expected.items())


def test_a_record_visits_each_application_once_and_in_order(watched, tmp_path):
    apps = "".join(witness(tmp_path, name, digit) for digit, name in enumerate("abc", 1))
    policies = policy("one", ["a", "b"]) + policy("two", ["c", "a"], "select = ['sport 9']")
    load(watched.shunt, tmp_path, apps + policies)
    frames = [packet(sport=n, dport=777, length=64, transport_checksum=0) for n in (8, 9)]
    left = delivered(watched.accelerated, [*frames, packet(dport=666)])
    assert [frame[-1] for frame in left] == [12, 312 % 256]
    assert watched.shunt.interfaces()["eth0"]["consumed"] == 1


def test_telemetry_is_unwrapped_and_other_traffic_is_untouched(watched, tmp_path):
    shunt = watched.shunt
    settings = "telemetry = 'from 10.0.0.0/30'\n" + witness(tmp_path, "w") + policy("w", ["w"])
    load(shunt, tmp_path, QUICK + settings)
    told = packet(src="192.0.2.1", dst="192.0.2.2", protocol=TCP, flags=SYN, id=77)
    datagram = telemetry(told, size=1234)
    others = [replace(datagram, dport=42743), replace(datagram, src=number("10.0.0.4"))]
    others += [replace(datagram, payload=bytes(size)) for size in (31, 33)]
    others += [telemetry(told, six=True), replace(datagram, protocol=TCP)]
    watched.expect(others, FAST)

    with watching(shunt) as watcher:
        assert delivered(watched.accelerated, [datagram] * 3) == []
        watcher.until(lambda _: totals(watcher.lines[1:])["packets"] >= 4)
    expected = {"packets": 4, "bytes": 3 * 1234 + 42, "syns": 3, "tcp": 3, "udp": 1, "icmp": 0}
    assert totals(watcher.lines[1:]) == expected
    send(watched.accelerated, [datagram])
    record, _ = note(shunt, "w")
    assert struct.unpack("!I12xI12xHHBB2x", record[:40]) == (told.src, told.dst, 1000, 2000, TCP, 4)
    fields = struct.unpack("=I4xIBBBBQHHHH16x", record[40:])
    assert fields == (1234, 10, 0, 0, SYN, 2, 0x010203040506, 7, 3, 900, 77)


def test_a_mirror_port_forwards_and_answers_nothing(watched, tmp_path):
    shunt, device = watched.shunt, watched.accelerated
    load(shunt, tmp_path, QUICK + "mirror = ['eth2']")
    assert "promiscuity 1" in device.router.run("ip -d link show eth2")
    ping = packet(port=2, src="10.0.2.2", dst="10.0.2.1", protocol=ICMP, icmp_type=8)
    send(device, [ping, packet(port=2, src="10.0.2.2"), packet(port=7)], port=2)
    assert delivered(device, []) == []
    assert not [
        port for port, _ in drain(device.linux_tap) if watched.hook == "xdp" and port == "eth2"
    ]
    assert rows(shunt, "accounting") == {"to 10.1.0.9": 3, "to 10.0.2.1": 1}
    assert shunt.json("explain iif eth2 from 10.0.2.2 to 10.1.0.9")["consumed"]

    load(shunt, tmp_path, "")
    assert "promiscuity 0" in device.router.run("ip -d link show eth2")
    watched.expect(packet(port=2, src="10.0.2.2"), FAST, port=2)


def test_a_mirror_port_that_would_forward_is_refused(shunt, device, tmp_path):
    device.router.ip([f"link set eth2 xdpdrv object {bystander()} section xdp"])
    assert "eth2 cannot be a mirror port" in shunt.attempt("run --hook xdp --mirror eth2").stderr
    shunt.start("--hook xdp --mirror eth1")
    (tmp_path / "shunt.toml").write_text("[monitor]\nmirror = ['eth2']")
    assert "holds its XDP hook" in command(shunt, "load", tmp_path / "shunt.toml").stderr
    device.router.ip(["link delete eth1"])
    shunt.run("sync")
    assert len(shunt.json("monitor remove dns")["policies"]) == 2


def test_a_tag_counts_on_every_hook(watched):
    frame = bytes(packet())
    watched.send([frame[:12] + b"\x81\0\0\5" + frame[12:]])
    assert watched.shunt.json("status")["counters"]["udp"]["bytes"] == len(frame) + 4


@pytest.mark.parametrize("answers", [True, False])
def test_a_dns_server_on_the_router_itself(shunt, device, tmp_path, answers):
    shunt.start("")
    load(shunt, tmp_path, "[monitor.apps.dns]\nthreshold = 100\n" + policy("dns", ["dns"]))
    with (
        device.router.socket(socket.AF_INET, socket.SOCK_DGRAM) as server,
        watching(shunt) as watcher,
    ):
        server.bind(("10.0.1.1", 53))
        for n in range(900):
            send(device, [packet(port=1, src=f"10.1.5.{n % 250}", dst="10.0.1.1", dport=53)], 1)
            query = server.recvfrom(99)
            if answers:
                server.sendto(*query)
        watcher.until(lambda _: totals(watcher.lines)["udp"] == 900)
    assert alerts(watcher.lines) == [("dns-query-flood", "10.0.1.1")] * (not answers)


def test_a_host_that_forwards_nothing_is_monitored(shunt, device):
    device.router.sysctl({"ipv4/ip_forward": 0, "ipv6/conf/all/forwarding": 0})
    shunt.start("")
    assert shunt.interfaces()["eth0"]["hook"] is None
    with watching(shunt) as watcher:
        send(device, [packet(dst="10.0.0.1")] * 5)
        assert watcher.until(lambda line: line["udp"]["packets"])["apps"] == ["accounting"]
    assert rows(shunt, "accounting") == {"to 10.0.0.1": 5}


@pytest.mark.parametrize("setup", ["xdp", "emulated"])
def test_nothing_is_lost_at_an_edge_or_across_cpus(shunt, device, tmp_path, setup):
    shunt.start(SETUPS[setup])
    load(shunt, tmp_path, QUICK + "policy = []")

    def burst(cpu, port):
        """Each has a port of its own, since one processor at a time serves a veth's queue."""
        frames = [bytes(packet(port=port, sport=n, length=100)) for n in range(1, 201)]
        os.sched_setaffinity(0, [cpu])
        sent = 0
        while len(watcher.lines) < 15 and sent < 3_000_000:
            send(device, frames, port)
            sent += len(frames)
        return sent

    cpus = sorted(os.sched_getaffinity(0))[:2]
    with watching(shunt) as watcher, ThreadPoolExecutor(len(cpus)) as threads:
        bursts = threads.map(burst, cpus, (0, 2))
        watcher.until(lambda _: len(watcher.lines) == 15)
        sent = sum(bursts)
        watcher.until(lambda _: totals(watcher.lines)["packets"] >= sent)
        assert watcher.next()["flows"] == 0 or watcher.next()["flows"] == 0
    assert (totals(watcher.lines)["udp"], totals(watcher.lines)["bytes"]) == (sent, sent * 114)
    flows = [line["flows"] for line in watcher.lines if line["packets"] > 1000][1:]
    assert len(flows) > 1
    assert flows == [pytest.approx(200, rel=0.06)] * len(flows)


def test_a_live_flood(shunt, device, tmp_path):
    hook = tmp_path / "hook; $HOME"
    hook.write_text(f'#!/bin/sh\n{{ echo "$1"; cat; }} >> {tmp_path}/told\n')
    hook.chmod(0o755)
    (tmp_path / "shunt.toml").write_text(f"[monitor]\nalert_hook = ['{hook}', '$(x) y']")
    shunt.start(f"--hook xdp --config {tmp_path}/shunt.toml")
    frames = [bytes(syn(n)) for n in range(6000)]
    with watching(shunt) as watcher:
        send(device, frames[:3000])
        assert watcher.until(lambda line: line["syns"] > 500)["started"] == ["half-open"]
        send(device, frames[3000:])
        watcher.until(lambda line: line["stopped"] == ["half-open"])
        assert watcher.next()["apps"] == ["accounting"]
    assert alerts(watcher.lines) == [("syn-flood", VICTIM)]
    argument, alert = (tmp_path / "told").read_text().splitlines()
    assert (argument, json.loads(alert)["target"]) == ("$(x) y", VICTIM)
    assert f"syn-flood {VICTIM}" in shunt.log()
    assert shunt.paths() == {FAST: len(frames)}


def test_a_block_drops_only_its_flow_and_ends_without_the_daemon(shunt, device, tmp_path):
    shunt.start()
    dns = "[monitor.apps.dns]\nthreshold = 100\nblock = 6\n"
    load(shunt, tmp_path, dns + policy("dns", ["dns"]))
    culprit, others = packet(dport=53), [packet(src="10.0.0.3", dport=53), packet()]
    with watching(shunt) as watcher:
        send(device, [culprit] * 900)
        watcher.until(lambda line: line["alerts"])
    assert len(delivered(device, [culprit, *others])) == 2
    shunt.end(signal.SIGTERM)
    assert delivered(device, [culprit]) == []
    wait_until(lambda: delivered(device, [culprit]), "the block ends")


@pytest.mark.guest
@pytest.mark.parametrize("hook", ["xdp", "tc"])
@pytest.mark.every_guest
def test_the_default_applications_fit_the_largest_program(shunt, device, hook):
    device.router.run("iptables -t nat -A POSTROUTING -o eth2 -j MASQUERADE")
    device.router.ip(["link add br0 up type bridge", "link set eth2 master br0"])
    shunt.start(f"--hook {hook} --telemetry")
    send(device, [packet(), telemetry(packet(dst="192.0.2.1"))])
    assert {"to 10.1.0.9": 1, "to 192.0.2.1": 1}.items() <= rows(shunt, "accounting").items()
    assert "no application" not in shunt.log()


def test_policies_change_without_a_gap(watched, tmp_path):
    shunt, frame = watched.shunt, bytes(packet(dport=9))
    (tmp_path / "other.c").write_text(f"#define DIGIT 0\n{WITNESS.read_text()}")
    load(shunt, tmp_path, witness(tmp_path, "w") + policy("w", ["w"], "select = ['dport 9']"))
    changes = [
        ["add", "w", "--app", "w", "--select", "udp to 10.1.0.0/16"],
        ["attach", tmp_path / "other.c", "--select", "icmp"],
        ["add", "w", "--app", "other,dns,w", "--select", "to 10.1.0.9 dport 9"],
        ["remove", "other"],
        ["add", "w", "--app", "w", "--select", "udp"],
    ]
    with Paced(lambda _: watched.accelerated.send(frame, 0), pause=0.0007) as stream:
        for change in changes:
            assert command(shunt, *change).stderr == ""
            stream.more(50)
    assert note(shunt, "w")[1] == stream.sent


def test_a_manual_policy(shunt, device, tmp_path):
    shunt.start()
    load(shunt, tmp_path, QUICK + "policy = []")
    shunt.run("monitor add look --app accounting --manual")
    for n, step in enumerate(["list", "start look", "stop look"]):
        [state] = shunt.json(f"monitor {step}")["policies"]
        assert state["running"] == (n == 1)
        send(device, [packet(dst=f"10.1.0.{n}")])
    assert rows(shunt, "accounting") == {"to 10.1.0.1": 1}


def test_both_halves_of_the_example(shunt, device, tmp_path):
    examples, report = ROOT / "monitor-primitive/examples", tmp_path / "report"
    subprocess.run(["cc", "-Wall", "-Werror", "-o", report, examples / "ttl_report.c"], check=True)
    shunt.start("")
    shunt.run(f"monitor attach {examples}/ttl.bpf.c --select udp")
    send(device, [packet(ttl=9), packet(six=True, ttl=9), packet(ttl=200), packet(protocol=TCP)])
    assert device.router.run([report]) == "ttl 9: 2 packets\nttl 200: 1 packets\n"


def test_the_monitor_can_be_left_out(shunt, device, tmp_path):
    shunt.start()
    before = shunt.interfaces()["eth0"]["instructions"]
    load(shunt, tmp_path, "enabled = false")
    assert len(delivered(device, [packet()])) == 1
    assert shunt.interfaces()["eth0"]["instructions"] < before
    assert shunt.json("status")["counters"]["all"]["packets"] == 0
    assert "not enabled" in shunt.attempt("monitor").stderr


WRONG_SETTINGS = {
    "condition": (policy("a", ["dns"], "when = 'flow > 1'"), "line 5", "found `flow`"),
    "selection": (policy("a", ["dns"], "select = ['to 10.1']"), "line 5", "found `10.1`"),
    "application": (policy("a", ["dsn"]), "line 4", "no application `dsn`"),
    "twice": (policy("a", ["dns"]) * 2, "line 6", "has that name"),
    "mode": (policy("a", ["dns"], "mode = 'when'"), "line 5", "needs a condition"),
    "key": (policy("a", ["dns"], "wen = 1"), "line 5", "`wen`"),
    "interval": ("\ninterval = 0", "line 3", "from 0.1"),
    "setting": ("[monitor.apps.dns]\ntimeout = 3", "line 2", "no setting `timeout`"),
    "telemetry": ("telemetry = 'tcp'", "line 2", "is UDP"),
    "mirror": ("mirror = ['eth9']", "eth9", "try"),
    "tables": (
        policy("a", ["dns"], f"select = {[f'to 10.0.0.0/{n}' for n in range(8, 30)]}"),
        "line 5",
        "16 combinations",
    ),
}
# Linux 7.3 gives a chain of calls more stack, and there only the compiler refuses.
TOO_MUCH = 400 if platform.release().startswith("6.") else 600
WRONG_APPS = {
    "syntax": ("SHUNT_APP(r, p, e) { return nothing; }", "app.c:2"),
    "no entry": ("int x(void) { return 0; }", "no SHUNT_APP"),
    "unchecked read": ("SHUNT_APP(r, p, e) { return *(char *)p; }", "invalid access to packet"),
    "static map": (
        'static struct { __uint(type, 2); } m SEC(".maps");\n'
        "SHUNT_APP(r, p, e) { return !bpf_map_lookup_elem(&m, r); }",
        "linkage static",
    ),
    "variable": ("int n; SHUNT_APP(r, p, e) { return n++; }", "use a map"),
    "stack": (
        f"SHUNT_APP(r, p, e) {{ volatile char a[{TOO_MUCH}] = {{}}; return a[0]; }}",
        "stack",
    ),
}


def test_a_mistake_is_named_and_changes_nothing(shunt, device, tmp_path):
    shunt.start("--hook tc")
    load(shunt, tmp_path, QUICK)
    before = shunt.json("monitor list")
    for name, (settings, *said) in WRONG_SETTINGS.items():
        (tmp_path / "wrong.toml").write_text(f"[monitor]\n{settings}")
        done = command(shunt, "load", tmp_path / "wrong.toml")
        assert (done.returncode, [s for s in said if s not in done.stderr]) == (1, []), name
    for name, (source, said) in WRONG_APPS.items():
        (tmp_path / "app.c").write_text(f'#include "shunt_app.h"\n{source}')
        done = command(shunt, "attach", tmp_path / "app.c")
        assert (done.returncode, said in done.stderr) == (1, True), (name, done.stderr)
    for words in (
        f"attach {ROOT}/monitor-primitive/examples/ttl.bpf.c --name dns",
        "remove x",
        "start dns",
        "show x",
        "add x --app y",
    ):
        assert shunt.attempt(f"monitor {words}").returncode == 1, words
    assert shunt.json("monitor list") == before
    assert len(delivered(device, [packet()])) == 1
    assert rows(shunt, "accounting") == {"to 10.1.0.9": 2}
