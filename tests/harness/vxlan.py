"""VXLAN as Flannel sets it up. The far node is host 2 on port 1, and has 10.244.1.0/24."""

from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether
from scapy.layers.vxlan import VXLAN

from harness.packets import ether, mac

NEAR, FAR = mac(9), mac(9, 2)


def flannel(options="nolearning"):
    def step(device):
        device.router.attempt("ip link delete flannel.1")
        device.router.ip(
            [
                f"link add flannel.1 address {NEAR} mtu 1450 type vxlan id 1 local 10.0.1.1"
                f" dev eth1 dstport 8472 {options}",
                "link set flannel.1 addrgenmode none",
                "link set flannel.1 up",
                "address add 10.244.0.0/32 dev flannel.1",
                f"neighbour add 10.244.1.0 lladdr {FAR} dev flannel.1",
                f"neighbour add fd00:1:: lladdr {FAR} dev flannel.1",
                "route add 10.244.1.0/24 via 10.244.1.0 dev flannel.1 onlink",
                "route add fd00:1::/64 via fd00:1:: dev flannel.1 onlink",
            ]
        )
        device.router.run(f"bridge fdb add {FAR} dev flannel.1 dst 10.0.1.2")

    return step


def wrapped(inner, udp=(), vxlan=(), source=FAR, **outer):
    return (
        ether(1)
        / IP(**{"src": "10.0.1.2", "dst": "10.0.1.1", **outer})
        / UDP(**{"sport": 40000, "dport": 8472, **dict(udp)})
        / VXLAN(**{"flags": 8, "vni": 1, **dict(vxlan)})
        / Ether(src=source, dst=NEAR)
        / inner.payload
    )
