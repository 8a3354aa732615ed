"""Each branch that the configuration decides. Every case begins with its flows already cached."""

import contextlib

import pytest
from scapy.layers.inet import ICMP, TCP
from scapy.layers.inet6 import ICMPv6EchoRequest, IPv6ExtHdrDestOpt

from harness.device import Device
from harness.packets import ether, mac, sized, udp, v4, v6
from harness.programs import bystander
from harness.shunt import FAST
from harness.twins import Twins


def sysctl(settings):
    return f"sysctl -qw {' '.join('net.' + setting for setting in settings.split())}"


def at_wires(command):
    return lambda device: device.wires.run(command)


def nft(family, hook, body="", table=""):
    chain = f"chain c {{ type filter hook {hook} priority 0; {body}; }}"
    return f"nft 'table {family} t {{ {table}\n {chain}; }}'"


def both(path, ports):
    return [(v4(), path, ports), (v6(), path, ports)]


def only_v4(path, ports):
    return [(v4(), path, ports), (v6(), FAST, [1])]


def only_v6(path, ports):
    return [(v4(), FAST, [1]), (v6(), path, ports)]


ELSEWHERE = [(v4(dst="10.2.0.9"), FAST, [2]), (v6(dst="2001:db8:200::9"), FAST, [2])]
TABLE_2 = [
    "ip route add default via 10.0.2.2 table 2",
    "ip -6 route add default via 2001:db8:2::2 table 2",
]
FILTER = f"bpf direct-action object-file {bystander()} section tc"


def rules(selector):
    return [*TABLE_2, f"ip rule add {selector} table 2", f"ip -6 rule add {selector} table 2"]


def route(attributes):
    return [
        f"ip route replace 10.1.0.0/16 via 10.0.1.2 {attributes}",
        f"ip -6 route replace 2001:db8:100::/48 via 2001:db8:1::2 {attributes}",
    ]


def mtu_edge(mtu, v4_ports=(0,), v6_ports=(0,)):
    return [
        (sized(v4, mtu, flags="DF"), FAST, [1]),
        (sized(v4, mtu + 1, flags="DF"), "too-big", list(v4_ports)),
        (sized(v6, mtu), FAST, [1]),
        (sized(v6, mtu + 1), "too-big", list(v6_ports)),
    ]


# name: (steps, [(frame into eth0, path, the ports by which something leaves)])
CASES = {
    "route removed": (
        ["ip route del 10.1.0.0/16", "ip -6 route del 2001:db8:100::/48"],
        both("local-or-no-route", [0]),
    ),
    "more specific route": (
        ["ip route add 10.1.0.9 via 10.0.2.3", "ip route add 2001:db8:100::9 via 2001:db8:2::3"],
        both(FAST, [2]),
    ),
    "routes vanish with their address": (
        ["ip address del 10.0.1.1/24 dev eth1"],
        only_v4("local-or-no-route", [0]),
    ),
    "routes vanish with their link": (["ip link set eth1 down"], both("local-or-no-route", [0])),
    "destination becomes local": (
        [
            "ip address add 10.1.0.9/32 dev lo",
            "ip address add 2001:db8:100::9/128 dev lo",
            "until ip -6 route show table local | grep -q 2001:db8:100::9; do sleep 0.01; done",
        ],
        [(v4(ICMP(type=0)), "local-or-no-route", []), (v6(), "local-or-no-route", [0])],
    ),
    **{
        f"{kind} route": (
            [f"ip route add {kind} 10.1.0.9", f"ip route add {kind} 2001:db8:100::9"],
            both("reject-route", ports),
        )
        for kind, ports in [("blackhole", []), ("unreachable", [0]), ("prohibit", [0])]
    },
    "route by TOS": (
        ["ip route add 10.1.0.0/16 tos 0x10 via 10.0.2.2"],
        [(v4(tos=0x10), FAST, [2]), (v4(tos=0x11), FAST, [2]), (v4(), FAST, [1])],
    ),
    "route by source": (
        ["ip route add 2001:db8:100::/56 from 2001:db8::3 via 2001:db8:2::2"],
        [(v6(src="2001:db8::3"), FAST, [2]), (v6(), FAST, [1])],
    ),
    "IPv4 by an IPv6 gateway": (
        ["ip route replace 10.1.0.0/16 via inet6 2001:db8:2::3 dev eth2"],
        only_v4(FAST, [2]),
    ),
    "link-local gateway": (
        [
            f"ip neighbour add fe80::7 lladdr {mac(2, 7)} dev eth2",
            "ip route replace 2001:db8:100::/48 via fe80::7 dev eth2",
        ],
        only_v6(FAST, [2]),
    ),
    "gateway is the router itself": (
        [
            f"ip neighbour add 10.0.1.1 lladdr {mac(1, 9)} dev eth1",
            "ip route replace 10.1.0.0/16 via 10.0.1.1 dev eth1",
        ],
        only_v4("no-neighbour", [1]),
    ),
    "gateway of scope host": (
        [
            "ip route add 10.0.1.3 dev eth1 scope host",
            "ip route replace 10.1.0.0/16 via 10.0.1.3",
        ],
        only_v4("no-neighbour", [1]),
    ),
    "nexthop of scope host": (
        [
            "ip route add 10.0.1.3 dev eth1 scope host",
            "ip nexthop add id 7 via 10.0.1.3 dev eth1; ip route replace 10.1.0.0/16 nhid 7",
        ],
        only_v4("special-route", [1]),
    ),
    "gateway that was the router itself": (
        [
            "ip address add 10.0.1.3/24 dev eth1",
            "ip route replace 10.1.0.0/16 via 10.0.1.3",
            "ip address del 10.0.1.3/24 dev eth1",
        ],
        only_v4("no-neighbour", [1]),
    ),
    "gateway that was the router itself for a while": (
        ["ip address add 10.0.1.2/24 dev eth1", "ip address del 10.0.1.2/24 dev eth1"],
        both(FAST, [1]),
    ),
    "nexthop object": (
        ["ip nexthop add id 1 via 10.0.2.3 dev eth2", "ip route replace 10.1.0.0/16 nhid 1"],
        only_v4(FAST, [2]),
    ),
    "encapsulating route": (
        ["ip route replace 10.1.0.0/16 encap ip id 1 dst 10.9.9.9 via 10.0.1.2"],
        only_v4("special-route", [1]),
    ),
    "metrics that forwarding ignores": (route("advmss 500 hoplimit 3"), both(FAST, [1])),
    "link MTU": (
        ["ip link set eth1 mtu 1400"],
        [*mtu_edge(1400), (sized(v4, 1401), "too-big", [1, 1])],
    ),
    "route MTU": (
        route("mtu 1300"),
        [*mtu_edge(1300), (sized(v4, 1500, dst="10.2.0.9"), FAST, [2])],
    ),
    "locked route MTU": (route("mtu lock 1300"), mtu_edge(1300)),
    "route MTU removed": ([*route("mtu 1300"), *route("")], mtu_edge(1500)[::2]),
    "route MTU above the link's": (
        ["ip link set eth1 mtu 1400", *route("mtu lock 1500")],
        mtu_edge(1400, [1], [1]),
    ),
    "route MTU with path MTU": (
        [*route("mtu 1300"), sysctl("ipv4.ip_forward_use_pmtu=1")],
        only_v4("special-route", [1]),
    ),
    "IPv6 MTU": ([sysctl("ipv6.conf.eth1.mtu=1300")], mtu_edge(1300)[2:]),
    "MTU of a veth's far end": (
        [at_wires("ip link set wire1 mtu 1300")],
        [(sized(v4, 1300), FAST, [1]), (sized(v4, 1400), "too-big", [])],
    ),
    "own MAC changed": (
        [f"ip link set eth0 address {mac(0, 9)}"],
        [(v4(), "other-mac", []), (ether(dst=mac(0, 9)) / v4().payload, FAST, [1])],
    ),
    "egress MAC changed": (
        [
            f"ip link set eth1 address {mac(1, 9)}",
            lambda d: d.router.ip(list(Device.neighbourhood(1))[:4]),
        ],
        both(FAST, [1]),
    ),
    "neighbour moved": (
        [
            f"ip neighbour replace {a} lladdr {mac(1, 9)} dev eth1"
            for a in ("10.0.1.2", "2001:db8:1::2")
        ],
        both(FAST, [1]),
    ),
    "neighbour removed": (
        [f"ip neighbour del {address} dev eth1" for address in ("10.0.1.2", "2001:db8:1::2")],
        both("no-neighbour", [1]),
    ),
    "ARP off": (["ip link set eth1 arp off"], both("egress-device", None)),
    "forwarding off": ([sysctl("ipv4.ip_forward=0")], only_v4("forwarding-off", [])),
    "forwarding off on ingress": (
        [sysctl("ipv4.conf.eth0.forwarding=0")],
        only_v4("forwarding-off", []),
    ),
    "forwarding off on egress": ([sysctl("ipv4.conf.eth1.forwarding=0")], both(FAST, [1])),
    "IPv6 forwarding on for the link alone": (
        [sysctl("ipv6.conf.all.forwarding=0 ipv6.conf.eth0.forwarding=1")],
        only_v6("forwarding-off", []),
    ),
    "IPv6 disabled on ingress": (
        [sysctl("ipv6.conf.eth0.disable_ipv6=1")],
        only_v6("forwarding-off", []),
    ),
    "back out without redirects": (
        [sysctl("ipv4.conf.all.send_redirects=0 ipv4.conf.eth0.send_redirects=0")],
        [(v4(dst="10.0.0.3"), FAST, [0])],
    ),
    "strict rp_filter": (
        [sysctl("ipv4.conf.eth0.rp_filter=1")],
        [
            (v4(), FAST, [1]),
            (v4(src="10.0.0.99"), FAST, [1]),
            (v4(src="10.2.0.9"), "source-check", []),
            (v4(src="198.51.100.7"), "source-check", []),
        ],
    ),
    "loose rp_filter outranks strict": (
        [sysctl("ipv4.conf.eth0.rp_filter=1 ipv4.conf.all.rp_filter=2")],
        [(v4(src="10.2.0.9"), FAST, [1]), (v4(src="198.51.100.7"), "source-check", [])],
    ),
    "loose rp_filter without an address": (
        [sysctl("ipv4.conf.all.rp_filter=2"), "ip address del 10.0.0.1/24 dev eth0"],
        [(v4(src="10.2.0.9"), "source-check", [])],
    ),
    "rp_filter follows rules in reverse": (
        [sysctl("ipv4.conf.all.rp_filter=1"), *rules("iif eth1 ipproto udp dport 1000")],
        [(v4(), "source-check", []), (v4(udp(sport=1001)), FAST, [1])],
    ),
    "source in a local route": (
        ["ip route add local 10.7.0.0/16 dev lo"],
        [(v4(src="10.7.0.1"), "source-check", []), (v4(src="10.8.0.1"), FAST, [1])],
    ),
    "source in a local route of an unused table": (
        ["ip route add local default dev lo table 9"],
        both(FAST, [1]),
    ),
    "source becomes local": (["ip address add 10.0.0.2/32 dev lo"], only_v4("source-check", [])),
    **{
        f"accept_local on {scope}": (
            [sysctl(f"ipv4.conf.{scope}.accept_local=1")],
            [
                (v4(src="10.0.0.1"), FAST, [1]),
                (v4(src="10.0.2.1"), FAST, [1]),
                (v4(src="198.51.100.7"), FAST, [1]),
            ],
        )
        for scope in ("eth0", "all")
    },
    "accept_local on egress": (
        [sysctl("ipv4.conf.eth1.accept_local=1")],
        [(v4(src="10.0.2.1"), "source-check", [])],
    ),
    "accept_local with strict rp_filter": (
        [sysctl("ipv4.conf.eth0.accept_local=1 ipv4.conf.all.rp_filter=1")],
        [
            (v4(), FAST, [1]),
            (v4(src="10.0.0.1"), "source-check", [1]),
            (v4(src="10.0.2.1"), "source-check", []),
        ],
    ),
    "accept_local with loose rp_filter": (
        [sysctl("ipv4.conf.all.accept_local=1 ipv4.conf.eth0.rp_filter=2")],
        [(v4(src="10.0.2.1"), "source-check", [1]), (v4(src="198.51.100.7"), "source-check", [])],
    ),
    "accept_local with the full check that a realm brings": (
        [sysctl("ipv4.conf.eth0.accept_local=1"), "ip route add 10.7.0.0/16 via 10.0.2.2 realm 5"],
        [(v4(src="10.0.2.1"), FAST, [1]), (v4(src="10.0.2.255"), "source-check", [])],
    ),
    "accept_local with a realm, and an own address that is a broadcast one": (
        [
            sysctl("ipv4.conf.eth0.accept_local=1"),
            "ip route add 10.7.0.0/16 via 10.0.2.2 realm 5",
            "ip address add 10.0.2.255/32 dev lo",
        ],
        [(v4(src="10.0.2.255"), "source-check", [])],
    ),
    "rule by source": (
        [*TABLE_2, "ip rule add from 10.0.0.3 table 2", "ip -6 rule add from 2001:db8::3 table 2"],
        [*both(FAST, [1]), (v4(src="10.0.0.3"), FAST, [2]), (v6(src="2001:db8::3"), FAST, [2])],
    ),
    "rule by input device": (rules("iif eth0"), both(FAST, [2])),
    "rule by TOS": (
        rules("tos 0x10"),
        [*both(FAST, [1]), (v4(tos=0x12), FAST, [2]), (v6(tc=0x12), FAST, [2])],
    ),
    "rule by mark": (rules("fwmark 1"), both(FAST, [1])),
    "rule by no mark": (rules("not fwmark 1"), both(FAST, [2])),
    "rule by port": (
        rules("ipproto udp dport 2000"),
        [
            *both(FAST, [2]),
            (v4(udp(dport=2001)), FAST, [1]),
            (v6(TCP(dport=2000)), FAST, [1]),
            (v4(flags="MF"), "policy-rule", [1]),
            (v4(len=22), "policy-rule", [1]),
            (v4(ICMP()), "policy-rule", [1]),
            (v6(ICMPv6EchoRequest()), "policy-rule", [1]),
            (v6(IPv6ExtHdrDestOpt() / udp()), "policy-rule", [2]),
        ],
    ),
    "rule that prohibits": (["ip rule add iif eth0 prohibit"], only_v4("reject-route", [0])),
    "rule that suppresses": (
        rules("pref 9 suppress_prefixlength 0"),
        only_v6("policy-rule", [1]),
    ),
    "shaper": (
        ["tc qdisc add dev eth1 root tbf rate 1gbit burst 64k latency 1s"],
        both("qdisc", [1]) + ELSEWHERE,
    ),
    "shaper removed": (
        ["tc qdisc add dev eth1 root htb", "tc qdisc del dev eth1 root"],
        both(FAST, [1]),
    ),
    "clsact without filters": (
        ["tc qdisc add dev eth0 clsact", "tc qdisc add dev eth1 clsact"],
        both(FAST, [1]),
    ),
    "ingress filter": (
        ["tc qdisc add dev eth0 ingress", f"tc filter add dev eth0 ingress {FILTER}"],
        both("tc-filter", []),
    ),
    "egress filter": (
        ["tc qdisc add dev eth1 clsact", f"tc filter add dev eth1 egress {FILTER}"],
        both("tc-filter", []) + ELSEWHERE,
    ),
    "filter in a shared block": (
        ["tc qdisc add dev eth0 ingress_block 7 clsact", f"tc filter add block 7 {FILTER}"],
        both("tc-filter", []),
    ),
    "macvlan in another namespace": (
        [
            lambda d: d.router.run(
                f"ip link add link eth0 netns {d.wires.path} type macvlan mode passthru"
            )
        ],
        both("ingress-device", None),
    ),
    "veth whose far end cannot take XDP frames": (
        [at_wires("ip link set wire1 xdpdrv off")],
        both("egress-no-xdp", [1]) + ELSEWHERE,
    ),
    "IPsec policy": (
        [
            "ip xfrm policy add dst 10.1.0.0/24 dir fwd action block",
            "ip xfrm policy add dst 2001:db8:100::/64 dir out action block",
        ],
        both("ipsec", []) + ELSEWHERE,
    ),
    "IPsec policy for local delivery": (
        ["ip xfrm policy add dst 10.1.0.0/24 dir in action block"],
        both(FAST, [1]),
    ),
    "IPsec blocks by default": (["ip xfrm policy setdefault fwd block"], both("ipsec", [])),
    **{
        f"{tool} {name}": ([f"{tool} {step}" for step in steps], expected(path, ports))
        for back_end in ("nft", "legacy")
        for tool, expected in [
            (f"iptables-{back_end}", only_v4),
            (f"ip6tables-{back_end}", only_v6),
        ]
        for name, steps, path, ports in [
            ("rule", ["-A FORWARD -j DROP"], FAST, []),
            ("policy", ["-A INPUT -j DROP", "-P FORWARD DROP"], FAST, []),
            ("raw", ["-t raw -A PREROUTING -j DROP"], FAST, []),
            ("mangle", ["-t mangle -A POSTROUTING -j DROP"], FAST, []),
            (
                "local rules",
                ["-A INPUT -j DROP", "-t mangle -A OUTPUT -j ACCEPT", "-t nat -L"],
                FAST,
                [1],
            ),
            ("flushed", ["-A FORWARD -j DROP", "-F"], FAST, [1]),
        ]
    },
    "conntrack for local rules reassembles": (
        ["iptables -A INPUT -m conntrack --ctstate INVALID -j DROP"],
        [(v4(flags="MF"), "conntrack-state", []), (v6(), FAST, [1])],
    ),
    "first rule larger than a page": (
        [
            "iptables-nft -A FORWARD -m u32 --u32 '0&0xff=1' -m u32 --u32 '4&0xff=1' -j ACCEPT",
            "iptables-nft -A FORWARD -j DROP",
        ],
        only_v4("firewall", []),
    ),
    "nftables inet": ([nft("inet", "forward", "drop")], both(FAST, [])),
    "nftables empty chain": ([nft("inet", "forward", "policy accept")], both(FAST, [1])),
    "nftables dormant table": ([nft("inet", "forward", "drop", "flags dormant")], both(FAST, [1])),
    "nftables netdev ingress": (
        [nft("netdev", "ingress device eth0", "drop")],
        both(FAST, []),
    ),
    "nftables inet ingress": ([nft("inet", "ingress device eth0", "drop")], both(FAST, [])),
    "nftables on another port": ([nft("netdev", "ingress device eth2", "drop")], both(FAST, [1])),
    "nftables netdev egress": (
        [nft("netdev", "egress device eth1", "policy drop")],
        both("firewall", []) + ELSEWHERE,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_configuration(twins, name):
    steps, packets = CASES[name]
    twins.expect([v4(), v6()], FAST)
    twins.configure(*steps)
    for frame, path, ports in packets:
        outcome = twins.expect(frame, path)
        assert ports is None or outcome.ports() == ports, frame.summary()


def test_accept_local_ends_for_a_cached_flow(hooked):
    own = v4(src="10.0.2.1")
    hooked.configure(sysctl("ipv4.conf.eth0.accept_local=1"))
    assert hooked.expect([own, own], FAST).ports() == [1, 1]
    hooked.configure(sysctl("ipv4.conf.eth0.accept_local=0"))
    assert hooked.expect(own, "source-check").ports() == []


def test_under_the_agilio_profile_nothing_is_redirected():
    """Its driver drops XDP_REDIRECT, so only what leaves by its own port is fast."""
    with contextlib.closing(Twins()) as twins:
        twins.change(sysctl("ipv4.conf.all.send_redirects=0 ipv4.conf.eth0.send_redirects=0"))
        twins.shunt.start("--hook xdp --offload emulated --nic agilio-cx")
        assert twins.expect([v4(), v6()], "egress-no-xdp").ports() == [1, 1]
        assert twins.expect(v4(dst="10.0.0.3"), FAST).ports() == [0]
