"""Whether shunt sees the system's bpffs, which decides whether it joins a dispatcher."""

import subprocess

from harness.namespace import checked, libc

CLONE_NEWNS = 0x20000
PATH = "/sys/fs/bpf"


def isolate():
    """Gives this process mounts of its own. Otherwise `ip` would mount a bpffs on the machine."""
    checked(libc.unshare(CLONE_NEWNS))
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    cover()


def cover():
    subprocess.run(["mount", "-t", "bpf", "bpf", PATH], check=True)


def uncover():
    subprocess.run(["umount", PATH], check=True)
