"""Container hosts whose pods are wired by Debian's CNI plugins, called as a runtime calls them."""

import contextlib
import itertools
import json
import os
import tempfile
from pathlib import Path

import pytest

from harness.namespace import Namespace
from harness.shunt import Shunt

PLUGINS = Path("/usr/lib/cni")
KUBE_PROXY = Path(__file__).parents[1] / "rules/kube-proxy.rules"
CLUSTER = "10.0.0.0/16"
FLANNEL_RULES = f"""*nat
-A POSTROUTING -s {CLUSTER} -d {CLUSTER} -j RETURN
-A POSTROUTING -s {CLUSTER} ! -d 224.0.0.0/4 -j MASQUERADE --random-fully
COMMIT
*filter
-A FORWARD -s {CLUSTER} -j ACCEPT
-A FORWARD -d {CLUSTER} -j ACCEPT
COMMIT
"""


class Quiet(Namespace):
    """Without IPv6, whose chatter a bridge would flood to every pod."""

    def __init__(self):
        super().__init__()
        self.sysctl({"ipv6/conf/default/disable_ipv6": 1})


class Node(Quiet):
    """Node N has its pods in 10.0.N.0/24, from .2 upwards, and is 192.0.2.N to the outside."""

    def __init__(self, number, plugin="bridge", masquerade=True):
        if not (PLUGINS / plugin).exists():
            pytest.skip(f"needs {PLUGINS / plugin}, from Debian's containernetworking-plugins")
        super().__init__()
        self.number, self.address = number, f"192.0.2.{number}"
        self.shunt = Shunt(self)
        self.pods = []
        self.names = (f"pod{n}" for n in itertools.count())
        self.state = tempfile.TemporaryDirectory()
        self.network = {
            "type": plugin,
            "mtu": 1450,
            "ipMasq": masquerade,
            "ipam": {
                "type": "host-local",
                "subnet": f"10.0.{number}.0/24",
                "routes": [{"dst": "0.0.0.0/0"}],
                "dataDir": self.state.name,
            },
        }
        if plugin == "bridge":
            self.network |= {"bridge": "cni0", "isGateway": True, "hairpinMode": True}
        self.sysctl({"ipv4/ip_forward": 1, "bridge/bridge-nf-call-iptables": 1})
        self.ip(["link set lo up"])

    def close(self):
        with contextlib.ExitStack() as stack:
            stack.callback(super().close)
            stack.callback(self.state.cleanup)
            for resource in (*self.pods, self.shunt):
                stack.callback(resource.close)

    def call(self, command, pod, settings):
        environment = {
            "PATH": os.environ["PATH"],
            "CNI_COMMAND": command,
            "CNI_CONTAINERID": pod.name,
            "CNI_NETNS": pod.path,
            "CNI_IFNAME": "eth0",
            "CNI_PATH": str(PLUGINS),
        }
        request = json.dumps({"cniVersion": "1.0.0", "name": "pods", **settings})
        done = self.attempt([PLUGINS / settings["type"]], input=request, env=environment)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout or "null")

    def add_pod(self, ports=None):
        """`ports` maps TCP ports of the node to the pod's."""
        pod = Quiet()
        self.pods.append(pod)
        pod.name, pod.chain = next(self.names), [self.network]
        result = self.call("ADD", pod, self.network)
        pod.address = result["ips"][0]["address"].split("/")[0]
        [pod.port] = (i["name"] for i in result["interfaces"] if i["name"].startswith("veth"))
        if ports:
            mappings = [
                {"hostPort": outer, "containerPort": inner, "protocol": "tcp"}
                for outer, inner in ports.items()
            ]
            runtime = {"portMappings": mappings}
            pod.chain.append({"type": "portmap", "runtimeConfig": runtime, "prevResult": result})
            self.call("ADD", pod, pod.chain[-1])
        return pod

    def delete_pod(self, pod):
        for settings in reversed(pod.chain):
            self.call("DEL", pod, settings)
        self.pods.remove(pod)
        pod.close()

    def connect(self, other, address):
        """A link from eth0 to the namespace `other`, which gets `address` on an eth0 of its own."""
        self.ip([f"link add eth0 type veth peer eth0 netns {other.path}"])
        for end, own in ((self, self.address), (other, address)):
            end.ip(["link set eth0 up", f"address add {own}/24 dev eth0"])


def flannel(one, two):
    """Joins two nodes as Flannel's VXLAN back end does, under its rules and kube-proxy's."""
    one.connect(two, two.address)
    for node, peer in ((one, two), (two, one)):
        own_mac, peer_mac = (f"02:00:00:00:02:{n.number:02x}" for n in (node, peer))
        gateway = f"10.0.{peer.number}.0"
        node.ip(
            [
                f"link add flannel.1 address {own_mac} up type vxlan id 1 local {node.address}"
                " dev eth0 dstport 8472 nolearning",
                f"address add 10.0.{node.number}.0/32 dev flannel.1",
                f"neighbour add {gateway} lladdr {peer_mac} dev flannel.1 nud permanent",
                f"route add {gateway}/24 via {gateway} dev flannel.1 onlink",
            ]
        )
        node.run(f"bridge fdb add {peer_mac} dev flannel.1 dst {peer.address} self permanent")
        node.run("iptables-restore", input=KUBE_PROXY.read_text())
        node.run("iptables-restore --noflush", input=FLANNEL_RULES)
