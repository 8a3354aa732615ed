"""What leaves the machine: Prometheus metrics, IPFIX and sketches, each read by another's code."""

import contextlib
import json
import subprocess
from collections import Counter
from urllib.parse import quote

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether
from scapy.utils import wrpcap

from harness.device import Device
from harness.frames import TCP, packet
from harness.monitor import load, syn
from harness.packets import v4
from harness.products import unpacked
from harness.shunt import BINARY, ROOT, Shunt, wait_until
from harness.tools import METRICS_PORT, datagram_socket, get, need, output, running, send

RULES = ROOT / "deploy/prometheus"
AWKWARD = 'a"b\\n\x1b}'


@pytest.fixture(scope="module")
def prometheus_files():
    return unpacked("prometheus") / "usr/bin"


def test_prometheus_scrapes_what_the_dashboard_shows(device, shunt, tmp_path, prometheus_files):
    device.router.run("ip link set eth2 down")
    device.router.run(["ip", "link", "set", "eth2", "name", AWKWARD, "up"])
    shunt.start("--hook xdp --metrics")
    load(shunt, tmp_path, "interval = 0.1\n[monitor.apps.accounting]\nthreshold = 1")
    send(device, [v4()] * 7 + [v4(ttl=1)] * 2)
    target = {"job_name": "shunt", "static_configs": [{"targets": [f"127.0.0.1:{METRICS_PORT}"]}]}
    settings = {"global": {"scrape_interval": "1s"}, "scrape_configs": [target]}
    (tmp_path / "p.yml").write_text(json.dumps(settings))
    command = [prometheus_files / "prometheus", f"--config.file={tmp_path}/p.yml"]
    command += [f"--storage.tsdb.path={tmp_path}/data", "--web.listen-address=127.0.0.1:9090"]

    def query(expression):
        status, body = get(device.router, f"/api/v1/query?query={quote(expression)}", 9090)
        assert status != 400, body
        return json.loads(body)["data"]["result"] if status == 200 else []

    def values(expression, label):
        return {one["metric"][label]: float(one["value"][1]) for one in query(expression)}

    with running(device.router, *command, stderr=subprocess.DEVNULL):
        for panel in json.loads((RULES / "dashboard.json").read_text())["panels"]:
            (target,) = panel["targets"]
            expression = target["expr"].replace("$instance", ".*").replace("$__rate_interval", "1m")
            wait_until(lambda expression=expression: query(expression), panel["title"])
        assert values('shunt_packets_total{interface="eth0"} > 0', "fate") == {
            "forwarded": 7,
            "linux": 2,
        }
        assert values("shunt_slow_packets_total", "reason") == {"ttl": 2}
        assert set(values("shunt_attached", "interface")) == {"eth0", "eth1", 'a"b\\n\\u001b}'}
        assert values("shunt_alerts_total", "kind") == {"heavy-hitter": 1}
    assert "10.1.0" not in shunt.run("metrics")


def test_the_alert_rules_fire_when_they_should(prometheus_files):
    assert "SUCCESS" in output(
        prometheus_files / "promtool", "test", "rules", RULES / "alerts_test.yml"
    )


def test_metrics_are_served_only_where_asked(device, shunt):
    shunt.start()
    assert get(device.router, "/metrics")[0] is None
    shunt.close()
    shunt.start("--metrics")
    assert get(device.router, "/metrics", host="10.0.0.1")[0] is None
    statuses = [get(device.router, path)[0] for path in ("/metrics?x", "/healthz", "/readyz", "/")]
    assert statuses == [200, 200, 200, 404]
    shunt.close()
    shunt.start("--metrics=0.0.0.0:99")
    assert get(device.router, "/metrics", 99, "10.0.0.1")[0] == 200


def test_bad_clients_hold_nothing_up(device, shunt):
    shunt.start("--metrics")
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(device.router.socket()) for _ in range(6)]
        for client, words in zip(clients, [b"", b"GET /", b"\0\1\r\n\r\n"] * 2, strict=True):
            client.connect(("127.0.0.1", METRICS_PORT))
            client.sendall(words)
        assert clients[2].recv(12) == b"HTTP/1.1 400"
        assert get(device.router, "/readyz") == (200, "ok\n")


def test_a_taken_port_is_named(device, shunt):
    with device.router.socket() as squatter:
        squatter.bind(("127.0.0.1", METRICS_PORT))
        squatter.listen()
        assert "cannot serve metrics on 127.0.0.1:9748" in shunt.attempt("run --metrics").stderr
    assert shunt.attached() == {}


def test_wireshark_reads_accounting_as_ipfix(device, shunt, tmp_path):
    need("tshark")
    shunt.start()
    by = "source/24/48 destination protocol dport"
    with datagram_socket(device.router, ("127.0.0.1", 4739)) as collector:
        load(shunt, tmp_path, f"[monitor.apps.accounting]\nby = '{by}'\nipfix = '127.0.0.1:4739'")
        frames = [packet(dport=1 + n, length=100) for n in range(60)] * 2
        send(device, [*frames, packet(True, protocol=TCP, dport=443, length=1000)])
        shunt.run("monitor --count 2")
        collector.setblocking(False)
        messages = []
        with contextlib.suppress(BlockingIOError):
            while True:
                messages.append(collector.recv(65536))
    assert len(messages) > 3
    wrpcap(
        str(tmp_path / "f.pcap"),
        [Ether(dst="2:0:0:0:0:1") / IP() / UDP(sport=4739, dport=4739) / m for m in messages],
    )
    decode = ["tshark", "-r", tmp_path / "f.pcap", "-d", "udp.port==4739,cflow"]
    assert output(*decode, "-Y", "_ws.expert || _ws.malformed") == ""

    def column(*fields):
        words = [word for field in fields for word in ("-e", f"cflow.{field}")]
        return output(*decode, "-T", "fields", *words).replace(",", " ").split()

    columns = [("srcaddr", "srcaddrv6"), ("srcmask", "srcmaskv6"), ("dstaddr", "dstaddrv6")]
    columns += [("protocol",), ("dstport",), ("packets",), ("octets",)]
    counted = Counter()
    for *key, packets, octets in zip(*(column(*fields) for fields in columns), strict=True):
        counted.update({(*key, "packets"): int(packets), (*key, "octets"): int(octets)})
    expected = {("2001:db8::", "48", "2001:db8:100::9", "6", "443"): (1, 1000)}
    expected |= {("10.0.0.0", "24", "10.1.0.9", "17", str(1 + n)): (2, 200) for n in range(60)}
    assert counted == {
        (*key, name): figure
        for key, figures in expected.items()
        for name, figure in zip(("packets", "octets"), figures, strict=True)
    }


@pytest.mark.parametrize("command", ["reload", "stop"])
def test_the_open_interval_is_exported_at_the_end(device, shunt, tmp_path, command):
    settings = "[monitor]\ninterval = 3600\n[monitor.apps.accounting]\nipfix = '127.0.0.1:4739'"
    (tmp_path / "shunt.toml").write_text(settings)
    shunt.start(f"--config {tmp_path}/shunt.toml")
    with datagram_socket(device.router, ("127.0.0.1", 4739)) as collector:
        send(device, [v4()] * 7)
        shunt.run(command)
        assert bytes([10, 1, 0, 9, 32]) + (7).to_bytes(8) in collector.recv(65536)
    if command == "stop":
        shunt.process.wait(60)


def sketch_of(folder, name, flows, secret):
    """Of a router of its own."""
    (folder / "key").write_bytes(secret)
    (folder / "shunt.toml").write_text("hash_key_file = 'key'")
    with contextlib.closing(Device()) as device, contextlib.closing(Shunt(device.router)) as shunt:
        shunt.start(f"--hook xdp --config {folder}/shunt.toml")
        send(device, map(syn, flows))
        (folder / name).write_text(shunt.run("sketch export"))
    return folder / name


def merge(*files):
    return subprocess.run(
        [BINARY, "sketch", "merge", "--json", *files], capture_output=True, text=True
    )


def test_sketches_count_flows_across_machines(tmp_path):
    one = sketch_of(tmp_path, "one", range(3000), b"0123456789abcdef")
    other = sketch_of(tmp_path, "other", range(2000, 5000), b"\xef\xbb\xbf0123456789abcdef\r\n")
    stranger = sketch_of(tmp_path, "stranger", range(10), b"another secret, long enough")
    other.write_bytes(other.read_text().replace("\n", "\r\n").encode("utf-16"))
    (tmp_path / "both").write_text(merge(one, other).stdout)
    both = json.loads((tmp_path / "both").read_text())
    assert both["flows"] == pytest.approx(5000, rel=0.04)
    assert json.loads(merge(tmp_path / "both", one).stdout) == both

    assert "stranger: it was made with another hash key" in merge(one, stranger).stderr
    for change, named in [({"registers": "00"}, "damaged"), ({"version": 2}, "later shunt")]:
        stranger.write_text(json.dumps(both | change))
        assert named in merge(stranger).stderr


def test_a_short_hash_key_is_refused(shunt, tmp_path):
    (tmp_path / "key").write_text("secret\n")
    (tmp_path / "shunt.toml").write_text("hash_key_file = 'key'")
    assert "at least 16" in shunt.attempt(f"run --config {tmp_path}/shunt.toml").stderr
