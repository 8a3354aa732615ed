"""Past a limit a command is refused in words, and a full table leaves the rest to Linux."""

from harness.packets import v4
from harness.shunt import BINARY, FAST


def test_a_settings_file_without_end_is_refused(shunt):
    done = shunt.attempt("run --config /dev/zero")
    assert done.returncode == 1
    assert "/dev/zero: it has more than 48 MiB" in done.stderr


def test_a_request_that_is_too_large_is_refused_as_that(shunt):
    shunt.start()
    done = shunt.namespace.attempt([BINARY, "rule", "load", "-"], input="\1" * (11 << 20))
    assert done.returncode == 1
    assert "more than the daemon's 64 MiB" in done.stderr


def test_a_port_that_finds_no_slot_stays_with_linux(hooked):
    """With eth0, the first seven take all the slots that their ifindexes allow."""
    for n in range(3, 11):
        hooked.configure(lambda device, n=n: device.add_ports([n], first_ifindex=1024 * n + 10 - n))
    assert hooked.expect(v4(dst="10.9.0.9"), FAST).ports() == [9]
    assert hooked.expect(v4(dst="10.10.0.9"), "egress-device").ports() == [10]
    assert hooked.send([v4(port=10, dst="10.0.0.3")], port=10).ports() == [0]
    assert "table of 1024 ports has no room" in hooked.shunt.run("explain")
    hooked.configure("ip link delete eth9")
    assert hooked.expect(v4(dst="10.10.0.9"), FAST).ports() == [10]
