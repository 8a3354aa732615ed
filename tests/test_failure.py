"""Whatever happens to the daemon, traffic is still Linux's."""

import signal
import threading
import time

import pytest

from harness.device import drain
from harness.packets import v4, v6
from harness.shunt import FAST, LEASE_SECONDS, wait_until

FRAMES = [v4(), v6()] * 10
DROP = ["iptables -A FORWARD -j DROP", "ip6tables -A FORWARD -j DROP"]


def outlast_lease():
    time.sleep(LEASE_SECONDS + 0.1)


@pytest.mark.parametrize(
    "commits",
    [
        DROP[:1],
        DROP,
        ["nft 'table inet t { chain c { type filter hook forward priority 0; policy drop; }; }'"],
    ],
    ids=["iptables", "two commits", "nft policy"],
)
def test_no_packet_crosses_a_new_rule_while_the_daemon_is_frozen(twins, commits):
    if len(commits) > 1 and twins.shunt.grades()["generation guard"] != "ok":
        pytest.skip("needs a kernel that shows the whole nftables generation")
    frames = [v4()] * 20 if commits == DROP[:1] else FRAMES
    twins.expect(frames, FAST)
    # The twin goes first, so that the lease is spent on the router under test alone.
    for commit in commits:
        twins.plain.router.run(commit)
    before = twins.shunt.paths()
    twins.shunt.freeze()
    for commit in commits:
        twins.accelerated.router.run(commit)
    assert twins.send(frames).left == []
    twins.shunt.thaw()

    paths = twins.shunt.paths() - before
    assert set(paths) <= {"generation", "lease-expired"}
    if "generation" not in paths:
        pytest.skip("needs a machine that commits a rule before the 2 s lease ends")
    twins.shunt.run("sync")
    assert twins.expect(frames, FAST).left == []


def test_no_packet_crosses_a_new_rule_after_a_kill(twins):
    twins.shunt.end(signal.SIGKILL)
    twins.change(DROP[0])
    assert twins.send([v4()] * 20).left == []


def test_a_frozen_daemon_loses_its_lease_and_catches_up_before_it_renews(twins):
    twins.expect(FRAMES, FAST)
    twins.shunt.freeze()
    outlast_lease()
    assert twins.send(FRAMES).fast == 0

    twins.change("iptables-legacy -P FORWARD DROP")
    twins.shunt.thaw()
    # No sync: IPv4 is dropped from the first moment in which IPv6 is fast again.
    wait_until(lambda: twins.send(FRAMES).fast, "the lease is renewed")
    assert twins.expect(v4(), FAST).left == []


def test_routes_are_followed_even_without_the_daemon(twins):
    twins.expect(FRAMES, FAST)
    twins.shunt.freeze()
    twins.change("ip route replace 10.1.0.0/16 via 10.0.2.2; ip route del 2001:db8:100::/48")
    time.sleep(0.05)
    assert twins.send([v4(), v6()]).ports() == [0, 2]


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM], ids=["kill", "term"])
def test_a_new_daemon_takes_over(twins, ending):
    shunt = twins.shunt
    old = shunt.attached()
    assert shunt.end(ending) == (0 if ending == signal.SIGTERM else -ending)
    assert shunt.attached() == old
    if ending == signal.SIGKILL:
        outlast_lease()
    outcome = twins.send(FRAMES)
    assert (outcome.fast, len(outcome.left)) == (0, len(FRAMES))
    assert "still on eth0, eth1, eth2" in shunt.attempt("status").stderr

    shunt.start("--hook xdp eth0 eth1")
    new = shunt.attached()
    assert set(new) == {"eth0", "eth1"}
    assert not set(new.values()) & set(old.values())
    twins.expect(FRAMES, FAST)


def test_restarts_under_traffic_lose_and_damage_nothing(device, shunt):
    frame, expected = bytes(v4()), bytes(v4(ttl=63).payload)
    sent, done = 0, threading.Event()

    def traffic():
        nonlocal sent
        while sent < 50_000 and not done.wait(0.001):
            device.send(frame, 0)
            sent += 1

    shunt.start()
    sender = threading.Thread(target=traffic)
    sender.start()
    try:
        for ending, offload in [(signal.SIGKILL, "emulated"), (signal.SIGTERM, "off")] * 2:
            shunt.end(ending)
            shunt.start(f"--hook xdp --offload {offload}")
        wait_until(lambda: shunt.paths()[FAST], "the last daemon forwards")
    finally:
        done.set()
        sender.join()
    time.sleep(0.1)
    left = [frame[14:] for _, frame in drain(device.wire_tap) if frame[12:14] == b"\x08\x00"]
    assert left == [expected] * sent


@pytest.mark.parametrize("how", ["stop", "Ctrl-C", "stop after kill", "stop while frozen"])
def test_stopping_removes_everything(shunt, how):
    shunt.start()
    assert set(shunt.attached()) == {"eth0", "eth1", "eth2"}
    if how == "Ctrl-C":
        assert shunt.end(signal.SIGINT) == 0
    else:
        if how == "stop after kill":
            shunt.end(signal.SIGKILL)
        elif how == "stop while frozen":
            shunt.freeze()
        stopped = shunt.json("stop")
        assert stopped["daemon_stopped"] == (how != "stop after kill")
        assert shunt.process.wait(60) == (0 if how == "stop" else -signal.SIGKILL)
    assert shunt.attached() == {}
    assert shunt.state_files() == []
    assert shunt.attempt("sync").returncode == 1
