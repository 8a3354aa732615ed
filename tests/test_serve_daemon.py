"""`shunt serve` in a daemon's pipeline, and through all that can happen to the daemon."""

import contextlib
import signal
import socket
import time

import pytest

from harness.programs import bystander
from harness.server import (
    CLIENT,
    FOUR,
    HOST,
    QUIET_SECONDS,
    REFUSED,
    SECOND,
    SILENCE,
    SIX,
    STRANGER,
    Site,
    snmp,
)
from harness.shunt import LEASE_SECONDS, Shunt, wait_until
from harness.streams import PORT, Paced, mostly_fast, transfer

# The daemon's arguments, and the hook that they give eth0 while it has no server.
DAEMONS = {
    "--hook auto": "tc",
    "--hook xdp": "xdp",
    "--hook tc": "tc",
    "--hook xdp --offload emulated": "xdp",
    "eth1": None,
}
TO_SERVER = f"iif eth0 from {CLIENT[FOUR]} to {FOUR} ipproto tcp dport"


@pytest.fixture
def site():
    """Its host also routes, between `client` and `beyond`."""
    with Site() as site:
        site.beyond = site.plug(site.host, 1)
        site.host.sysctl({"ipv4/ip_forward": 1, "ipv6/conf/all/forwarding": 1})
        for end in (site.client, site.beyond):
            # As on a wire: checksums are filled in, and redirected frames arrive.
            end.run("ethtool -K net tx off")
            end.ip([f"link set net xdpdrv object {bystander()} section xdp"])
        yield site


@pytest.fixture
def shunt(site):
    with contextlib.closing(Shunt(site.host)) as shunt:
        yield shunt


def eth0(shunt):
    return shunt.interfaces().get("eth0", {})


def stages(shunt, arguments):
    [plan] = [i for i in shunt.json(f"plan {arguments}")["interfaces"] if i["name"] == "eth0"]
    return {stage["stage"]: stage["place"] for stage in plan["stages"]}


@contextlib.contextmanager
def visitors(site):
    """Requests on one connection and on new ones, none of which may fail."""
    with site.connect() as connection, Paced(lambda _: visit(site, connection), 0.005) as stream:
        yield stream


def visit(site, connection):
    connection.fetch()
    site.fetch()


@pytest.mark.parametrize("arguments", DAEMONS)
def test_no_connection_notices_the_daemon(site, shunt, arguments):
    with site.serving() as server, visitors(site) as stream:
        assert "alone" in server.log()
        stream.more(3)
        shunt.start(arguments)
        stream.more(3)
        assert eth0(shunt)["served"] > 0

        shunt.freeze()
        site.host.run("nft add table inet t")
        stream.more(3)
        time.sleep(LEASE_SECONDS + 0.1)
        stream.more(3)

        for ending in (signal.SIGKILL, signal.SIGTERM):
            shunt.end(ending)
            stream.more(3)
            shunt.start(arguments)
            stream.more(3)
            assert eth0(shunt)["served"] > 0
        shunt.run("stop")
        assert shunt.process.wait(60) == 0
        stream.more(3)
    assert server.counts["requests"] == 3 * stream.sent
    assert (shunt.attached(), shunt.state_files()) == ({}, [])


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["interrupted", "killed"])
def test_the_server_outlives_the_daemon_that_took_it_in(site, shunt, ending):
    shunt.start()
    with site.serving(), visitors(site) as stream:
        stream.more(3)
        shunt.end(ending)
        stream.more(3)
        shunt.run("stop")
        stream.more(3)
    assert (shunt.attached(), shunt.state_files()) == ({}, [])


@pytest.mark.parametrize("arguments", DAEMONS)
def test_the_port_forwards_and_serves_and_goes_back_to_its_hook(site, shunt, arguments):
    shunt.start(arguments)
    assert eth0(shunt).get("hook") == DAEMONS[arguments]
    with site.serving() as server:
        assert "in the daemon's pipeline" in server.log()
        assert eth0(shunt)["hook"] == "xdp"
        assert "steer" in stages(shunt, arguments)
        with transfer(site.client, site.beyond, ("10.0.1.2", PORT)) as stream:
            stream.more(3)
            # What enters by a port that was not named is left to Linux.
            with mostly_fast(shunt, share=0.9 if DAEMONS[arguments] else 0.2):
                stream.more(30)
        counts = eth0(shunt)
        assert (counts["served"], counts["fast"] > 0) == (0, bool(DAEMONS[arguments]))
        site.fetch(65_537)
    wait_until(lambda: eth0(shunt).get("hook") == DAEMONS[arguments], "the hook is back", 20)
    assert "steer" not in stages(shunt, arguments)
    site.expect(REFUSED)


@pytest.mark.guest
def test_status_and_explain_show_the_server(site, shunt):
    shunt.start()
    with site.serving() as server, site.connect(FOUR) as four, site.connect(SIX) as six:
        four.fetch(65_537)
        six.fetch(65_537)
        assert "went to AF_XDP" in shunt.run("status")
        assert "goes to a server on AF_XDP" in shunt.run(f"explain {TO_SERVER} 80")
        assert not shunt.json(f"explain {TO_SERVER} 81")["served"]
        served = eth0(shunt)["served"]
    assert 6 <= served <= server.counts["steered"]
    assert server.counts["connections"] == 2


@pytest.mark.parametrize("arguments", ["--hook xdp", "--hook xdp --offload emulated"])
def test_the_filter_ends_with_a_killed_server(site, shunt, arguments):
    shunt.start(arguments)
    server = site.start("--filter")
    site.fetch()
    site.expect(SILENCE, port=22)
    shunt.freeze()
    server.end(signal.SIGKILL)
    site.expect(REFUSED, port=22)
    site.expect(REFUSED)
    shunt.thaw()
    with site.serving():
        site.fetch()


@pytest.mark.parametrize(
    ("option", "place", "filtered"), [("--offload-drops", "nic", 2), ("", "host", 4)]
)
def test_the_nic_drops_datagrams_for_the_filter_if_it_may(site, shunt, option, place, filtered):
    site.add_second_addresses()
    shunt.start(arguments := f"--hook xdp --offload emulated {option}")
    with site.serving("--filter") as server:
        shunt.run("sync")
        assert stages(shunt, arguments)["shield"] == place
        site.fetch(65_537)
        for address in HOST:
            site.send_datagram(address)
            assert not site.pings(address, QUIET_SECONDS)
            site.send_datagram(SECOND[address])
            assert site.pings(SECOND[address])
        assert site.datagrams() == 2
    assert server.counts["filtered"] == filtered
    shunt.run("sync")
    for address in HOST:
        site.send_datagram(address)
    wait_until(lambda: site.datagrams() == 4, "datagrams arrive again", 20)


@pytest.mark.parametrize("offload", ["off", "emulated"])
def test_the_input_rules_apply_in_the_pipeline(site, shunt, offload):
    shunt.start(f"--hook xdp --offload {offload}")
    for tool, address in zip(("iptables", "ip6tables"), HOST, strict=True):
        site.host.run(f"{tool} -A INPUT -s {STRANGER[address]} -p tcp -j REJECT")
    with site.serving() as server:
        site.fetch()
        site.expect(REFUSED, STRANGER)
    assert server.counts["refused"] == 2


def test_the_middlebox_comes_first(site, shunt):
    shunt.start()
    server = site.start()
    for rule in (
        "enable eth0",
        f"add ip-saddr {STRANGER[FOUR]} drop",
        f"add ip6-saddr {STRANGER[SIX]} drop",
        "add tcp-opt-mss > 600 mod tcp-opt-mss 600",
    ):
        shunt.run(f"rule {rule}")
    order = list(stages(shunt, "--hook xdp"))
    assert order.index("middlebox") < order.index("steer")
    site.expect(SILENCE, STRANGER)
    with site.connect() as connection:
        connection.fetch(65_537)
        information = connection.socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 24)
        largest_received = memoryview(information).cast("I")[5]
        assert 536 < largest_received <= 600
    assert snmp(site.host)["TcpInSegs"] == 0

    shunt.run("rule add tcp-dport 80 tcp-syn mod tcp-dport 82")
    site.knock([(CLIENT[FOUR], FOUR, 80)], [SILENCE])
    assert snmp(site.host)["TcpOutRsts"] > 0
    server.end()
    assert server.counts["connections"] == 1


def test_a_middlebox_on_tc_is_not_overtaken(site, shunt):
    shunt.start("--hook tc")
    shunt.run("rule enable eth0")
    shunt.run(f"rule add ip-saddr {STRANGER[FOUR]} drop")
    site.launch().assert_fails("its middlebox rules run on TC", "shunt rule disable eth0")
    shunt.run("rule disable eth0")
    with site.serving():
        shunt.run("rule enable eth0")
        site.fetch()
        assert site.knock([(STRANGER[FOUR], FOUR, 80)], [SILENCE]) == [SILENCE]


@pytest.mark.parametrize("hook", ["xdp", "tc"])
def test_a_dead_daemons_rules_are_not_displaced(site, shunt, hook):
    shunt.start(f"--hook {hook}")
    shunt.run("rule enable eth0")
    shunt.run(f"rule add ip-saddr {STRANGER[FOUR]} drop")
    shunt.end(signal.SIGKILL)
    site.launch().assert_fails("a daemon has left programs there", "shunt stop")
    shunt.run("stop")
    with site.serving():
        site.fetch()
