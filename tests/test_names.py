"""An interface's name may be any bytes, and stays text wherever shunt writes it."""

import os
import re

from harness.packets import v4
from harness.tools import assert_fast


def add_port(device, name, index):
    command = ["ip", "link", "add", name, "up", "type", "veth", "peer", f"far{index}"]
    device.router.run(command)
    device.router.run(f"ip link set far{index} up")


def test_names_that_are_not_utf_8_stay_apart(device, shunt):
    for index, name in enumerate([b"a\xfe", b"a\xff", "a\u202eb".encode()]):
        add_port(device, os.fsdecode(name), index)
    shunt.start()
    assert {r"a\xfe", r"a\xff", "a\u202eb"} <= shunt.interfaces().keys()
    assert r"a\u202eb" in shunt.run("status")
    assert_fast(device, shunt, v4())


def test_a_remedy_can_be_pasted_whatever_the_name(device, shunt):
    name = "a;b$(c)'"
    add_port(device, name, 0)
    device.router.sysctl({f"ipv4/conf/{name}/forwarding": 0})
    (remedy,) = re.findall(r"try: (sysctl .*forwarding.*)", shunt.run("explain"))
    device.router.run(remedy)
    assert "forwarding is off" not in shunt.run("explain")
