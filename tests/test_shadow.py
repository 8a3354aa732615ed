"""`shunt run --shadow` attaches nothing, and tells where Linux would differ."""

import signal
import time

import pytest

from harness.device import drain
from harness.frames import packet
from harness.packets import udp, v4, v6
from harness.shunt import wait_until
from harness.streams import PORT, transfer
from harness.tools import send

HOOKS = ["xdp", "tc"]
NAT = "iptables -t nat -A POSTROUTING -j MASQUERADE"


def report(shunt):
    return shunt.json("status")["shadow"]


def start(shunt, hook):
    shunt.start(f"--shadow --hook {hook}")
    # The first turn opens the tap.
    report(shunt)


def settled(shunt, packets):
    def is_judged():
        found = report(shunt)
        return found["agreed"] + found["disagreed"] >= packets and found

    return wait_until(is_judged, "all are judged")


@pytest.mark.parametrize("hook", HOOKS)
def test_it_reports_the_share_and_leaves_forwarding_to_linux(device, shunt, hook):
    device.router.run("iptables -A FORWARD -p udp --dport 9 -j DROP")
    start(shunt, hook)
    drain(device.linux_tap)
    frames = [v4(), v6(), v4(udp(dport=9)), packet(padding=30)] * 5 + [v4(ttl=1)] * 5
    send(device, frames)
    found = settled(shunt, 20)
    assert (found["fast"], found["agreed"], found["disagreed"]) == (20, 20, 0)
    assert found["slow_by_reason"] == {"ttl": 5}
    assert len(drain(device.linux_tap)) == len(frames)
    assert shunt.attached() == {}
    assert device.router.run("tc filter show dev eth0 ingress") == ""
    assert "80.0% of 25 packets would be accelerated" in shunt.run("status")
    assert 'shunt_shadow_packets_total{path="fast"} 20' in shunt.run("metrics")
    assert "as a shadow" in shunt.attempt("rule enable eth0").stderr
    assert shunt.end(signal.SIGINT) == 0
    assert "Linux agreed on 20, and disagreed on 0" in shunt.log()


def test_real_connections_through_nat_give_no_false_alarm(device, shunt, hosts):
    device.router.run(NAT)
    start(shunt, "auto")
    with transfer(*hosts, ("10.0.9.2", PORT)) as stream:
        wait_until(lambda: report(shunt)["agreed"] > 500, "Linux agrees")
        stream.more(600)
        found = report(shunt)
    assert found["disagreements"] == []
    assert found["fast"] > 0.9 * (found["fast"] + found["slow"])


def test_what_xdp_would_leave_to_linux_for_its_checksum_is_slow(shunt, hosts):
    start(shunt, "xdp")
    with transfer(*hosts, ("10.0.9.2", PORT)):
        wait_until(
            lambda: report(shunt)["slow_by_reason"].get("checksum-offload", 0) > 500, "they count"
        )
    assert report(shunt)["fast"] == 0


def test_a_packet_that_comes_just_before_its_connection_is_no_disagreement(device, shunt):
    device.router.run("iptables -A FORWARD -i eth1 -m conntrack --ctstate NEW -j DROP")
    start(shunt, "tc")
    early = v4(udp(sport=2000, dport=1000), port=1, src="10.1.0.9", dst="10.0.0.2")
    shunt.freeze()
    for frame, port in [(early, 1), (v4(), 0), (early, 1), (v4(), 0)]:
        send(device, [frame], port)
    shunt.thaw()
    time.sleep(1.5)
    found = report(shunt)
    assert (found["fast"], found["agreed"], found["disagreements"]) == (4, 3, [])


def test_a_change_of_routes_gives_no_false_alarm(device, shunt):
    start(shunt, "xdp")
    for port in (2, 1) * 10:
        send(device, [v4(), v6()] * 5)
        device.router.run(f"ip route replace 10.1.0.0/16 via 10.0.{port}.2")
    shunt.run("sync")
    time.sleep(0.1)
    send(device, [v4()])
    time.sleep(1.2)
    found = report(shunt)
    assert (found["disagreements"], found["agreed"] > 0) == ([], True)


def test_a_packet_that_linux_loses_is_reported(device, shunt):
    """TC keeps the qdisc, so shunt expects to send what this one drops."""
    device.router.run("tc qdisc add dev eth1 root pfifo limit 0")
    start(shunt, "tc")
    send(device, [v4(), v4(dst="10.2.0.9")])
    found = settled(shunt, 2)
    (case,) = found["disagreements"]
    assert case["arrived"] == {"interface": "eth0", "frame": bytes(v4()).hex()}
    assert (case["shunt"]["interface"], case["linux"], found["agreed"]) == ("eth1", None, 1)
    assert f"shunt explain iif eth0 hex {bytes(v4()).hex()}" in shunt.log()


def test_a_flood_is_sampled(device, shunt):
    start(shunt, "xdp")
    shunt.freeze()
    send(device, [bytes(packet(payload=n.to_bytes(4))) for n in range(80_000)])
    shunt.thaw()
    wait_until(lambda: report(shunt)["gaps"], "it notices the loss")
    found = report(shunt)
    assert (found["disagreed"], 0 < found["fast"] < 80_000) == (0, True)
    assert "samples" in shunt.run("status")


def test_it_detaches_what_was_left_unless_that_has_rules(shunt):
    shunt.start()
    shunt.end(signal.SIGTERM)
    shunt.start("--shadow")
    assert shunt.attached() == {}
    shunt.end(signal.SIGTERM)

    shunt.start()
    shunt.run("rule enable eth0")
    shunt.end(signal.SIGTERM)
    assert "cannot keep the middlebox's rules" in shunt.attempt("run --shadow").stderr
    assert "eth0" in shunt.attached()
