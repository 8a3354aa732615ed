"""Debian's FRR, unpacked and not installed, run where it can change one router."""

import contextlib
import platform
import subprocess

from harness.products import unpacked

UNSHARE = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]


@contextlib.contextmanager
def running(router, daemon, configuration):
    """zebra and `daemon`, logging to the test's output. They end when their shell's input does."""
    files = unpacked("frr", "libyang2", "libc-ares2", "libjson-c5")
    libraries = ":".join(
        f"/run/files/{top}/{platform.machine()}-linux-gnu{below}"
        for top, below in (("lib", ""), ("usr/lib", ""), ("usr/lib", "/frr"))
    )
    script = f"""set -e
    mount -t tmpfs tmpfs /run
    mkdir /run/frr /run/files
    mount --bind {files} /run/files
    mount -t tmpfs tmpfs /var/tmp
    cd /run/frr
    # FRR insists that its user is in this group.
    printf '%s\\n' root:x:0: frrvty:x:1:root > group
    mount --bind group /etc/group
    touch zebra.conf
    echo '{configuration}' > {daemon}.conf
    start() {{
        LD_LIBRARY_PATH={libraries} /run/files/usr/lib/frr/$1 \\
            --user root --group root --vty_port 0 --config_file $PWD/$1.conf --log stdout &
    }}
    start zebra
    until [ -S zserv.api ]; do kill -0 $!; sleep 0.05; done
    start {daemon}
    read -r _ || true
    """
    process = router.spawn([*UNSHARE, "sh", "-c", script], stdin=subprocess.PIPE)
    try:
        yield
    finally:
        process.stdin.close()
        try:
            status = process.wait(30)
        finally:
            process.kill()
    assert status == 0, "FRR did not start"
