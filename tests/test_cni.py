"""Pods wired by the reference CNI plugins, on one node and on two joined by VXLAN."""

import contextlib
from collections import Counter

import pytest

from harness.pods import Node, Quiet, flannel
from harness.shunt import FAST, wait_until
from harness.streams import PORT, Sink, datagrams, mostly_fast, transfer

pytestmark = pytest.mark.heavy

BLOCKS = 150
HOST_PORT = 8080
TUNNEL = "flannel.1"
# kube-proxy.rules leads this to the first pod of node 9.
SERVICE = ("10.96.0.10", 80)


@pytest.fixture(params=["bridge", "ptp"])
def node(request):
    with contextlib.closing(Node(8, request.param)) as node:
        yield node


@pytest.fixture
def cluster():
    with (
        contextlib.closing(Node(8, masquerade=False)) as one,
        contextlib.closing(Node(9, masquerade=False)) as two,
    ):
        flannel(one, two)
        yield one, two


def churn(stream, *nodes):
    """Pods come and go, with some of `stream` after each change."""
    for _ in range(2):
        pods = []
        for node in nodes * 2:
            pods.append((node, node.add_pod()))
            stream.more(BLOCKS // 3)
        for node, pod in pods:
            node.delete_pod(pod)
            stream.more(BLOCKS // 3)


def assert_whole(client, server, address):
    with transfer(client, server, address) as stream:
        stream.more(BLOCKS)
    with Sink(server, size=1400) as sink, datagrams(client, server.address, size=1400) as stream:
        sink.answer()
        sink.expect(stream, range(stream.more(BLOCKS).stop))


def paths_on(node, name):
    interface = node.shunt.interfaces()[name]
    return Counter({FAST: interface["fast"], **interface["slow_by_reason"]})


def test_pods_come_and_go_during_a_transfer(node):
    node.shunt.start("")
    client, server = node.add_pod(), node.add_pod()
    node.shunt.run("sync")
    assert [node.shunt.interfaces()[pod.port]["hook"] for pod in (client, server)] == ["tc", "tc"]
    with transfer(client, server, (server.address, PORT)) as stream:
        # The plugin changes the rules for each pod, and Linux forwards until shunt has them.
        churn(stream, node)
        node.shunt.run("sync")
        with mostly_fast(node.shunt):
            stream.more(2 * BLOCKS)
    assert stream.seen_as == client.address


@pytest.mark.parametrize("origin", ["outside", "pod"])
def test_host_port(node, origin):
    node.shunt.start("")
    with contextlib.closing(Quiet()) as outside:
        node.connect(outside, "192.0.2.1")
        server = node.add_pod(ports={HOST_PORT: PORT})
        client = outside if origin == "outside" else node.add_pod()
        node.shunt.run("sync")
        with transfer(client, server, (node.address, HOST_PORT)) as stream:
            node.shunt.run("sync")
            with mostly_fast(node.shunt, share=0.8):
                stream.more(2 * BLOCKS)
        if origin == "outside":
            assert stream.seen_as == "192.0.2.1"


@pytest.mark.parametrize("target", ["pod", "service"])
def test_across_nodes(cluster, target):
    for node in cluster:
        node.shunt.start("")
    client, server = pods = [node.add_pod() for node in cluster]
    for node in cluster:
        node.shunt.run("sync")
    with transfer(
        client, server, SERVICE if target == "service" else (server.address, PORT)
    ) as stream:
        churn(stream, *cluster)
        for node in cluster:
            node.shunt.run("sync")
        # The outer packets on eth0 are for the node itself, so they are left out.
        ports = [(n, p) for n, pod in zip(cluster, pods, strict=True) for p in (pod.port, TUNNEL)]
        before = [paths_on(*port) for port in ports]
        stream.more(BLOCKS)
        for port, earlier in zip(ports, before, strict=True):
            paths = paths_on(*port) - earlier
            assert paths[FAST] > 0.9 * paths.total(), (port, paths)
    # The rules masquerade what is for the service, behind the address of flannel.1.
    assert stream.seen_as == ("10.0.8.0" if target == "service" else client.address)


def test_xdp_forced_on_one_node(node):
    node.shunt.start("--hook xdp")
    client, server = node.add_pod(), node.add_pod()
    node.shunt.run("sync")
    assert {client.port, server.port} <= set(node.shunt.attached())
    assert_whole(client, server, (server.address, PORT))
    assert paths_on(node, client.port).total() > BLOCKS


def test_xdp_forced_across_nodes(cluster):
    for node in cluster:
        node.shunt.start("--hook xdp")
    client, server = pods = [node.add_pod() for node in cluster]
    for node, pod in zip(cluster, pods, strict=True):
        node.shunt.run("sync")
        assert {pod.port, "eth0"} <= set(node.shunt.attached())
    for address in ((server.address, PORT), SERVICE):
        assert_whole(client, server, address)


def test_250_pods_come_and_go():
    """The crowd is wired by `ip`, since the plugin would take minutes."""
    with contextlib.ExitStack() as stack:
        node = stack.enter_context(contextlib.closing(Node(8)))
        shunt = node.shunt
        shunt.start("")
        client, server = node.add_pod(), node.add_pod()
        sink = stack.enter_context(Sink(server))
        stream = stack.enter_context(datagrams(client, server.address))
        sink.answer()

        def hooked():
            return {name for name, port in shunt.interfaces().items() if port["hook"] == "tc"}

        crowd = [f"crowd{n}" for n in range(250)]
        for n, name in enumerate(crowd):
            pod = stack.enter_context(contextlib.closing(Quiet()))
            node.ip(
                [f"link add {name} up mtu 1450 master cni0 type veth peer eth0 netns {pod.path}"]
            )
            pod.ip(["link set eth0 up", f"address add 10.0.8.{n + 4}/24 dev eth0"])
        wait_until(lambda: hooked() >= set(crowd), "every pod has a hook")
        with mostly_fast(shunt):
            stream.more(BLOCKS)

        node.ip(f"link delete {name}" for name in crowd)
        wait_until(lambda: not set(crowd) & set(shunt.interfaces()), "the pods are forgotten")
        with mostly_fast(shunt):
            last = stream.more(BLOCKS)
        sink.expect(stream, range(last.stop))
        assert [line for line in shunt.log().splitlines() if "warn" in line.lower()] == []
