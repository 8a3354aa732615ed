"""`shunt serve` takes its own ports, leaves the rest to Linux, and follows its configuration."""

import contextlib
import itertools
import signal
import socket

import pytest

from harness.packets import mac
from harness.programs import bystander
from harness.server import (
    CLIENT,
    CONNECTED,
    FOLDER,
    FOUR,
    HOST,
    QUIET_SECONDS,
    REFUSED,
    SECOND,
    SILENCE,
    SIX,
    Site,
    family,
)
from harness.shunt import BINARY, Shunt, freeze, wait_until

REUSE = [
    (),
    (socket.SO_REUSEADDR,),
    (socket.SO_REUSEPORT,),
    (socket.SO_REUSEADDR, socket.SO_REUSEPORT),
]


@pytest.fixture
def site():
    with Site() as site:
        yield site


def test_the_rest_of_the_address_is_still_linuxs(site):
    server = site.start(listen=f"{FOUR}:80 [{SIX}]:80 {FOUR}:81")
    site.listener("::", 22)
    for address in HOST:
        assert site.pings(address)
    site.expect(CONNECTED, port=22)
    site.expect(REFUSED, port=79)
    assert site.knock([(CLIENT[SIX], SIX, 81)], [REFUSED]) == [REFUSED]
    site.send_datagram(FOUR)
    wait_until(site.datagrams, "Linux has the datagram")
    server.end()
    assert server.counts == {}


@pytest.mark.parametrize(
    ("theirs", "ours"), [(FOUR, FOUR), ("0.0.0.0", FOUR), ("::", FOUR), ("::", f"[{SIX}]")]
)
def test_a_port_of_linuxs_is_refused(site, theirs, ours):
    site.listener(theirs, options=REUSE[-1])
    site.launch(listen=f"{ours}:80").assert_fails("a socket of Linux already has", "try: ")
    assert Shunt(site.host).attached() == {}
    assert site.knock([(CLIENT[FOUR], FOUR, 80)], [CONNECTED]) == [CONNECTED]


def leave_time_wait(site):
    """As a server on the kernel's TCP does when it ends."""
    with site.listener(FOUR, options=REUSE[1]) as former, site.connect() as connection:
        former.accept()[0].close()
        assert connection.reader.read() == b""
    wait_until(lambda: site.host.run("ss -Htn state time-wait"), "it has closed")


@pytest.mark.parametrize("has_time_wait", [False, True], ids=["fresh", "time-wait"])
def test_linux_cannot_have_our_port(site, has_time_wait):
    if has_time_wait:
        leave_time_wait(site)
    with site.serving():
        for address, options in itertools.product((*HOST, "0.0.0.0", "::"), REUSE):
            with site.host.socket(family(address)) as rival:
                for option in options:
                    rival.setsockopt(socket.SOL_SOCKET, option, 1)
                with pytest.raises(OSError, match="already in use"):
                    rival.bind((address, 80))
        assert site.host.run("ss -Hltn") == ""
        site.fetch()


def test_a_socket_that_was_bound_first_cannot_listen_on_our_port(site):
    with site.host.socket() as early:
        early.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        early.bind((FOUR, 80))
        with site.serving():
            with pytest.raises(OSError, match="already in use"):
                early.listen()
            site.fetch()


@pytest.mark.parametrize("ending", ["SIGINT", "SIGTERM", "SIGHUP", "SIGKILL"])
def test_the_port_goes_back(site, ending):
    server = site.start("--filter")
    with site.connect() as connection:
        connection.fetch()
        server.end(signal.Signals[ending])
        if ending == "SIGKILL":
            connection.socket.sendall(b"GET")
        with pytest.raises(ConnectionResetError):
            connection.reader.read(1)
    assert list(Shunt(site.host).attached()) == ["eth0"] * (ending == "SIGKILL")
    assert all(site.pings(address) for address in HOST)
    site.expect(REFUSED)
    with site.listener("::"):
        site.expect(CONNECTED)
    with site.serving():
        site.fetch()
    assert (Shunt(site.host).attached(), Shunt(site.host).state_files()) == ({}, [])


def test_a_new_server_starts_right_after_a_kill_and_stop_clears_up(site):
    for _ in range(2):
        server = site.start()
        site.fetch()
        server.end(signal.SIGKILL)
    shunt = Shunt(site.host)
    shunt.run("stop")
    assert (shunt.attached(), shunt.state_files()) == ({}, [])


def new_neighbour_address(site):
    site.client.ip([f"link set net address {mac(0, 9)}"])
    site.host.ip(f"neighbour replace {ip} lladdr {mac(0, 9)} dev eth0" for ip in CLIENT.values())


def new_own_address(site):
    site.host.ip([f"link set eth0 address {mac(0, 9)}"])
    site.client.ip(["neighbour flush dev net"])


def down_and_up(site):
    site.host.sysctl({"ipv6/conf/eth0/keep_addr_on_down": 1})
    site.host.ip(["link set eth0 down", "link set eth0 up"])


def lost_carrier(site):
    site.client.sysctl({"ipv6/conf/net/keep_addr_on_down": 1})
    site.client.ip(["link set net down", "link set net up"])


def flushed_neighbours(site):
    site.host.ip(["neighbour flush dev eth0"])


def lower_mtu(site):
    site.host.ip(["link set eth0 mtu 1280"])
    site.client.ip(["link set net mtu 1280"])


@pytest.mark.parametrize(
    "change",
    [
        new_neighbour_address,
        new_own_address,
        down_and_up,
        lost_carrier,
        flushed_neighbours,
        lower_mtu,
    ],
)
def test_connections_outlast_a_change(site, change):
    with site.serving(), site.connect(FOUR) as four, site.connect(SIX) as six:
        four.fetch()
        six.fetch()
        change(site)
        four.fetch(65_537)
        six.fetch(65_537)
        site.fetch()


@pytest.mark.parametrize("has_daemon", [False, True])
def test_linux_resets_nothing_before_the_server_has_heard_of_a_new_address(has_daemon):
    with Site() as site, contextlib.closing(Shunt(site.host)) as shunt:
        if has_daemon:
            shunt.start()
        with site.serving() as server, site.connect(FOUR) as four:
            four.fetch()
            freeze(server.process)
            new_own_address(site)
            assert site.pings(FOUR)
            four.ask(3000)
            server.process.send_signal(signal.SIGCONT)
            four.expect(3000)


def test_an_address_is_served_only_while_the_host_has_it():
    with Site() as site:
        # Not `serving`: until the server hears that the address is back, Linux turns clients away.
        site.start()
        site.fetch()
        attempt = [(CLIENT[FOUR], FOUR, 80)]
        site.host.ip([f"address del {FOUR}/24 dev eth0"])
        wait_until(lambda: site.knock(attempt, [SILENCE]) == [SILENCE], "it is left to Linux")
        site.host.ip([f"address add {FOUR}/24 dev eth0"])
        wait_until(lambda: site.knock(attempt, [CONNECTED]) == [CONNECTED], "it is served again")
        site.fetch()


@pytest.mark.parametrize("address", HOST)
def test_a_changed_route_is_followed(address):
    with Site(routed=True) as site, site.serving(), site.connect(address) as connection:
        connection.fetch()
        # The router's port gets a twin, and forwards only what is sent to that.
        gateway = SECOND[address]
        site.router.ip(
            [
                f"link add twin link net address {mac(0, 11)} up type macvlan",
                f"address add {gateway} dev twin",
            ]
        )
        site.router.run(
            "nft -f -",
            input="""table inet t { chain c {
                type filter hook forward priority 0; iifname net drop; }; }""",
        )
        site.host.ip(
            [
                f"neighbour replace {gateway} lladdr {mac(0, 11)} dev eth0",
                f"route replace default via {gateway}",
            ]
        )
        connection.fetch()
        site.fetch(addresses=[address])


def test_a_client_without_a_route_by_this_interface_is_not_answered(site):
    site.plug(site.host, 1)
    with site.serving():
        for route in ("blackhole {}", "{} dev eth1"):
            site.host.ip(f"route replace {route.format(ip)}" for ip in CLIENT.values())
            site.expect(SILENCE)
        site.host.ip(f"route delete {ip}" for ip in CLIENT.values())
        site.fetch()


@pytest.mark.parametrize("options", ["", "--busy-poll"])
def test_a_deleted_interface_ends_the_server(site, options):
    server = site.start(options)
    site.fetch()
    site.host.ip(["link delete eth0"])
    server.assert_fails("eth0 is gone", "try: ")


def test_the_filter_drops_all_else_for_its_addresses_only(site):
    site.add_second_addresses()
    site.listener("::", 22)
    with site.serving("--filter") as server:
        # No neighbour is known yet, so this takes ARP and neighbour discovery.
        site.fetch()
        site.expect(SILENCE, port=22)
        for address in HOST:
            assert not site.pings(address, QUIET_SECONDS)
            site.send_datagram(address)
            site.send_datagram(SECOND[address])
            assert site.pings(SECOND[address])
        assert site.datagrams() == 2
    assert server.counts["filtered"] >= 6
    site.expect(CONNECTED, port=22)


def test_the_filter_lets_a_router_report_the_path_mtu():
    with Site(routed=True) as site, site.serving("--filter"):
        site.router.ip(["link set eth1 mtu 1280"])
        site.fetch(65_537)


NINE = [f"10.0.0.{n}" for n in range(11, 20)]
# What is done to the host, how the server is started, and what it says.
MISTAKES = {
    "no interface": ([], {"dev": "eth7"}, 'there is no interface "eth7"', "try: one of eth0"),
    "loopback": ([], {"dev": "lo"}, "neither an Ethernet port nor a veth", "try: one of eth0"),
    "bridge port": (
        ["link add br0 type bridge", "link set eth0 master br0"],
        {},
        "cannot serve on eth0: it is a port of another device",
        "try: ",
    ),
    "down": (["link set eth0 down"], {}, "it is down", "try: ip link set dev eth0 up"),
    "foreign program": (
        ["link set eth0 xdpdrv object {program} section xdp"],
        {},
        "holds its XDP hook",
        "ip link set dev eth0 xdp off",
    ),
    "jumbo frames": (
        ["link add big mtu 9000 up type veth peer far mtu 9000"],
        {"dev": "big"},
        "its driver (veth) refused XDP",
        "try: lower the MTU at both ends",
    ),
    "not our address": (
        [],
        {"listen": "10.0.0.77:80"},
        "10.0.0.77 is not an address of this host",
        "try: ip address add 10.0.0.77 dev eth0",
    ),
    "loopback address": ([], {"listen": "127.0.0.1:80"}, "cannot listen on 127.0.0.1", "try: "),
    "empty wildcard": (
        [f"address delete {SIX}/64 dev eth0"],
        {"listen": "[::]:80"},
        "eth0 has no address for [::]:80",
        "try: ",
    ),
    "nine addresses": (
        [f"address add {address}/24 dev eth0" for address in NINE],
        {"listen": " ".join(f"{address}:80" for address in NINE)},
        "at most 8 addresses",
    ),
    "no folder": ([], {"folder": FOLDER / "missing"}, "cannot serve", "missing", "No such file"),
    "not a folder": ([], {"folder": __file__}, "cannot serve", "Not a directory"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_named_and_leaves_nothing(site, name):
    lines, arguments, *phrases = MISTAKES[name]
    site.host.ip(line.format(program=bystander()) for line in lines)
    before = Shunt(site.host).attached()
    site.launch(**arguments).assert_fails(*phrases)
    assert (Shunt(site.host).attached(), Shunt(site.host).state_files()) == (before, [])


def test_a_second_server_is_refused_and_harms_nothing(site):
    with site.serving():
        site.launch(listen=f"{FOUR}:81").assert_fails("another server has its queues", "try: ")
        site.fetch()


@pytest.mark.parametrize(
    ("prefix", "listen", "status", "phrase"),
    [
        ("setpriv --bounding-set=-all", f"{FOUR}:80", 1, "try: run it as root"),
        ("", FOUR, 2, "expected an address and a port"),
    ],
    ids=["no privilege", "no port"],
)
def test_a_wrong_command(site, prefix, listen, status, phrase):
    done = site.host.attempt(f"{prefix} {BINARY} serve {FOLDER} --dev eth0 --listen {listen}")
    assert (done.returncode, phrase in done.stderr) == (status, True), done.stderr
