"""Configurations and failures in which a packet could slip by a stage, or meet it twice."""

import contextlib
import signal
import threading
import time

import pytest
from scapy.layers.l2 import Ether

from harness.frames import packet
from harness.packets import mac
from harness.shunt import FAST
from harness.stages import DROPPED, Lab, dropping, for_udp, in_c, places, routed, running_lab
from harness.vxlan import flannel, wrapped

DENIED = packet(dport=2000)


def test_with_tc_the_card_drops_and_counts_and_the_host_does_not_count_again():
    with contextlib.closing(Lab("tc")) as lab:
        lab.shunt.start("--hook tc --offload emulated")
        assert places(lab.add("filter", dropping(1), "--dev eth0")) == {"eth0": "nic"}
        passing = [packet(dport=2)] * 3
        assert lab.send([packet(dport=1)] * 2 + passing).left == list(map(routed, passing))
        assert (lab.counters("filter").total(), lab.paths()) == (5, {FAST: 3})
        for name, body in [
            ("writes", "udp->check = 0; return SHUNT_CHANGED;"),
            ("samples", "if (bpf_get_prandom_u32() & 1) return SHUNT_DROP;"),
        ]:
            [run] = lab.add(name, for_udp(body), "--dev eth0")["runs"]
            assert (run["place"], "would run it again" in run["reason"]) == ("host", True)
            lab.run(f"stage remove {name}")


@pytest.mark.parametrize("mode", ["xdp", "tc"])
def test_a_stage_that_is_copied_inline_does_the_same_at_each_position(mode):
    small = for_udp("if (udp->dest == bpf_htons(1) + (packet->egress != 0)) return SHUNT_DROP;")
    with running_lab(mode) as lab:
        for at, port in [("start", 1), ("middle", 257), ("end", 257)]:
            lab.add("small", small, f"--at {at} --replace")
            lab.expect([packet(dport=port), packet(True, dport=port)], DROPPED)
            lab.expect([packet(dport=258 - port)], FAST)


def test_no_packet_slips_by_while_a_replacement_fails():
    def keep_sending():
        deadline = time.monotonic() + 30
        while not is_over.wait(0.001) and time.monotonic() < deadline:
            lab.device.send(bytes(DENIED), 0)

    with contextlib.closing(Lab("tc")) as lab:
        lab.device.wires.ip(["link set wire0 xdpdrv off", "link set wire0 mtu 9000"])
        lab.router.ip(["link set eth0 mtu 9000"])
        lab.shunt.start("--hook auto")
        lab.add("filter", dropping(2000), "--dev eth0")
        lab.write("moves.c", in_c("shunt_move_front(packet, 0); return SHUNT_DROP;"))
        is_over, sender = threading.Event(), threading.Thread(target=keep_sending)
        sender.start()
        done = lab.attempt("stage add moves.c --name filter --replace --dev eth0")
        is_over.set()
        sender.join()
        assert (done.returncode, "MTU of 9000" in done.stderr) == (1, True), done.stderr
        assert lab.left() == []
        assert lab.counters("filter").total() > 0


def test_a_daemon_that_fails_to_start_leaves_the_tables_alone():
    with contextlib.closing(Lab("xdp")) as lab:
        lab.write("entries", "add ipv4 source=10.0.0.0/24 deny\n")
        settings = '[[stage]]\nfile = "acl"\nentries = "entries"\n'
        config = lab.write("shunt.toml", settings)
        lab.start(f"--config {config}")
        lab.shunt.end(signal.SIGTERM)
        lab.write("entries", "add ipv4 source=10.9.0.0/24 deny\n")
        lab.write("bad.c", in_c("return *(char *)(packet->data + 99);"))
        lab.write("shunt.toml", settings + '[[stage]]\nfile = "bad.c"\n')
        assert lab.attempt(f"run --hook xdp --config {config}").returncode == 1
        assert lab.send([DENIED]).left == []


def test_a_configured_stage_keeps_its_maps_wherever_the_daemon_starts(monkeypatch):
    with contextlib.closing(Lab("xdp")) as lab:
        lab.write("filter.c", dropping(1))
        config = lab.write("shunt.toml", '[[stage]]\nfile = "filter.c"\n')
        for count, (folder, path) in enumerate([("/", config), (lab.folder, config.name)], 1):
            monkeypatch.chdir(folder)
            lab.start(f"--config {path}")
            lab.send([DENIED])
            assert lab.counters("filter").total() == count
            lab.shunt.end(signal.SIGTERM)


def test_after_tc_linux_goes_by_the_destination_address_that_a_stage_wrote():
    flips = for_udp("""__u8 *mac = shunt_bytes(packet, 0, 6);
        if (mac) mac[5] ^= 8;
        return SHUNT_CHANGED | SHUNT_TO_LINUX;""")
    frame = bytes(packet())
    with running_lab("tc") as lab:
        lab.add("flips", flips, "--dev eth0")
        assert lab.send([frame]).left == []
        assert lab.send([frame[:5] + bytes([frame[5] ^ 8]) + frame[6:]]).left == [routed(packet())]


def test_what_a_stage_misses_or_hides_is_a_warning():
    with running_lab("tc") as lab:
        lab.router.run("tc qdisc add dev eth0 clsact")
        lab.router.run("tc filter add dev eth0 ingress prio 1 u32 match u32 0 0 classid 1:1")
        lab.run("sync")
        report = lab.add("large", dropping(1).replace("256", "1 << 20"), "--dev eth0")
        [of_filters, of_size] = report["warnings"]
        assert "tc filters on eth0 come first" in of_filters
        assert "map seen has more than 65536 cells" in of_size
        assert lab.counters("large") == {}


def test_counters_that_a_condition_chooses_are_shown():
    body = """__u32 key = 0;
        __u64 *cell = bpf_map_lookup_elem(packet->version == 4 ? (void *)&four : &six, &key);
        if (cell) __sync_fetch_and_add(cell, 1);"""
    with running_lab("xdp") as lab:
        lab.add("both", for_udp(body, "four six"), "--dev eth0")
        lab.send([packet(), packet(), packet(True)])
        assert lab.counters("both") == {("four", 0): 2, ("six", 0): 1}


def test_xdp_unwraps_nothing_for_a_tunnel_that_has_a_stage():
    inner = Ether(bytes(packet(src="10.244.1.9", dst="10.0.0.2", dport=2222)))
    with contextlib.closing(Lab("tc")) as lab:
        flannel()(lab.device)
        lab.shunt.start("--hook auto")
        lab.add("needs_xdp", in_c("shunt_move_front(packet, 0);"), "--dev eth0 eth1")
        lab.add("filter", dropping(2222))
        for _ in range(3):
            lab.device.send(bytes(wrapped(inner, udp={"chksum": 0})), 1)
        assert lab.left() == []
        assert lab.paths()[DROPPED] == 3


@pytest.mark.guest
@pytest.mark.parametrize(("ports", "devices"), [("eth0 eth1", ""), ("", "--dev eth0 bond0")])
def test_a_member_of_a_bond_meets_a_stage_once(ports, devices):
    with contextlib.closing(Lab("tc")) as lab:
        if lab.router.attempt(f"ip link add bond0 address {mac(0)} type bond mode 1").returncode:
            pytest.skip("needs a kernel with bonding")
        lab.router.ip(["link set eth0 down", "link set eth0 master bond0", "link set bond0 up"])
        lab.device.wait_for_carrier([0], bridge="bond0")
        lab.shunt.start(f"--hook auto {ports}")
        lab.run(f"stage add protocols {devices}")
        lab.send([DENIED] * 3)
        assert 3 in lab.counters("protocols").values()


@pytest.mark.guest
def test_a_stage_too_large_for_a_late_port_costs_no_other_port_its_speed():
    large = for_udp('char room[400] = {}; asm volatile("" : : "r"(room) : "memory");')
    with contextlib.closing(Lab("tc")) as lab:
        lab.write("large.c", large)
        config = lab.write("shunt.toml", '[[stage]]\nfile = "large.c"\ndev = ["eth3"]\n')
        lab.start(f"--config {config}")
        lab.device.add_ports([3])
        lab.run("sync")
        [run] = lab.stages()["large"]["runs"]
        if run["place"] == "host":
            pytest.skip("needs a kernel that limits a chain of calls to 512 bytes of stack")
        assert (run["place"], "combined stack size" in run["reason"]) == ("nowhere", True)
        lab.expect([DENIED], FAST)
