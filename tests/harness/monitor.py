"""Traffic for the monitor, and ways to watch it."""

import contextlib
import json
import struct
import subprocess
from dataclasses import replace

from harness.frames import ACK, SYN, TCP, number, packet
from harness.shunt import BINARY

VICTIM = "10.1.0.80"
FORGED = number("198.18.0.0")
TELEMETRY_PORT = 42742
CLASSES = ("tcp", "udp", "icmp")


def syn(n, dst=VICTIM):
    """From the nth forged address."""
    template = packet(":" in dst, dst=dst, protocol=TCP, flags=SYN, dport=443)
    return replace(template, src=(template.src if template.six else FORGED) + n)


def handshake(n, dst=VICTIM):
    return [syn(n, dst), replace(syn(n, dst), flags=ACK)]


def spread(frames, start, seconds):
    """Records, evenly from `start` on."""
    frames = list(frames)
    return [(start + seconds * n / len(frames), frame) for n, frame in enumerate(frames)]


def telemetry(told, size=None, **datagram):
    """The datagram in which a switch tells of the IPv4 packet `told`."""
    fields = told.src, told.dst, told.sport, told.dport, told.protocol, 7, 3, 0x0102, 0x03040506
    fields += size or len(bytes(told)), 900, told.id, told.flags if told.protocol == TCP else 0
    record = struct.pack("!IIHHBBHHIHHHB3x", *fields)
    return packet(**{"dport": TELEMETRY_PORT, "payload": record, **datagram})


def totals(lines):
    """The counters of several intervals, added."""
    flat = {key: sum(line[key] for line in lines) for key in ("packets", "bytes", "syns")}
    return flat | {key: sum(line[key]["packets"] for line in lines) for key in CLASSES}


def alerts(lines):
    new = [alert for line in lines for alert in line["alerts"] if alert["new"]]
    return [(alert["kind"], alert["target"]) for alert in new]


class Watcher:
    """`shunt monitor --json`. It has printed its first line once this is made."""

    LIMIT = 1200

    def __init__(self, shunt):
        command = [BINARY, "monitor", "--json", "--count", str(self.LIMIT)]
        self.process = shunt.namespace.spawn(command, stdout=subprocess.PIPE)
        self.lines = []
        self.next()

    def next(self):
        self.lines.append(json.loads(self.process.stdout.readline()))
        return self.lines[-1]

    def until(self, condition, seconds=60):
        """The first line from now on that meets `condition`."""
        while not condition(line := self.next()):
            seconds -= line["seconds"]
            assert seconds > 0, self.lines[-3:]
        return line

    def close(self):
        self.process.kill()
        self.process.communicate()


def watching(shunt):
    return contextlib.closing(Watcher(shunt))


def load(shunt, folder, settings):
    """`settings` follow [monitor]."""
    (folder / "shunt.toml").write_text(f"[monitor]\n{settings}")
    shunt.run(f"monitor load {folder}/shunt.toml")


def command(shunt, *words):
    """`shunt monitor`, with arguments that have spaces."""
    return shunt.namespace.attempt([BINARY, "monitor", *map(str, words)])


def rows(shunt, app):
    """Packets by flow, once all that was sent has been collected."""
    shunt.run("monitor --count 2")
    shown = shunt.json(f"monitor show {app} --top 100000")["rows"]
    return {row["flow"]: row["packets"] for row in shown}
