"""The firmware shim's port, nfp0, in a namespace of its own."""

import json
import socket
import struct
from pathlib import Path

from harness.device import drain, listener
from harness.namespace import Namespace
from harness.packets import mac
from harness.shunt import ROOT, Shunt

MODULE = ROOT / "target/guest/6.12/shim/nfp_shim.ko"
PARAMETERS = Path("/sys/module/nfp_shim/parameters")


class Card:
    """Whatever is sent on the port comes back in through the host's program, as from the card."""

    def __init__(self):
        self.namespace = Namespace()
        self.namespace.sysctl({"ipv4/ip_forward": 1, "ipv6/conf/default/disable_ipv6": 1})
        self.tap = listener(self.namespace)
        self.shunt = Shunt(self.namespace)

    def plug(self, firmware=""):
        self.namespace.run(f"insmod {MODULE} {firmware}")
        self.namespace.ip([f"link set nfp0 address {mac(0)} up"])
        self.steps_seen = 0

    def unplug(self):
        self.namespace.run("rmmod nfp_shim")

    def close(self):
        try:
            self.shunt.close()
        finally:
            if PARAMETERS.exists():
                self.unplug()
            self.tap.close()
            self.namespace.close()

    def ifindex(self):
        with self.namespace.entered():
            return socket.if_nametoindex("nfp0")

    def steps(self):
        """Each attach (+), replace (=) and detach (-) since the last call."""
        history = (PARAMETERS / "history").read_text().split()
        news, self.steps_seen = history[self.steps_seen :], len(history)
        return news

    def receive(self, frame):
        """What Linux gets of a frame from the card."""
        self.tap.sendto(frame, ("nfp0", 0))
        return [frame for _, frame in drain(self.tap)]

    def bpftool(self, arguments):
        return json.loads(self.namespace.run(f"bpftool --json {arguments}") or "null")

    def newest_map(self, name, offloaded):
        maps = self.bpftool("map show")
        return max(m["id"] for m in maps if m.get("name") == name and ("dev" in m) == offloaded)

    def tag(self):
        """The tag that the newest deployment's prefix starts with."""
        table = self.newest_map("shunt_prefixes", offloaded=False)
        value = self.bpftool(f"map lookup id {table} key 0 0 0 0")["value"]
        return bytes(int(byte, 16) for byte in value[:4])

    def count_udp(self, packets, octets):
        """Sets the card's counter for UDP."""
        value = " ".join(map(str, struct.pack("<QQ", packets, octets)))
        table = self.newest_map("nic_counters", offloaded=True)
        self.bpftool(f"map update id {table} key 2 0 0 0 value {value}")
