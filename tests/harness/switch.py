"""The test router with eth0 and eth1 in br0, which takes over eth0's addresses.

Station A, 10.0.0.2, is behind eth0, and B, 10.0.0.3, behind eth1. eth2 is still routed.
"""

import os

import pytest
from scapy.layers.l2 import Dot1Q, Ether

from harness.packets import mac, v4, v6

A, B, STRANGER = mac(0, 2), mac(1, 2), mac(0, 9)
BROADCAST = "ff:ff:ff:ff:ff:ff"
# In hundredths of a second; so long that no test meets a refresh by chance.
AGEING = 100_000_000


def addresses_of_bridge(device):
    yield f"address add 10.0.0.1/24 dev {device}"
    yield f"address add 2001:db8::1/64 dev {device} nodad"
    for host, station in ((2, A), (3, B)):
        yield f"neighbour replace 10.0.0.{host} lladdr {station} dev {device}"
        yield f"neighbour replace 2001:db8::{host} lladdr {station} dev {device}"


def show_tags(device):
    """As a NIC must for XDP."""
    for n in range(3):
        device.wires.run(f"ethtool -K wire{n} txvlan off")
        device.router.run(f"ethtool -K eth{n} rxvlan off rx-vlan-stag-hw-parse off")


def make_bridge(device):
    if "SHUNT_GUEST" in os.environ:
        device.router.run("/run/modprobe br_netfilter")
    if device.router.attempt("test -d /proc/sys/net/bridge").returncode:
        pytest.skip("needs the module br_netfilter")
    device.router.ip(
        [
            f"link add br0 index 20 address {mac(0)} up type bridge mcast_snooping 0"
            f" ageing_time {AGEING}",
            *(f"address flush dev eth{n}" for n in (0, 1)),
            *(f"link set eth{n} master br0" for n in (0, 1)),
            *addresses_of_bridge("br0"),
        ]
    )
    show_tags(device)
    device.wait_for_carrier([], bridge="br0")
    for port, station in enumerate((A, B)):
        device.send(bytes(hello(station)), port)


def hello(station, vlan=None):
    """A broadcast that only teaches a bridge."""
    return tagged(Ether(src=station, dst=BROADCAST, type=0x88B5) / bytes(46), vlan)


def tagged(frame, vlan, **fields):
    if vlan is None:
        return frame
    tag = Dot1Q(vlan=vlan, type=frame.type, **fields)
    return Ether(src=frame.src, dst=frame.dst) / tag / frame.payload


def between(frame, source=A, destination=B):
    return Ether(src=source, dst=destination, type=frame.type) / frame.payload


def across(source=A, destination=B, **fields):
    """One frame of each family from A to B."""
    frames = v4(dst="10.0.0.3", **fields), v6(dst="2001:db8::3", **fields)
    return [between(frame, source, destination) for frame in frames]


def outward():
    """From A, routed to behind eth2."""
    return [v4(dst="10.2.0.9"), v6(dst="2001:db8:200::9")]


def inward(host=3):
    """From eth2, routed to B."""
    return [v4(port=2, dst=f"10.0.0.{host}"), v6(port=2, dst=f"2001:db8::{host}")]
