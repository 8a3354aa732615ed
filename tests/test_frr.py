"""Routes that FRR learns and loses, under traffic.

Two neighbours announce one prefix, at different costs. Both keep the address in it after they
withdraw the prefix, so they would receive whatever still came their way.
"""

import contextlib

import pytest

from harness import frr
from harness.namespace import Namespace
from harness.shunt import FAST, Shunt, wait_until
from harness.streams import Sink, datagrams, mostly_fast

pytestmark = pytest.mark.heavy

PREFIX, ADDRESS = "10.9.0.0/24", "10.9.0.9"
CLIENT, PRIMARY, BACKUP = range(3)


def bgp(identity, system, peers, announcement=""):
    lines = [f"router bgp {system}", f"bgp router-id {identity}", "no bgp ebgp-requires-policy"]
    for peer in peers:
        settings = ["remote-as external", "timers connect 1", "advertisement-interval 0"]
        lines += [f"neighbor {peer} {setting}" for setting in settings]
    return "\n".join([*lines, "address-family ipv4 unicast", announcement, "exit-address-family"])


def ospf(identity, interfaces, announcement=""):
    lines = []
    for interface in interfaces:
        settings = ["area 0", "network point-to-point", "hello-interval 1", "dead-interval 20"]
        lines += [f"interface {interface}", *(f"ip ospf {setting}" for setting in settings)]
    timers = [
        "timers throttle spf 0 50 200",
        "timers throttle lsa all 0",
        "timers lsa min-arrival 0",
    ]
    return "\n".join([*lines, "router ospf", f"ospf router-id {identity}", *timers, announcement])


def configuration(protocol, port=None):
    """The router's, or that of the neighbour on `port`, which announces its kernel routes."""
    if port is None:
        if protocol == "bgp":
            return bgp("10.0.0.1", 65000, [f"10.0.{n}.2" for n in (PRIMARY, BACKUP)])
        return ospf("10.0.0.1", [f"eth{n}" for n in (PRIMARY, BACKUP)])
    announcement = f"redistribute kernel metric {10 * port}"
    if protocol == "bgp":
        return bgp(f"10.0.{port}.2", 65001, [f"10.0.{port}.1"], announcement)
    return ospf(f"10.0.{port}.2", ["net"], announcement)


@pytest.fixture
def network():
    """The router's shunt, and the hosts by their ports."""
    with contextlib.ExitStack() as stack:
        router, *hosts = (stack.enter_context(contextlib.closing(Namespace())) for _ in range(4))
        router.sysctl({"ipv4/ip_forward": 1})
        for n, host in enumerate(hosts):
            router.ip(
                [
                    f"link add eth{n} up type veth peer net netns {host.path}",
                    f"address add 10.0.{n}.1/24 dev eth{n}",
                ]
            )
            host.ip(["link set lo up", "link set net up", f"address add 10.0.{n}.2/24 dev net"])
        hosts[CLIENT].ip(["route add default via 10.0.0.1"])
        for n in (PRIMARY, BACKUP):
            hosts[n].sysctl({"ipv4/conf/all/rp_filter": 0, "ipv4/conf/net/rp_filter": 0})
            hosts[n].ip([f"address add {ADDRESS}/32 dev lo", f"route add blackhole {PREFIX}"])
        yield stack.enter_context(contextlib.closing(Shunt(router))), hosts


@pytest.mark.parametrize("protocol", ["bgp", "ospf"])
def test_traffic_follows_withdrawals(network, protocol):
    shunt, hosts = network
    router = shunt.namespace
    shunt.start("")

    def route():
        return router.ip([f"route show {PREFIX} proto {protocol}"])

    with contextlib.ExitStack() as stack:
        stack.enter_context(frr.running(router, f"{protocol}d", configuration(protocol)))
        sinks = {}
        for n in (PRIMARY, BACKUP):
            stack.enter_context(frr.running(hosts[n], f"{protocol}d", configuration(protocol, n)))
            sinks[n] = stack.enter_context(Sink(hosts[n]))
        stream = stack.enter_context(datagrams(hosts[CLIENT], ADDRESS))

        for taken, other in ((PRIMARY, BACKUP), (BACKUP, PRIMARY)):
            wait_until(lambda n=taken: f"via 10.0.{n}.2" in route(), f"the route is on eth{taken}")
            sinks[taken].wait_for_any_after(stream.sent)
            shunt.run("sync")
            with mostly_fast(shunt, share=0.8):
                numbers = stream.more(500)
            sinks[taken].expect(stream, numbers)
            assert max(sinks[other].numbers(), default=-1) < numbers.start
            hosts[taken].ip([f"route delete blackhole {PREFIX}"])

        wait_until(lambda: not route(), "the route is gone")
        shunt.run("sync")
        before = shunt.paths()
        numbers = stream.more(300)
        for sink in sinks.values():
            assert max(sink.numbers()) < numbers.start
        paths = shunt.paths() - before
        assert paths.total() >= len(numbers)
        assert FAST not in paths
