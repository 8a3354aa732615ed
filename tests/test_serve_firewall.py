"""`shunt serve` admits the clients that a listener of the kernel gets under the same rules."""

import pytest

from harness import products
from harness.firewall import BACK_ENDS, both_families, chain, iptables, table, user_chain
from harness.packets import mac
from harness.server import (
    CLIENT,
    CONNECTED,
    FOUR,
    HOST,
    REFUSED,
    SILENCE,
    SIX,
    STRANGER,
    Site,
    snmp,
)
from harness.shunt import wait_until

# A friend knocks at one port, and a stranger from another address at another.
PORTS = 80, 81
ONLY_FRIEND = CONNECTED, SILENCE
EVERYONE = CONNECTED, CONNECTED
NOBODY = SILENCE, SILENCE
FRIENDS = [f"ip saddr {CLIENT[FOUR]}", f"ip6 saddr {CLIENT[SIX]}"]
UNJUDGED = "cannot tell which clients the firewall admits to"


class Firewalled(Site):
    """Its neighbours are static, so that rules need not let discovery through."""

    def __init__(self):
        super().__init__()
        # Where the steps of harness.firewall load their rules.
        self.router = self.host
        far = [*CLIENT.values(), *STRANGER.values()]
        self.host.ip(f"neighbour replace {ip} lladdr {mac(0, 2)} dev eth0" for ip in far)
        self.client.ip(f"neighbour replace {ip} lladdr {mac(0)} dev net" for ip in HOST)

    def compare(self, expected=None, ports=PORTS):
        """Returns how the friend and the stranger fare by IPv4, and then by IPv6."""
        visitors = list(zip((CLIENT, STRANGER), ports, strict=True))
        attempts = [(source[ip], ip, port) for ip in HOST for source, port in visitors]
        with self.listener("::", ports[0]), self.listener("::", ports[1]):
            of_linux = self.knock(attempts, [*(expected or NOBODY)] * 2)
        if expected:
            assert of_linux == [*expected] * 2

        server = self.start(listen=" ".join(f"{FOUR}:{port} [{SIX}]:{port}" for port in ports))
        before = snmp(self.host)
        assert self.knock(attempts, of_linux) == of_linux
        if of_linux[0] == of_linux[2] == CONNECTED:
            self.fetch(port=ports[0])
        assert (snmp(self.host) - before)["TcpPassiveOpens"] == 0
        server.end()
        turned_away = len(of_linux) - of_linux.count(CONNECTED)
        assert turned_away <= server.counts["refused"] <= 3 * turned_away
        assert "WARN" not in server.log()
        return of_linux


@pytest.fixture
def site():
    with Firewalled() as site:
        yield site


def closed(*rules):
    return chain("input", *rules, policy="drop")


def nat(*rules):
    return user_chain("translate", "type nat hook prerouting priority -100", *rules)


def of_friends(action):
    return [f"{match} {action}" for match in FRIENDS]


NFTABLES = {
    "policy": (NOBODY, closed()),
    "port": (ONLY_FRIEND, closed("tcp dport 80 accept")),
    "source": (ONLY_FRIEND, closed(*of_friends("accept"))),
    "sets": (
        ONLY_FRIEND,
        "set four { type ipv4_addr; flags interval; elements = { 10.0.0.0-10.0.0.2 }; }",
        f"set six {{ type ipv6_addr . inet_service; elements = {{ {CLIENT[SIX]} . 80 }}; }}",
        closed("ip saddr @four accept", "ip6 saddr . tcp dport @six accept"),
    ),
    "vmap": (
        (CONNECTED, REFUSED),
        user_chain("rude", "meta l4proto tcp reject with tcp reset"),
        closed("tcp dport vmap { 22 : drop, 80 : accept, 81 : jump rude }"),
    ),
    "state": (
        ONLY_FRIEND,
        closed(
            "ct state vmap { established : accept, related : accept, invalid : drop }",
            "ct state new tcp dport 80 accept",
        ),
    ),
    "connection": (
        ONLY_FRIEND,
        closed(
            "ct status { dnat, confirmed, assured } accept",
            "ct mark 0 ct direction original meta l4proto tcp ct reply proto-src 80 accept",
        ),
    ),
    "established only": (NOBODY, closed("ct state established,related accept")),
    "notrack": (
        ONLY_FRIEND,
        chain("prerouting", "tcp dport 80 notrack", priority=-300),
        closed("ct state untracked accept"),
    ),
    "interface": (
        ONLY_FRIEND,
        closed("iif lo accept", 'iifname "wl*" accept', "iifname eth0 tcp dport 80 accept"),
    ),
    "fib": (
        ONLY_FRIEND,
        chain("prerouting", "fib saddr . iif oif missing drop"),
        closed("fib daddr type != local accept", "fib daddr type local tcp dport 80 accept"),
    ),
    "mark": (
        ONLY_FRIEND,
        chain("prerouting", *of_friends("meta mark set 7"), priority=-150),
        closed("meta mark 7 accept"),
    ),
    "raw": (ONLY_FRIEND, chain("prerouting", "tcp dport 81 drop", priority=-300)),
    "prerouting": (ONLY_FRIEND, chain("prerouting", "ct state new tcp dport 81 drop")),
    "ingress": (ONLY_FRIEND, chain("ingress device eth0", "tcp dport 81 drop")),
    "other hooks": (
        EVERYONE,
        chain("forward", policy="drop"),
        chain("ingress device lo", policy="drop"),
    ),
    "two chains": (
        ONLY_FRIEND,
        chain("input", "accept", name="first"),
        chain("input", "tcp dport 81 drop", name="second", priority=10),
    ),
    "reject": ((CONNECTED, REFUSED), closed("tcp dport 80 accept", "reject")),
    "log before the drop": (ONLY_FRIEND, closed("tcp dport 80 accept", "limit rate 1/hour log")),
    "limit on another port": (
        EVERYONE,
        closed("tcp dport 22 limit rate 1/hour accept", "tcp dport 80-81 accept"),
    ),
    "dnat of another port": (EVERYONE, nat("tcp dport 8080 dnat ip to 10.0.0.3:80")),
    "nat chains by priority": (
        ONLY_FRIEND,
        user_chain("later", "type nat hook prerouting priority -90", "meta mark 7 drop"),
        nat("tcp dport 81 meta mark set 7"),
        chain("input", "ct state invalid drop"),
    ),
    "no nat without tracking": (
        ONLY_FRIEND,
        chain("prerouting", "tcp dport 81 notrack", priority=-300),
        nat("meta mark set 7"),
        closed("ct state established accept", "meta mark 7 accept"),
    ),
    "strong host": (EVERYONE, chain("prerouting", "fib daddr . iif type != local drop")),
}


@pytest.mark.parametrize("name", NFTABLES)
def test_nftables(site, name):
    expected, *parts = NFTABLES[name]
    table(*parts)(site)
    site.compare(expected)


def accepting(*rules):
    return {"filter": [":INPUT DROP", *(f"-A INPUT {rule}" for rule in rules)]}


WEB = "-p tcp --dport 80 -j ACCEPT"
IPTABLES = {
    "port and state": (
        ONLY_FRIEND,
        accepting(
            "-m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT",
            "-m conntrack --ctstate INVALID -j DROP",
            "-m conntrack --ctstate NEW -p tcp --syn --dport 80 -j ACCEPT",
        ),
    ),
    "source and interface": (
        ONLY_FRIEND,
        accepting("-i lo -j ACCEPT", "-i eth+ -s {friend} -j ACCEPT"),
    ),
    "new is dropped": (
        ONLY_FRIEND,
        {"filter": ["-A INPUT -p tcp --dport 81 -m state --state NEW -j DROP"]},
    ),
    "connection": (
        ONLY_FRIEND,
        accepting(
            "-m conntrack --ctstatus CONFIRMED -j ACCEPT",
            "-m conntrack --ctstate DNAT -j ACCEPT",
            "-m conntrack --ctdir ORIGINAL --ctorigsrc {friend} --ctorigdstport 80 -j ACCEPT",
        ),
    ),
    "ipset": (ONLY_FRIEND, accepting("-m set --match-set {friend} src -j ACCEPT")),
    "addrtype": (
        ONLY_FRIEND,
        accepting(
            "-m addrtype ! --dst-type LOCAL -j ACCEPT", f"-m addrtype --dst-type LOCAL {WEB}"
        ),
    ),
    "mark": (
        ONLY_FRIEND,
        {"mangle": ["-A INPUT -s {friend} -j MARK --set-mark 7"]}
        | accepting("-m mark --mark 7 -j ACCEPT"),
    ),
    "raw": (ONLY_FRIEND, {"raw": ["-A PREROUTING -p tcp --dport 81 -j DROP"]}),
    "log and reject": ((CONNECTED, REFUSED), accepting(WEB, "-m limit -j LOG", "-j REJECT")),
    "dnat of another port": (
        ONLY_FRIEND,
        {"nat": ["-A PREROUTING -p tcp --dport 8080 -j DNAT --to-destination {friend}"]}
        | accepting(WEB),
    ),
}


def load(site, back_end, tables):
    for address, friend in CLIENT.items():
        filled = {name: [line.format(friend=friend) for line in tables[name]] for name in tables}
        iptables(back_end, address == SIX, **filled)(site)


def make_ipsets(site):
    """Each is named by its member."""
    for friend, family in zip(CLIENT.values(), ("inet", "inet6"), strict=True):
        site.host.run(f"ipset create {friend} hash:ip family {family}; ipset add {friend} {friend}")


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize("name", IPTABLES)
def test_iptables(site, name, back_end):
    expected, tables = IPTABLES[name]
    make_ipsets(site)
    load(site, back_end, tables)
    site.compare(expected)


def ipsec(site):
    site.host.ip(["xfrm policy add src 10.0.0.3 dst 10.0.0.1 dir in action block"])


def on_loopback(rules):
    def step(site):
        site.host.ip(
            [
                f"address del {FOUR}/24 dev eth0",
                f"address add {FOUR}/32 dev lo",
                "route add 10.0.0.0/24 dev eth0",
            ]
        )
        rules(site)

    return step


def routed_by_mark(site):
    site.host.run("ip rule add fwmark 7 lookup 7")
    table(chain("prerouting", "meta mark set 7", "fib saddr . mark . iif oif missing drop"))(site)


STRONG_HOST = "-A INPUT -m addrtype ! --dst-type LOCAL --limit-iface-in -j DROP"
LIMITED = table(closed("tcp dport 80 limit rate 100/second accept"))
ONLY_FOR_LINUX = {
    "limit": (LIMITED, 'rule 1 (handle 2) of chain "input_chain"', "the expression limit"),
    "log": (table(closed("log", "tcp dport 80 accept")), "the expression log"),
    "dnat": (table(nat("tcp dport 80 dnat ip to 10.0.0.3")), 'chain "translate"'),
    "ipsec": (ipsec, "IPsec policy"),
    "fib by mark": (routed_by_mark, "a mark can steer"),
    "fib by interface": (
        on_loopback(table(chain("prerouting", "fib daddr . iif type != local drop"))),
        "another interface",
    ),
    "addrtype by interface": (
        on_loopback(iptables("nft", False, filter=[STRONG_HOST])),
        "another interface",
    ),
    "tied ingress chains": (
        table(*(chain("ingress device eth0", "counter", name=name) for name in "ab")),
        "shares its priority",
    ),
}
for back_end in BACK_ENDS:
    ONLY_FOR_LINUX |= {
        f"{back_end} limit": (iptables(back_end, False, **accepting(f"-m limit {WEB}")), "limit"),
        f"{back_end} redirect": (
            iptables(back_end, False, nat=["-A PREROUTING -p tcp --dport 80 -j REDIRECT"]),
            'chain "PREROUTING"',
        ),
    }


@pytest.mark.parametrize("name", ONLY_FOR_LINUX)
def test_a_rule_for_linux_is_named_unless_the_check_is_waived(site, name):
    step, *phrases = ONLY_FOR_LINUX[name]
    step(site)
    site.launch().assert_fails(f"{UNJUDGED} {FOUR}:80", *phrases, "--skip-firewall")
    with site.serving("--skip-firewall"):
        site.fetch()
        site.expect(CONNECTED, STRANGER)


def settle(site, outcome, sources=CLIENT):
    """A change may take a moment to be noticed."""
    attempts = [(sources[address], address, 80) for address in HOST]
    wait_until(lambda: site.knock(attempts, NOBODY) == [outcome] * 2, f"it is {outcome}", 20)


@pytest.mark.guest
def test_nftables_is_followed(site):
    table(closed(*of_friends("accept")))(site)
    with site.serving() as server, site.connect() as connection:
        site.expect(SILENCE, STRANGER)
        # Not a moment later.
        site.host.run("nft flush chain inet t input_chain")
        site.expect(SILENCE)
        connection.fetch(65_537)
        site.host.run("nft add rule inet t input_chain tcp dport 80 counter accept")
        site.expect(CONNECTED, STRANGER)
        site.fetch()
        assert "counter packets 0 " in site.host.run("nft list ruleset")
    assert server.counts["refused"] >= 4


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_iptables_and_ipset_are_followed(site, back_end):
    make_ipsets(site)
    site.start()
    with site.connect() as connection:
        load(site, back_end, IPTABLES["ipset"][1])
        settle(site, SILENCE, STRANGER)
        site.fetch()
        if back_end == "nft":
            # Until the new rules were in force, every SYN was dropped.
            site.expect(SILENCE, STRANGER)
        site.host.run("ipset flush")
        settle(site, SILENCE)
        connection.fetch()
        for step in both_families(back_end, **accepting(WEB)):
            step(site)
        settle(site, CONNECTED)
    assert snmp(site.host)["TcpPassiveOpens"] == 0


def test_a_later_rule_for_linux_brings_a_warning(site):
    server = site.start()
    LIMITED(site)
    wait_until(lambda: "may turn clients away" in server.log(), "it warns", 20)
    assert "the expression limit" in server.log()
    site.expect(REFUSED)
    site.host.run("nft flush ruleset")
    site.fetch()


@pytest.mark.heavy
def test_ufw(site):
    products.confined(
        site.host,
        products.unpacked("ufw"),
        f"""
        cp usr/share/ufw/iptables/*.rules usr/share/ufw/ufw.conf etc/ufw
        for words in 'allow 80/tcp' 'limit 22/tcp' 'reject 82/tcp' '--force enable'; do
            {products.PYTHON} usr/sbin/ufw --rootdir=$PWD --datadir=$PWD $words
        done
        """,
    )
    site.compare(ONLY_FRIEND)
    site.compare((REFUSED, SILENCE), ports=(82, 83))
    site.launch(listen=f"{FOUR}:22").assert_fails(UNJUDGED, "ufw-user-input", "recent")


@pytest.mark.heavy
def test_firewalld(site):
    """eth0 is left in the zone `public`, which allows ssh's port and rejects the others."""
    products.firewalld(site.host, inside="eth8", outside="eth9")
    assert site.compare(ports=(22, 80)) == [CONNECTED, "EHOSTUNREACH", CONNECTED, "EACCES"]
