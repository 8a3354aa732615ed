"""The firewall while rules, sets and the daemon come and go."""

import contextlib
import signal
import subprocess
import threading
import time
from collections import Counter

import pytest

from harness.device import drain
from harness.firewall import chain, connect, exchange, expect, feed, iptables, nft, table
from harness.frames import TCP, Flow, packet, parsed
from harness.shunt import FAST, wait_until
from harness.twins import Twins

ALLOWED = [packet(), packet(True)]
FORBIDDEN = [packet(src="10.0.0.7"), packet(True, src="2001:db8::7")]
MOST_ROUNDS = 30_000


@contextlib.contextmanager
def steady_traffic(device, allowed=ALLOWED, forbidden=FORBIDDEN):
    """Asserts that meanwhile every allowed packet crosses once, and no other."""
    frames, done, sent = [bytes(one) for one in allowed + forbidden], threading.Event(), Counter()

    def send():
        for _ in range(MOST_ROUNDS):
            if done.wait(0.0005):
                return
            for frame in frames:
                device.send(frame, 0)
            sent.update(one.src for one in allowed)

    sender = threading.Thread(target=send)
    sender.start()
    try:
        yield
    finally:
        done.set()
        sender.join()
    time.sleep(0.1)
    left = [parsed(1, frame) for wire, frame in drain(device.wire_tap) if wire == "wire1"]
    assert Counter(one.src for one in left if one.dport == 2000) == sent


def nft_pair():
    drops = ["ip saddr 10.0.0.7 counter drop", "ip6 saddr 2001:db8::7 drop"]
    accepts = ["ip saddr { 10.0.0.2, 10.0.0.3 } accept", "ip6 saddr 2001:db8::2 counter accept"]
    # A new chain accepts until the end of its commit, so each stays and only its rules change.
    guard = chain("forward", "jump rules", "drop")
    sets = [f"{drops[0]}; {drops[1]}; accept", "; ".join(accepts)]
    return [
        nft(f"""table inet t {{ chain rules {{}}
            }}
            flush table inet t
            table inet t {{
            chain rules {{ {rules}; }}
            {guard}
            }}""")
        for rules in sets
    ]


def iptables_pair(back_end):
    def version(*rules):
        steps = [
            iptables(back_end, six, filter=[r.format(net) for r in rules])
            for six, net in ((False, "10.0.0."), (True, "2001:db8::"))
        ]
        return lambda device: [step(device) for step in steps]

    return [
        version("-A FORWARD -s {}7 -j DROP", "-A FORWARD -p udp -m length --length 1:99"),
        version("-A FORWARD -s {}2 -j ACCEPT", "-A FORWARD -j DROP"),
    ]


def ipset_pair():
    def version(other):
        lines = ["create new hash:ip", "add new 10.0.0.7", f"add new {other}"]
        lines += ["create -exist live hash:ip", "swap new live", "destroy new"]

        def step(device):
            feed("ipset -exist restore", "\n".join(lines))(device)
            iptables("nft", False, filter=["-A FORWARD -m set --match-set live src -j DROP"])(
                device
            )
            iptables("nft", True, filter=["-A FORWARD -s 2001:db8::7 -j DROP"])(device)

        return step

    return [version("10.0.0.8"), version("10.0.0.9")]


PAIRS = {
    "nftables": nft_pair(),
    "nft": iptables_pair("nft"),
    "legacy": iptables_pair("legacy"),
    "ipset": ipset_pair(),
}


@pytest.mark.heavy
@pytest.mark.parametrize("tool", PAIRS)
def test_swaps_and_restarts_under_traffic_neither_leak_nor_lose(device, shunt, tool):
    PAIRS[tool][1](device)
    shunt.start()
    with steady_traffic(device):
        for ending in (signal.SIGKILL, signal.SIGTERM):
            for turn in range(20):
                PAIRS[tool][turn % 2](device)
                time.sleep(turn % 5 * 0.03)
            assert shunt.paths()[FAST]
            shunt.end(ending)
            PAIRS[tool][0](device)
            shunt.start()


@pytest.mark.heavy
def test_the_first_and_the_last_rule_lose_nothing(device, shunt):
    shunt.start()
    with steady_traffic(device, forbidden=[]):
        for rule in ("udp dport 7 drop", "ct state invalid drop", "udp dport 7 log") * 2:
            for step in (table(chain("forward", rule)), nft("flush ruleset")):
                step(device)
                shunt.run("sync")


@pytest.mark.heavy
def test_listing_a_small_ipset_never_makes_its_swap_fail(device, shunt):
    lines = [f"create {name} hash:ip" for name in "ab"]
    lines += [f"add {name} 11.0.{n >> 8}.{n & 255}" for name in "ab" for n in range(1000)]
    feed("ipset restore", "\n".join(lines))(device)
    device.router.run("iptables -A FORWARD -m set --match-set a src -j DROP")
    shunt.start()
    end = time.monotonic() + 4
    while time.monotonic() < end:
        device.router.run("ipset swap a b")


def test_an_ingress_chain_ends_with_its_owner(twins):
    """The kernel neither announces that nor raises the generation."""
    hook = "ingress device eth0"
    twins.configure(table(chain(hook, "counter", priority=5), family="netdev"))
    owned = f"type filter hook {hook} priority 0; udp dport 2000 drop;"
    with contextlib.ExitStack() as owners:
        for device in twins.devices:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
            owner = owners.enter_context(device.router.spawn(["nft", "-i"], bufsize=0, **pipes))
            owner.stdin.write(
                f"add table netdev o {{ flags owner; chain c {{ {owned} }}; }}\n".encode()
            )
            wait_until(lambda d=device: "drop" in d.router.run("nft list ruleset"), "it is loaded")
        twins.shunt.run("sync")
        assert expect(twins, ALLOWED, FAST).left == []
    twins.shunt.run("sync")
    assert expect(twins, ALLOWED, FAST).ports() == [1, 1]


@pytest.mark.differential
def test_the_nic_leaves_dhcp_to_linux():
    with contextlib.closing(Twins()) as twins:
        twins.shunt.start("--hook xdp --offload emulated --offload-drops")
        twins.configure(table(chain("prerouting", "ip saddr 10.0.0.7 drop", priority=-300)))
        renewal = packet(src="10.0.0.7", dst="10.0.0.1", sport=68, dport=67)
        assert exchange(twins, [renewal]).slow == 1


def test_a_packet_that_legacy_iptables_takes_over_from_nftables_never_crosses(device, shunt):
    device.router.run("iptables-legacy -A FORWARD -s 10.0.0.2 -j ACCEPT")
    guard = table(chain("forward", "ip saddr 10.0.0.7 drop"))
    guard(device)
    shunt.start()
    with steady_traffic(device, ALLOWED[:1], FORBIDDEN[:1]):
        for _ in range(5):
            shunt.run("sync")
            device.router.run("iptables-legacy -P FORWARD DROP && nft flush ruleset")
            time.sleep(0.05)
            guard(device)
            device.router.run("iptables-legacy -P FORWARD ACCEPT")


def test_explain_names_the_rule_that_changes_a_connections_mark(twins):
    twins.configure(table(chain("forward", "ct state established ip dscp 10 ct mark set 2")))
    flow = Flow(packet(protocol=TCP))
    connect(twins, [flow])
    expect(twins, [flow.request(dscp=10)], "connection-mark")
    assert "rule 1 (handle 2) of chain" in twins.shunt.run("explain")
