"""`shunt stage` on the test router, and what becomes of the packets that meet a stage."""

import contextlib
import json
import select
import shlex
import shutil
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from harness.device import Device, drain
from harness.shunt import BINARY, FAST, ROOT, Shunt
from harness.twins import MLD_ROUTERS, QUIET_SECONDS

MODES = {
    "xdp": "--hook xdp --offload off",
    "tc": "--hook tc --offload off",
    "emulated": "--hook xdp --offload emulated",
}
EXAMPLES = ROOT / "host/stages"
DROPPED = "dropped"

needs_p4c = pytest.mark.skipif(not shutil.which("p4c-ebpf"), reason="needs p4c-ebpf on PATH")

PRELUDE = """\
#include <shunt_stage.h>
#define COUNTERS(name) struct { __uint(type, BPF_MAP_TYPE_ARRAY); __uint(max_entries, 256); \
__type(key, __u32); __type(value, __u64); } name SEC(".maps")
#define COUNT(name, index) ({ __u32 key = (index); \
__u64 *cell = bpf_map_lookup_elem(&name, &key); if (cell) __sync_fetch_and_add(cell, 1); })
"""


def in_c(body, counters=""):
    """A stage's source. `body` can COUNT(name, index) in each of the names in `counters`."""
    maps = "".join(f"COUNTERS({name});\n" for name in counters.split())
    return f"{PRELUDE}{maps}SHUNT_STAGE(packet)\n{{\n{body}\nreturn SHUNT_PASS;\n}}\n"


def for_udp(body, counters=""):
    """The same with `udp` at hand; other packets pass."""
    header = "struct udphdr *udp = SHUNT_TRANSPORT(packet, struct udphdr);"
    guard = "if (packet->protocol != IPPROTO_UDP || !udp) return SHUNT_PASS;"
    return in_c(f"{header}\n{guard}\n{body}", counters)


def dropping(port):
    """Counts all UDP in `seen`."""
    return for_udp(
        f"COUNT(seen, 0); if (udp->dest == bpf_htons({port})) return SHUNT_DROP;", "seen"
    )


def routed(packet, port=1, **changes):
    """`packet` as it leaves the router."""
    macs = bytes([2, 0, 0, 0, port, 2, 2, 0, 0, 0, port, 1])
    return port, macs + bytes(replace(packet, ttl=packet.ttl - 1, **changes))[12:]


@dataclass
class Fate:
    # (port, frame), sorted.
    left: list
    # How many packets Linux's IP got.
    to_linux: int


class Lab:
    """A router, and a folder in which the commands run."""

    def __init__(self, mode):
        self.mode = mode
        self.device = Device()
        self.router = self.device.router
        self.shunt = Shunt(self.router)
        self.folder = Path(tempfile.mkdtemp())

    def close(self):
        try:
            self.shunt.close()
        finally:
            self.device.close()
            shutil.rmtree(self.folder)

    def start(self, options=""):
        self.shunt.start(f"{MODES[self.mode]} {options}")

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def attempt(self, line, **options):
        return self.router.attempt([BINARY, *shlex.split(line)], cwd=self.folder, **options)

    def run(self, line, **options):
        return self.router.run([BINARY, *shlex.split(line)], cwd=self.folder, **options)

    def json(self, line, **options):
        return json.loads(self.run(f"{line} --json", **options))

    def add(self, name, source, options=""):
        self.write(f"{name}.c", source)
        return self.json(f"stage add {name}.c {options}")

    def stages(self):
        return {stage["name"]: stage for stage in self.json("stage list")["stages"]}

    def clear(self):
        for name in self.stages():
            self.run(f"stage remove {name}")

    def counters(self, stage):
        cells = self.json(f"stage counters {stage}")["counters"]
        return Counter({(cell["counter"], cell["index"]): cell["packets"] for cell in cells})

    def paths(self):
        """As `Shunt.paths`, with the dropped apart from the other fast ones."""
        status, total = self.shunt.json("status"), Counter()
        for port in status["interfaces"]:
            fast = {FAST: port["fast"] - port["dropped"], DROPPED: port["dropped"]}
            total += Counter(fast | port["slow_by_reason"])
        if self.mode == "emulated":
            # The NIC counts what it drops as traffic, but the host never sees it.
            total += Counter({DROPPED: status["counters"]["all"]["packets"] - total.total()})
        return total

    def left(self):
        frames, tap = [], self.device.wire_tap
        while select.select([tap], [], [], QUIET_SECONDS)[0]:
            frames += drain(tap)
        return sorted((int(wire[4:]), frame) for wire, frame in frames if frame[:6] != MLD_ROUTERS)

    def send(self, packets):
        """Needs no daemon. Bytes go to port 0."""
        drain(self.device.wire_tap)
        before = self.device.received_by_ip()
        for packet in packets:
            self.device.send(bytes(packet), getattr(packet, "port", 0))
        return Fate(self.left(), self.device.received_by_ip() - before)

    def expect(self, packets, path, left=None):
        """All take `path`: FAST, DROPPED or a reason. The others leave routed, or as `left`."""
        if left is None:
            left = [] if path == DROPPED else map(routed, packets)
        before = self.paths()
        fate = self.send(packets)
        assert self.paths() - before == {path: len(packets)}
        assert fate == Fate(sorted(left), 0 if path in (FAST, DROPPED) else len(packets))


@contextlib.contextmanager
def running_lab(mode):
    with contextlib.closing(Lab(mode)) as lab:
        lab.start()
        yield lab


def places(report):
    return {run["interface"]: run["place"] for run in report["runs"]}
