"""What the commands say, and what they do about bad input and bad surroundings."""

import json
import os
import re
import signal
import subprocess

import pytest

from harness.packets import ether, mac, v4
from harness.programs import bystander
from harness.shunt import BINARY, FAST, ROOT, wait_until

PACKET = "iif eth0 from 10.0.0.2 to 10.1.0.9"


def places(shunt, arguments):
    [eth0] = [i for i in shunt.json(f"plan {arguments}")["interfaces"] if i["name"] == "eth0"]
    assert all(stage["reason"] for stage in eth0["stages"])
    return {stage["stage"]: stage["place"] for stage in eth0["stages"]}


def assert_clear_error(done, *phrases):
    assert done.returncode == 1
    assert done.stderr.count("error: ") == done.stderr.count("  try: ") == 1, done.stderr
    for phrase in phrases:
        assert phrase in done.stderr


def test_plan_splits_the_stages_and_attaches_nothing(device, shunt):
    on_host = dict.fromkeys(["sketch", "route-ipv4", "route-ipv6"], "host")
    stateless = ["parse", "hash", "count"]
    split = dict.fromkeys([*stateless, "prefix"], "nic") | on_host
    assert places(shunt, "--nic agilio-cx") == split
    assert places(shunt, "--hook xdp --offload emulated") == split
    assert places(shunt, "--hook xdp") == dict.fromkeys(stateless, "host") | on_host
    device.router.run("iptables -A FORWARD -j DROP")
    assert places(shunt, "--nic agilio-cx") == split | {"filter": "host"}
    assert shunt.attached() == {}


def test_auto_takes_tc_on_a_veth_and_says_why(shunt):
    shunt.start("")
    assert shunt.attached() == {}
    assert re.search(r"eth0: TC.*\n.*XDP on a veth", shunt.run("plan"))
    assert shunt.interfaces()["eth0"]["hook"] == "tc"


def test_stages_that_are_off_cost_no_instructions(device, shunt):
    def instructions(arguments="--hook xdp"):
        shunt.start(arguments)
        count = shunt.interfaces()["eth0"]["instructions"]
        shunt.end(signal.SIGTERM)
        return count

    both = instructions()
    device.router.sysctl({"ipv6/conf/all/forwarding": 0})
    ipv4 = instructions()
    device.router.sysctl({"ipv4/ip_forward": 0})
    neither = instructions()
    assert neither < 0.6 * ipv4
    assert ipv4 < 0.8 * both
    # Emulation runs the NIC's copy of the stages in place of the host's, not beside it.
    assert neither < instructions("--hook xdp --offload emulated") < 1.5 * neither


def test_status_for_people(device, shunt):
    shunt.start()
    for frame in [v4()] * 1200 + [v4(ttl=1)]:
        device.send(bytes(frame), 0)
    text = shunt.run("status")
    assert re.search(r"eth0 +xdp +off +1,200 +0 +1  +ttl 1\n", text)
    assert re.search(r"UDP +1,201 +60,050\n", text)
    assert re.search(r"1 +ttl +the TTL or hop limit runs out", shunt.run("explain"))


@pytest.mark.parametrize("daemon", [True, False], ids=["daemon", "no daemon"])
def test_explain_runs_the_real_program_and_leaves_no_trace(device, shunt, daemon):
    if daemon:
        shunt.start("--hook xdp --offload emulated")
    way = shunt.json(f"explain --hook xdp iif eth0 hex {bytes(v4()).hex()}")
    forwarded = ether(src=mac(1), dst=mac(1, 2)) / v4(ttl=63).payload
    assert (way["path"], way["egress"], way["frame"]) == (FAST, "eth1", bytes(forwarded).hex())
    for packet, reason in [
        ("iif eth0 from 2001:db8::2 to 2001:db8:100::9 ipproto tcp", None),
        (f"{PACKET} ipproto icmp ttl 1", "ttl"),
        (f"{PACKET} length 1501", "too-big"),
    ]:
        assert shunt.json(f"explain --hook xdp {packet}")["reason"] == reason

    rules = 'udp dport 23 log; udp dport 2000 counter drop comment "no"'
    device.router.run(
        f"nft 'table ip t {{ chain gate {{ type filter hook forward priority 0; {rules}; }}; }}'"
    )
    logging = 'rule 1 (handle 2) of chain "gate" in nftables ip table "t" needs Linux for'
    for arguments in ("", "iif eth0 from 10.0.0.2 to 10.1.0.9 dport 23"):
        assert f"{logging} the expression log" in shunt.run(f"explain --hook xdp {arguments}")
    for port, dropped, position, verdict in [(2000, True, 2, "drop"), (80, False, None, "accept")]:
        way = shunt.json(f"explain --hook xdp iif eth0 from 10.0.0.2 to 10.1.0.9 dport {port}")
        [rule] = way["rules"]
        assert (way["path"], way["dropped"]) == (FAST, dropped)
        assert (rule["chain"], rule["position"], rule["verdict"]) == ("gate", position, verdict)
    assert [rule["packets"] for rule in shunt.json("counters")["rules"]] == [0]
    if daemon:
        assert (shunt.paths(), shunt.json("status")["flows"]) == ({}, 0)
    else:
        assert shunt.attached() == {}


def test_doctor(device, shunt):
    device.router.run("iptables -A FORWARD -m conntrack --ctstate INVALID -j DROP")
    grades = shunt.grades()
    assert [grades[subject] for subject in ("kernel", "programs", "conntrack", "eth0")] == [
        "ok"
    ] * 4
    assert "generation guard" in grades


def test_settings_come_from_the_file_unless_the_command_line_has_them(shunt, tmp_path):
    file = tmp_path / "shunt.toml"
    file.write_bytes(b'\xef\xbb\xbfinterfaces = ["eth1"]\r\nhook = "xdp"\r\noffload = "off"\r\n')
    shunt.start(f"--config {file} --offload emulated")
    assert set(shunt.attached()) == {"eth1"}
    assert shunt.interfaces()["eth1"]["offload"] == "emulated"


def test_commands_work_under_ip_netns_exec(device, shunt):
    shunt.start()
    name = f"shunt-test-{os.getpid()}"
    subprocess.run(["ip", "netns", "attach", name, str(shunt.process.pid)], check=True)
    try:
        subprocess.run(["ip", "netns", "exec", name, BINARY, "stop"], check=True)
    finally:
        subprocess.run(["ip", "netns", "delete", name], check=True)
    assert shunt.attached() == {}


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ("run --offload fast", "possible values: auto, off, emulated, hw"),
        ("plan --nic other", "possible values: agilio-cx"),
        ("explain from 10.0.0.2 to 10.1.0.9", "lacks `iif`"),
        ("explain iif eth0 from 10.0.0.2 to ::1", "both be IPv4"),
        (f"explain {PACKET} ttl 256", "from 0 to 255"),
        (f"explain {PACKET} port 1", 'but got "port"'),
        ("explain iif eth0 hex 00", "Ethernet header"),
    ],
)
def test_wrong_usage(shunt, arguments, phrase):
    done = shunt.attempt(arguments)
    assert (done.returncode, phrase in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize(
    ("arguments", "phrases"),
    [
        ("run eth0 eth7 --hook xdp", ['no interface "eth7"', "eth0, eth1, eth2"]),
        ("run --offload hw --hook xdp", ["(veth) has no BPF offload", "--offload emulated"]),
        ("run --nic agilio-cx", ["--offload emulated"]),
        ("status", ["no shunt daemon"]),
        ("sync", ["no shunt daemon"]),
    ],
)
def test_refusals(shunt, arguments, phrases):
    assert_clear_error(shunt.attempt(arguments), *phrases)
    assert (shunt.attached(), shunt.state_files()) == ({}, [])


@pytest.mark.parametrize("command", ["run --hook xdp", "plan", "stop"])
def test_missing_privilege(device, shunt, command):
    done = device.router.attempt(f"setpriv --bounding-set=-sys_admin {BINARY} {command}")
    assert_clear_error(done, "CAP_SYS_ADMIN", "sudo")
    assert shunt.attached() == {}


def test_kernel_without_btf(device, shunt):
    def without_btf(command):
        hide = f"mount -t tmpfs none /sys/kernel/btf && exec {BINARY} {command}"
        return device.router.attempt(["unshare", "--mount", "sh", "-c", hide])

    assert_clear_error(without_btf("run --hook xdp"), "CONFIG_DEBUG_INFO_BTF")
    doctor = without_btf("doctor --json")
    assert (doctor.returncode, json.loads(doctor.stdout)["checks"][-1]["grade"]) == (1, "failed")
    assert shunt.attached() == {}


def test_second_daemon(shunt):
    shunt.start()
    programs = shunt.attached()
    assert_clear_error(shunt.attempt("run --hook xdp"), f"(pid {shunt.process.pid})", "shunt stop")
    assert shunt.attached() == programs
    shunt.run("sync")


# name: (where, what makes eth2 unusable, what undoes it, what the error says)
HINDRANCES = {
    **{
        f"{mode} program": (
            "router",
            f"ip link set eth2 {mode} object {bystander()} section xdp",
            f"ip link set eth2 {mode} off",
            '"bystander"',
        )
        for mode in ("xdpdrv", "xdpgeneric")
    },
    "driver refuses": (
        "wires",
        "ip link set wire2 xdpdrv off && ip link set wire2 mtu 9000",
        "ip link set wire2 mtu 1500",
        "MTU is too large",
    ),
}


@pytest.mark.parametrize("name", HINDRANCES)
def test_an_interface_that_cannot_be_had_stops_no_other(device, shunt, name):
    where, hinder, undo, phrase = HINDRANCES[name]
    namespace = getattr(device, where)
    namespace.run(hinder)
    before = shunt.attached()
    assert_clear_error(shunt.attempt("run eth2 --hook xdp"), "eth2", phrase)
    assert shunt.attached() == before

    shunt.start()
    assert shunt.attached().get("eth2") == before.get("eth2")
    assert shunt.log().count(phrase) == 1
    device.send(bytes(v4()), 0)
    assert shunt.paths() == {FAST: 1}

    namespace.run(undo)
    wait_until(lambda: shunt.interfaces()["eth2"]["hook"], "shunt takes the interface")


def test_stop_leaves_other_programs_alone(device, shunt):
    device.router.run(HINDRANCES["xdpdrv program"][1])
    before = shunt.attached()
    shunt.start()
    assert shunt.json("stop")["detached"] == ["eth0", "eth1"]
    assert shunt.attached() == before


def test_the_manual_lists_every_reason():
    source = (ROOT / "host/src/reason.rs").read_text()
    manual = (ROOT / "docs/routing.md").read_text()
    reasons = re.findall(r'REASON_\w+, "([a-z-]+)",\s+"(.*)";', source)
    assert len(reasons) == source.count("= REASON_")
    assert [name for name, meaning in reasons if f"| `{name}` | {meaning} |" not in manual] == []


def test_a_program_on_an_upper_device_is_a_refusal_and_not_a_race(device, shunt):
    device.router.ip(
        [
            "link add br0 type bridge",
            "link set eth2 master br0",
            f"link set br0 xdpgeneric object {bystander()} section xdp",
        ]
    )
    shunt.start()
    assert "upper device" in shunt.interfaces()["eth2"]["left_to_linux"]["detail"]
