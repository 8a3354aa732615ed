"""Three bridges in a triangle, each with its own shunt, while the kernel's STP reshapes the tree.

Bridge 0 is the root at first, so the link between 1 and 2 is blocked. The hosts are on those two:
their traffic goes through 0, or straight across once that link forwards.
"""

import contextlib
import itertools
import json
from collections import Counter

import pytest

from harness.namespace import Namespace
from harness.programs import bystander
from harness.shunt import Shunt, wait_until
from harness.streams import PORT, Sink, datagrams, mostly_fast

pytestmark = pytest.mark.heavy

# The least that the kernel takes, in hundredths of a second.
TIMERS = "forward_delay 200 hello_time 100 max_age 600"
HOSTS = (1, 2)


def station(n):
    return f"02:00:00:00:01:0{n}"


def build(bridges, hosts, hook):
    for n, bridge in enumerate(bridges):
        kind = f"bridge stp_state 1 priority {4096 * (n + 1)} mcast_snooping 0 {TIMERS}"
        bridge.ip([f"link add br0 up type {kind}"])
    for a, b in itertools.combinations(range(3), 2):
        bridges[a].ip(
            [f"link add to{b} up master br0 type veth peer to{a} netns {bridges[b].path}"]
        )
        bridges[b].ip([f"link set to{a} up master br0"])
    for n, host in hosts.items():
        bridges[n].ip([f"link add host up master br0 type veth peer net netns {host.path}"])
        # Without ARP, a host sends its numbered frames whatever the state of the tree.
        host.ip(
            [
                f"link set net address {station(n)} up",
                f"address add 10.0.0.{n}/24 broadcast + dev net",
                f"neighbour add 10.0.0.{3 - n} lladdr {station(3 - n)} dev net",
            ]
        )
        if hook == "xdp":
            host.ip([f"link set net xdpdrv object {bystander()} section xdp"])
            host.run("ethtool -K net tx off")


@pytest.fixture(params=["xdp", "tc"])
def triangle(request):
    """The shunt of each bridge, and the hosts by their bridges."""
    with contextlib.ExitStack() as stack:
        namespaces = [stack.enter_context(contextlib.closing(Namespace())) for _ in range(5)]
        for namespace in namespaces:
            namespace.sysctl({"ipv6/conf/default/disable_ipv6": 1})
        bridges, hosts = namespaces[:3], dict(zip(HOSTS, namespaces[3:], strict=True))
        build(bridges, hosts, request.param)
        shunts = [stack.enter_context(contextlib.closing(Shunt(bridge))) for bridge in bridges]
        for shunt in shunts:
            shunt.start(f"--hook {request.param}")
        yield shunts, hosts


def idle_ports(shunts):
    """The state of each port that does not forward, by its bridge and name."""
    return {
        (n, port["ifname"]): port["state"]
        for n, shunt in enumerate(shunts)
        for port in json.loads(shunt.namespace.run(["bridge", "-json", "link"]))
        if port["state"] != "forwarding"
    }


def test_topology_changes(triangle):
    shunts, hosts = triangle
    with contextlib.ExitStack() as stack:
        unicasts, broadcasts = [], []
        for near, far in itertools.permutations(HOSTS):
            sink = stack.enter_context(Sink(hosts[far]))
            stream = stack.enter_context(datagrams(hosts[near], f"10.0.0.{far}", pause=0.004))
            unicasts.append((stream, sink))
            # The sender hears its own once, from its own stack. A second time would be a loop.
            sinks = [stack.enter_context(Sink(hosts[n], PORT + near)) for n in HOSTS]
            stream = datagrams(hosts[near], "10.0.0.255", PORT + near, pause=0.05)
            stream = stack.enter_context(stream)
            broadcasts += [(stream, sink) for sink in sinks]

        def settles(idle, way):
            wait_until(lambda: idle_ports(shunts) == idle, f"the idle ports are {idle}")
            for stream, sink in unicasts + broadcasts:
                sink.wait_for_any_after(stream.sent)
            for shunt in shunts:
                shunt.run("sync")
            # Linux gets broadcasts, BPDUs, and many refreshes while a change shortens the ageing.
            with mostly_fast(*(shunts[n] for n in way), share=0.5):
                batches = [stream.more(150) for stream, _ in unicasts]
            for (stream, sink), numbers in zip(unicasts, batches, strict=True):
                sink.expect(stream, numbers)
            for _, sink in unicasts + broadcasts:
                assert [n for n, times in Counter(sink.numbers()).items() if times > 1] == []

        first_tree = {(2, "to1"): "blocking"}
        settles(first_tree, way=(0, 1, 2))

        shunts[2].namespace.ip(["link set to0 down"])
        settles({(0, "to2"): "disabled", (2, "to0"): "disabled"}, way=HOSTS)

        # A port that carries the traffic is blocked, with its link still up.
        shunts[2].namespace.ip(["link set to0 up"])
        settles(first_tree, way=(0, 1, 2))

        shunts[2].namespace.ip(["link set br0 type bridge priority 0"])
        settles({(1, "to0"): "blocking"}, way=HOSTS)
