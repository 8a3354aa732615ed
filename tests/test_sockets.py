"""Real sockets through the router, with a veth's offloads as they come and turned off."""

import pytest

from harness.shunt import FAST
from harness.transfers import DATA, SERVERS, transfer

pytestmark = pytest.mark.guest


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
    assert paths[FAST if sender_offload == "off" else "checksum-offload"] > 0.99 * paths.total()
