"""The middlebox on eth0, bridged to eth1, so that any frame shows there as the rules left it."""

import contextlib
import select
from collections import Counter

from harness.device import Device, drain
from harness.shunt import BINARY, Shunt
from harness.switch import A, B, make_bridge

# Only a test that fails waits this long.
PATIENCE_SECONDS = 5
IPV6_MULTICAST = b"\x33\x33"


def addressed(frame, destination=B):
    """The bytes of `frame`, sent by the station behind eth0."""
    return bytes.fromhex((destination + A).replace(":", "")) + bytes(frame)[12:]


class Rules:
    """`shunt rule`."""

    def __init__(self, shunt):
        self.shunt = shunt

    def load(self, rules):
        self.load_text("".join(f"add {rule}\n" for rule in rules))

    def load_text(self, text):
        self.shunt.namespace.run([BINARY, "rule", "load", "-"], input=text)

    def listed(self):
        return [rule["rule"] for rule in self.shunt.json("rule list")["rules"]]

    def tally(self):
        """The hits of each rule, by its number from 0, and the counters, by name."""
        listing = self.shunt.json("rule list")
        hits = {rule["number"] - 1: rule["hits"] for rule in listing["rules"]}
        return Counter({**hits, **listing["counters"]})


class Bench:
    def __init__(self, device, shunt):
        self.device, self.shunt, self.rules = device, shunt, Rules(shunt)

    def send(self, frame):
        self.device.send(frame, 0)

    def receive(self, wait):
        """What has left any port, but for the router's own multicast."""
        tap = self.device.wire_tap
        while True:
            frames = [frame for _, frame in drain(tap) if frame[:2] != IPV6_MULTICAST]
            if frames or not wait or not select.select([tap], [], [], PATIENCE_SECONDS)[0]:
                return frames

    def check(self, cases):
        """Each case is a frame and what must leave for it, or None. Returns what was counted."""
        self.receive(wait=False)
        before = self.rules.tally()
        for frame, expected in cases:
            self.send(frame)
            got = [left.hex() for left in self.receive(wait=expected is not None)]
            wanted = [expected.hex()] if expected else []
            assert got == wanted, f"\nsent     {[frame.hex()]}\nexpected {wanted}\ngot      {got}"
        counted = self.rules.tally() - before
        assert not self.receive(wait=False)
        return counted


@contextlib.contextmanager
def running_bench(hook, offload="off"):
    with contextlib.closing(Device()) as device, contextlib.closing(Shunt(device.router)) as shunt:
        make_bridge(device)
        # br_netfilter would cut off padding, and drop what has a wrong IP header.
        tables = ("iptables", "ip6tables", "arptables")
        device.router.sysctl({f"bridge/bridge-nf-call-{name}": 0 for name in tables})
        shunt.start(f"--hook {hook} --offload {offload}")
        shunt.run("rule enable eth0")
        yield Bench(device, shunt)
