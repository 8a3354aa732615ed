"""BPF programs that are not shunt's."""

import ctypes
import functools
import os
import platform
import socket
import struct
import subprocess
import tempfile
from pathlib import Path

from harness.namespace import checked, libc

SYS_BPF = {"x86_64": 321, "aarch64": 280}[platform.machine()]
BPF_PROG_LOAD, BPF_PROG_ATTACH = 5, 8
BPF_PROG_TYPE_SCHED_CLS = 3
TCX = {"ingress": 46, "egress": 47}
# r0 = TCX_DROP; exit
DROP_ALL = struct.pack("=BBhi", 0xB7, 0, 0, 2) + struct.pack("=BBhi", 0x95, 0, 0, 0)

scratch = tempfile.TemporaryDirectory()


def compiled(source, name, *flags):
    """The path of an object made from the file `source` in tests/bpf."""
    target = Path(scratch.name, f"{name}.o")
    headers = f"-idirafter/usr/include/{platform.machine()}-linux-gnu"
    options = ["--target=bpf", "-O2", "-Wall", "-Werror", headers, *flags]
    source = Path(__file__).parents[1] / "bpf" / source
    subprocess.run(["clang-19", *options, "-c", source, "-o", target], check=True)
    return target


@functools.cache
def bystander():
    """An object whose section `xdp` passes everything, and whose `tc` drops it."""
    return compiled("bystander.bpf.c", "bystander")


def bpf(command, layout, *fields):
    attributes = struct.pack(layout, *fields)
    return checked(libc.syscall(SYS_BPF, command, attributes, len(attributes)))


def drop_through_tcx(namespace, interface, direction):
    """Attaches a program that drops everything. Debian 12's tools do not know tcx."""
    code, licence = ctypes.create_string_buffer(DROP_ALL), ctypes.create_string_buffer(b"GPL")
    addresses = ctypes.addressof(code), ctypes.addressof(licence)
    program = bpf(BPF_PROG_LOAD, "=IIQQ", BPF_PROG_TYPE_SCHED_CLS, 2, *addresses)
    try:
        with namespace.entered():
            bpf(BPF_PROG_ATTACH, "=III", socket.if_nametoindex(interface), program, TCX[direction])
    finally:
        os.close(program)
