"""Each match that shunt accelerates: how it is written, and packets that meet and miss it."""

from typing import NamedTuple

from harness.frames import (
    ACK,
    FIN,
    ICMP,
    ICMPV6,
    MORE_FRAGMENTS,
    RST,
    SYN,
    TCP,
    UDP,
    number,
    written,
)


class Row(NamedTuple):
    # None where the tool has no such match.
    nft: str | None
    iptables: str | None
    # The fields of packets, where they differ from the usual.
    hits: list
    misses: list


def values(field, *numbers, **others):
    return [{field: value, **others} for value in numbers]


class Family:
    """Sources are counted from the start of a network behind port 0."""

    def __init__(self, six):
        self.six, self.ip = six, "ip6" if six else "ip"
        self.base = number("2001:db8:300::" if six else "10.3.0.0")

    def host(self, n):
        return written(self.base + n, self.six)

    def net(self, n, host_bits):
        return f"{self.host(n)}/{(128 if self.six else 32) - host_bits}"

    def sources(self, *hosts, **others):
        return values("src", *(self.base + n for n in hosts), **others)

    def nft_sets(self):
        address, host, net = f"ipv{6 if self.six else 4}_addr", self.host, self.net
        return f"""
        set hosts {{ type {address}; elements = {{ {host(1)}, {host(3)} }}; }}
        set nets {{
            type {address}; flags interval; elements = {{ {net(16, 4)}, {host(40)}-{host(50)} }}
        }}
        set sockets {{ type {address} . inet_service; elements = {{ {host(1)} . 53 }}; }}
        set boxes {{
            type {address} . inet_service; flags interval; elements = {{ {net(16, 4)} . 50-60 }}
        }}
        set empty {{ type {address}; }}
        """

    def ipsets(self):
        host, net, family = self.host, self.net, "inet6" if self.six else "inet"
        return f"""
        create hosts hash:ip family {family}
        add hosts {host(1)}
        add hosts {host(3)}
        create nets hash:net family {family}
        add nets {net(0, 8)}
        add nets {net(16, 4)} nomatch
        add nets {host(20)}
        create sockets hash:ip,port family {family}
        add sockets {host(1)},udp:53
        create boxes hash:net,port family {family}
        add boxes {net(16, 4)},udp:53
        add boxes {host(20)},udp:53 nomatch
        create empty hash:ip family {family}
        """

    def rows(self):
        return self.addresses() | self.transport() | self.header() | self.context() | self.sets()

    def addresses(self):
        saddr, host, sources = f"{self.ip} saddr", self.host, self.sources
        mask, rest = ("ffff::f0f", "2001::1") if self.six else ("255.0.15.15", "10.0.0.1")
        return {
            "address": Row(f"{saddr} {host(5)}", f"-s {host(5)}", sources(5), sources(4, 6, 261)),
            "prefix": Row(
                f"{saddr} {self.net(16, 4)}",
                f"-s {self.net(16, 4)}",
                sources(16, 31),
                sources(15, 32),
            ),
            "negated prefix": Row(
                f"{saddr} != {self.net(16, 4)}",
                f"! -s {self.net(16, 4)}",
                sources(15, 32),
                sources(16, 31),
            ),
            "scattered mask": Row(
                f"{saddr} & {mask} == {rest}",
                f"-s {rest}/{mask}",
                sources(1, 0xF0F1),
                sources(2, 0x101),
            ),
            "address range": Row(
                f"{saddr} {host(250)}-{host(260)}",
                f"-m iprange --src-range {host(250)}-{host(260)}",
                sources(250, 255, 256, 260),
                sources(249, 261, 507),
            ),
        }

    def transport(self):
        icmp, protocol = ("icmpv6", ICMPV6) if self.six else ("icmp", ICMP)
        echo, reply = (128, 129) if self.six else (8, 0)
        return {
            "protocol": Row(
                "meta l4proto tcp", "-p tcp", values("protocol", TCP), values("protocol", UDP)
            ),
            "negated protocol": Row(
                "meta l4proto != udp", "! -p udp", values("protocol", TCP), values("protocol", UDP)
            ),
            "port": Row(
                "udp dport 53",
                "-p udp --dport 53",
                values("dport", 53),
                values("dport", 52, 54, 53 << 8) + values("dport", 53, protocol=TCP),
            ),
            "negated port": Row(
                "udp sport != 53",
                "-p udp ! --sport 53",
                values("sport", 54),
                values("sport", 53) + values("sport", 54, protocol=TCP),
            ),
            "port range": Row(
                "tcp sport 250-260",
                "-p tcp --sport 250:260",
                values("sport", 250, 256, 260, protocol=TCP),
                values("sport", 249, 261, protocol=TCP),
            ),
            "several ports": Row(
                "udp dport { 22, 80-90 }",
                "-p udp -m multiport --dports 22,80:90",
                values("dport", 22, 80, 90),
                values("dport", 23, 79, 91) + values("sport", 22),
            ),
            "either port": Row(
                None,
                "-p udp -m multiport --ports 22,80",
                values("dport", 22) + values("sport", 80),
                values("dport", 23),
            ),
            "TCP flags": Row(
                "tcp flags & (fin|syn|rst|ack) == syn",
                "-p tcp --syn",
                values("flags", SYN, SYN | 0xC0, protocol=TCP),
                values("flags", 0, SYN | ACK, SYN | FIN, RST, protocol=TCP),
            ),
            "ICMP type": Row(
                f"{icmp} type echo-request",
                f"-p {icmp} --{icmp}-type echo-request",
                values("icmp_type", echo, protocol=protocol),
                values("icmp_type", reply, protocol=protocol) + values("sport", echo << 8),
            ),
            "ICMP code": Row(
                f"{icmp} type {echo} {icmp} code 1",
                f"-p {icmp} --{icmp}-type {echo}/1",
                values("icmp_code", 1, protocol=protocol, icmp_type=echo),
                values("icmp_code", 0, 2, protocol=protocol, icmp_type=echo),
            ),
        }

    def header(self):
        ttl, module = ("ip6 hoplimit", "hl") if self.six else ("ip ttl", "ttl")
        rows = {
            "DSCP": Row(
                f"{self.ip} dscp 46",
                "-m dscp --dscp 46",
                values("ecn", 0, 3, dscp=46),
                values("dscp", 0, 47, 14),
            ),
            # By the forward hook it is one less than on the wire.
            "TTL": Row(
                f"{ttl} 9", f"-m {module} --{module}-eq 9", values("ttl", 10), values("ttl", 9, 11)
            ),
            "low TTL": Row(
                f"{ttl} < 9", f"-m {module} --{module}-lt 9", values("ttl", 2, 9), values("ttl", 10)
            ),
            "length": Row(
                "meta length 100-200",
                "-m length --length 100:200",
                values("length", 100, 200),
                values("length", 99, 201),
            ),
        }
        if not self.six:
            rows["later fragment"] = Row(
                "ip frag-off & 0x1fff != 0",
                "-f",
                values("fragment", 185, 185 | MORE_FRAGMENTS),
                values("fragment", 0, MORE_FRAGMENTS),
            )
        return rows

    def context(self):
        first, third, usual = values("port", 0), values("port", 2), [{}]
        return {
            "input interface": Row('iifname "eth2"', "-i eth2", third, first),
            "input index": Row("iif eth2", None, third, first),
            "negated interface": Row('iifname != "eth2"', "! -i eth2", first, third),
            "output interface": Row('oifname "eth1"', "-o eth1", usual, []),
            "other output interface": Row("oif eth2", "-o eth2", [], usual),
            "wildcard": Row('iifname "eth*"', "-i eth+", first + third, []),
            "other wildcard": Row('oifname "wan*"', "-o wan+", [], usual),
            "start of a name": Row('iifname "eth"', "-i eth", [], usual),
            "no mark": Row("meta mark 0", "-m mark --mark 0", usual, []),
            "mark": Row("meta mark & 3 == 1", "-m mark --mark 1/3", [], usual),
            "unicast": Row("fib daddr type unicast", "-m addrtype --dst-type UNICAST", usual, []),
            "local": Row("fib daddr type local", "-m addrtype --dst-type LOCAL", [], usual),
            "comment": Row(None, "-m comment --comment remark", usual, []),
        }

    def sets(self):
        saddr, sources = f"{self.ip} saddr", self.sources
        return {
            "anonymous set": Row(
                f"{saddr} {{ {self.host(1)}, {self.host(3)} }}", None, sources(1, 3), sources(2)
            ),
            "named set": Row(
                f"{saddr} @hosts", "-m set --match-set hosts src", sources(1, 3), sources(2)
            ),
            "negated set": Row(
                f"{saddr} != @hosts", "-m set ! --match-set hosts src", sources(2), sources(1, 3)
            ),
            "empty set": Row(f"{saddr} @empty", "-m set --match-set empty src", [], sources(1)),
            "intervals": Row(
                f"{saddr} @nets", None, sources(16, 31, 40, 50), sources(15, 32, 39, 51)
            ),
            "nomatch": Row(
                None, "-m set --match-set nets src", sources(15, 20, 32, 255), sources(16, 31, 256)
            ),
            "address and port": Row(
                f"{saddr} . udp dport @sockets",
                "-m set --match-set sockets src,dst",
                sources(1, dport=53),
                sources(2, dport=53) + sources(1, sport=53) + sources(1, dport=53, protocol=TCP),
            ),
            "network and port": Row(
                f"{saddr} . udp dport @boxes",
                "-m set --match-set boxes src,dst",
                sources(16, 31, dport=53),
                sources(15, 32, dport=53) + sources(16, dport=61),
            ),
            "nomatch with a port": Row(
                None,
                "-m set --match-set boxes src,dst",
                sources(21, dport=53),
                sources(20, dport=53),
            ),
        }
