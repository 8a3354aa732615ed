"""Real sockets through the router, with a veth's offloads as they come and turned off."""

import random
import socket
import threading

import pytest

from harness.shunt import FAST

pytestmark = pytest.mark.guest

DATA = random.Random(0).randbytes(2 << 20)
SERVERS = {socket.AF_INET: "10.0.9.2", socket.AF_INET6: "2001:db8:9::2"}


def transfer(client, server, family, port):
    with server.socket(family) as listener, client.socket(family) as sender:
        listener.bind((SERVERS[family], port))
        listener.listen()
        sender.settimeout(120)
        sender.connect((SERVERS[family], port))
        sending = threading.Thread(target=sender.sendall, args=[DATA])
        sending.start()
        with listener.accept()[0] as receiver, receiver.makefile("rb") as stream:
            receiver.settimeout(120)
            received = stream.read(len(DATA))
        sending.join()
    return received


@pytest.mark.parametrize("family", SERVERS, ids=["ipv4", "ipv6"])
@pytest.mark.parametrize("sender_offload", ["on", "off"])
def test_tcp_arrives_whole(shunt, hosts, family, sender_offload):
    for host in hosts:
        host.run(f"ethtool -K net tx {sender_offload}")
    shunt.start()
    # The first transfer resolves the neighbours.
    assert transfer(*hosts, family, port=5000) == DATA
    shunt.run("sync")
    before = shunt.paths()
    assert transfer(*hosts, family, port=5001) == DATA
    paths = shunt.paths() - before
    assert paths[FAST if sender_offload == "off" else "checksum-offload"] >= 0.99 * paths.total()
