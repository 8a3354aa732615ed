"""A masquerading gateway, and the flows that cross it."""

import re

from harness.firewall import (
    chatter,
    expect_fast,
    iptables,
    nft,
)
from harness.frames import (
    Flow,
    packet,
)

STATE, HANDOVER, EXTENSION = "conntrack-state", "conntrack-handover", "conntrack-extension"


def gateway(*rules, before=(), declarations=""):
    """Masquerades what port 0 starts, and lets nothing else in. `rules` come first."""
    own_rules, early_rules = "\n".join(rules), "\n".join(before)
    return nft(f"""
    table inet gateway {{
        {declarations}
        chain early {{
            type filter hook prerouting priority raw
            {early_rules}
        }}
        chain gate {{
            type filter hook forward priority filter; policy drop
            {own_rules}
            ct state invalid counter drop
            ct state established,related counter accept
            iifname eth0 counter accept
        }}
        chain out {{
            type nat hook postrouting priority srcnat
            oifname eth1 masquerade
        }}
    }}""")


def sysctl(**settings):
    """For conntrack's own settings."""
    named = {f"netfilter/nf_conntrack_{name}": value for name, value in settings.items()}
    return lambda device: device.router.sysctl(named)


def flows_of(*protocols, **fields):
    return [
        Flow(packet(six, protocol=protocol, **fields))
        for six in (False, True)
        for protocol in protocols
    ]


def entries(device):
    """Conntrack's table, without what the clock decides."""
    lines = device.router.run("conntrack -L -f ipv4 && conntrack -L -f ipv6").splitlines()
    return sorted(re.sub(r"^(\w+) +\d+ \d+| use=\d+", r"\1", line) for line in lines)


def assert_carried(twins, flows, **options):
    packets = chatter(flows, **options)
    assert len(expect_fast(twins, flows, packets).left) == len(packets)


def translations(six):
    """For each client's port: nft's statements, iptables' targets, and what the server sees."""
    client, server, outside, public, inner = (
        ("2001:db8::2", "2001:db8:100::9", "2001:db8:1::1", "2001:db8:ffff::7", "2001:db8:200::8")
        if six
        else ("10.0.0.2", "10.1.0.9", "10.0.1.1", "10.255.255.7", "10.2.0.8")
    )
    public_port, inner_port = (f"[{a}]:7000" if six else f"{a}:7000" for a in (public, inner))
    return {
        1000: (None, None, (client, 1000, server, 2000)),
        1001: (None, "masquerade", (outside, 1001, server, 2000)),
        1002: (None, public, (public, 1002, server, 2000)),
        1003: (None, public_port, (public, 7000, server, 2000)),
        1004: (inner, None, (client, 1004, inner, 2000)),
        1005: (inner_port, None, (client, 1005, inner, 7000)),
        1006: (inner_port, public_port, (public, 7000, inner, 7000)),
        1007: (":7001", None, (client, 1007, server, 7001)),
    }


def nat_rules(tool, six):
    before, after = [], []
    for sport, (destination, source, _) in translations(six).items():
        for protocol in ("tcp", "udp"):
            if tool == "nftables":
                match = f"{protocol} sport {sport}"
                dnat = f"{match} dnat to {destination}"
                snat = f"{match} {source if source == 'masquerade' else f'snat to {source}'}"
            else:
                match = f"-p {protocol} --sport {sport} -j"
                dnat = f"-A PREROUTING {match} DNAT --to {destination}"
                target = "MASQUERADE" if source == "masquerade" else f"SNAT --to {source}"
                snat = f"-A POSTROUTING {match} {target}"
            before += [dnat] * bool(destination)
            after += [snat] * bool(source)
    if tool != "nftables":
        return iptables(tool, six, nat=before + after)
    return nft(f"""
    table {"ip6" if six else "ip"} translation {{
        chain before {{ type nat hook prerouting priority dstnat; {"; ".join(before)}; }}
        chain after {{ type nat hook postrouting priority srcnat; {"; ".join(after)}; }}
    }}""")
