"""Offload, against the nfp driver's own verifier and JIT."""

import contextlib
import json
import signal
import struct

import pytest
from scapy.layers.inet import UDP

from harness.card import PARAMETERS, Card
from harness.monitor import load, rows
from harness.packets import mac, udp, v4
from harness.programs import compiled
from harness.shunt import FAST, RELEASE, wait_until

pytestmark = pytest.mark.nfp

FRAME = bytes(v4())
REWRITTEN, STAGED = 32, 64

# program: what the checker says, and what the driver says if it gives a reason
REFUSED = {
    "clock": ("helper 5", "unsupported function id: 5"),
    "redirect": ("helper 23", "unsupported function id: 23"),
    "map_update": ("helper 2", "not supported by FW"),
    "per_cpu_map": ("neither a hash nor an array", ""),
    "lru_map": ("neither a hash nor an array", ""),
    "map_flags": ("has flags", "map flags are not supported"),
    "wide_value": ("values of 64 bytes", "map elements too large"),
    "wide_entry": ("keys of 36", "map elements too large"),
    "many_entries": ("2048001 map entries", "too many elements"),
    "map_store": ("stores to a map", "map writes not supported"),
    "read_and_add": ("both reads and adds", "use type conflict"),
    "fetching_add": ("non-fetching add", "atomic op not implemented"),
    "variable_value": ("value at a variable offset", "map value offset is variable"),
    "key_in_map": ("not aligned on the stack", "unsupported ptr type"),
    "modulo": ("remainder", "instruction 0x94 not supported"),
    "variable_divisor": ("divides by a variable", "divisor is not constant"),
    "wide_multiply": ("may not fit in 32 bits", "not within u32 value range"),
    "variable_stack": ("stack at a variable offset", "variable ptr stack access"),
    "stack_atomic": ("atomic add outside a map", "not to a map value pointer"),
    "too_long": ("instructions, by estimate", "instruction limit reached"),
    "deep_stack": ("bytes of stack", "stack too large"),
    "v4_byte_swap": ("opcode 0xd7", "instruction 0xd7 not supported"),
    "v4_signed_load": ("opcode 0x91", "instruction 0x91 not supported"),
    "v4_store_immediate": ("opcode 0x7a", "Translation failed"),
    "ingress_ifindex": ("reads a context field", ""),
    "read_queue": ("reads a context field", ""),
    "global_variable": ("global variable", ""),
}


@pytest.fixture
def card():
    with contextlib.closing(Card()) as card:
        yield card


def prefixed(tag, frame=FRAME, policies=0, searched=0):
    """A frame as the card hands it over: IPv4 and UDP at their usual offsets."""
    return tag + struct.pack("=6BH3I", 2, 5, 17, 1, 14, 34, 7, 7, policies, searched) + frame


def places(shunt):
    """From the daemon's log, the stages in the order in which they run."""
    return shunt.log().split("nfp0: XDP, offload ")[-1].splitlines()[0]


def test_the_checker_agrees_with_the_driver(card):
    card.plug()
    programs = compiled("limits.bpf.c", "limits", "-g", "-mcpu=v3")
    lines = card.namespace.run([RELEASE / "shunt-nfp-check", str(card.ifindex()), programs])
    print(lines)
    answers = {name: rest for name, *rest in (line.split("\t") for line in lines.splitlines())}
    assert set(REFUSED) < set(answers)
    for name, (checker, driver) in answers.items():
        if name.startswith("fine_"):
            assert (checker, driver) == ("accepts", "accepts"), name
        elif name.startswith("mistranslated_"):
            assert ("mistranslates" in checker, driver) == (True, "accepts"), name
        else:
            assert REFUSED[name][0] in checker, name
            assert driver != "accepts", name
            assert REFUSED[name][1] in driver, name


def test_life_cycle(card):
    shunt = card.shunt
    card.plug()
    shunt.start("")
    assert card.steps() == ["host+", "card+"]
    assert shunt.interfaces()["nfp0"]["offload"] == "hw"
    assert card.receive(prefixed(card.tag())) == [FRAME]
    assert card.receive(FRAME) == [FRAME]
    assert shunt.paths() == {"local-or-no-route": 1, "no-prefix": 1}
    assert shunt.json("status")["flows"] == 1

    card.namespace.run("ethtool -L nfp0 combined 8")
    shunt.run("sync")
    assert card.steps() == ["card="]

    assert shunt.json("stop")["detached"] == ["nfp0"]
    assert card.steps() == ["card-", "host-"]


def test_a_prefix_is_stripped_across_kills_and_restarts(card):
    shunt = card.shunt
    card.plug()
    shunt.start("--offload hw")
    tags = [card.tag()]
    for _ in range(2):
        card.steps()
        shunt.end(signal.SIGKILL)
        assert card.receive(prefixed(tags[-1])) == [FRAME]
        shunt.start("--offload hw")
        assert card.steps() == ["host=", "card="]
        tags.append(card.tag())
    assert len(set(tags)) == 3
    for tag in tags:
        assert card.receive(prefixed(tag)) == [FRAME]
    forged = prefixed(bytes(byte ^ 1 for byte in tags[-1]))
    assert card.receive(forged) == [forged]

    shunt.end(signal.SIGKILL)
    shunt.start("--offload off")
    assert card.steps() == ["host=", "card-", "host="]
    assert card.receive(prefixed(tags[-1])) == [prefixed(tags[-1])], "no prefix is believed now"


@pytest.mark.heavy
def test_only_one_restart_in_eight_empties_the_card(card):
    card.plug()
    card.shunt.start("--offload hw")
    emptied = []
    for _ in range(9):
        card.steps()
        card.shunt.end(signal.SIGKILL)
        card.shunt.start("--offload hw")
        emptied.append("card-" in card.steps())
    assert emptied == [False] * 7 + [True, False]


def test_the_prefix_of_another_version_is_stripped_too(card):
    card.plug()
    card.shunt.start("--offload hw")
    card.shunt.end(signal.SIGKILL)
    # As a release with a 32-byte prefix would have left it.
    table = card.newest_map("shunt_prefixes", offloaded=False)
    card.bpftool(f"map update id {table} key 0 0 0 0 value 9 9 9 9 32 0 0 0")
    card.shunt.start("--offload hw")
    assert card.receive(bytes([9, 9, 9, 9, 3]).ljust(32, b"\0") + FRAME) == [FRAME]


def test_stop_after_a_kill_empties_the_card_first(card):
    card.plug()
    card.shunt.start("")
    card.shunt.end(signal.SIGKILL)
    card.shunt.run("stop")
    assert card.steps() == ["host+", "card+", "card-", "host-"]


def test_counters_come_from_the_card_and_outlive_its_driver(card):
    def counted():
        return card.shunt.json("status")["counters"]["udp"]

    card.plug()
    card.shunt.start("")
    card.count_udp(5, 500)
    assert counted() == counted() == {"packets": 5, "bytes": 500}
    card.count_udp(1 << 32, 1 << 40)
    assert counted() == {"packets": 1 << 32, "bytes": 1 << 40}

    card.unplug()
    card.shunt.run("sync")
    assert "nfp0" not in card.shunt.interfaces()
    card.plug()
    card.shunt.run("sync")
    assert card.steps() == ["host+", "card+"]
    card.count_udp(1, 60)
    assert counted() == {"packets": (1 << 32) + 1, "bytes": (1 << 40) + 60}


def test_a_blocklist_is_kept_on_the_card(card):
    def is_listed(host):
        key = bytes.fromhex(mac(0).replace(":", "")) + struct.pack("=H4B12x", 1, *[host] * 4)
        table = card.newest_map("blocklist", offloaded=True)
        lookup = f"bpftool map lookup id {table} key {' '.join(map(str, key))}"
        return card.namespace.attempt(lookup).returncode == 0

    def entries():
        return list(filter(is_listed, (1, 2, 3)))

    card.plug()
    card.namespace.run(
        "nft 'table ip t { set s { type ipv4_addr; elements = { 1.1.1.1, 2.2.2.2 }; };"
        " chain c { type filter hook prerouting priority 0; ip saddr @s counter drop; }; }'"
    )
    card.shunt.start("--offload hw --offload-drops")
    assert "blocklist" in places(card.shunt)
    assert entries() == [1, 2]

    counters = card.newest_map("block_counters", offloaded=True)
    value = " ".join(map(str, struct.pack("<QQ", 5, 500)))
    card.bpftool(f"map update id {counters} key 0 0 0 0 value {value}")
    [rule] = card.shunt.json("counters")["rules"]
    assert rule["fast"] == {"packets": 5, "bytes": 500}
    assert card.shunt.interfaces()["nfp0"]["dropped"] == 5

    card.namespace.run("nft delete element ip t s { 1.1.1.1 }")
    card.shunt.run("sync")
    assert entries() == [2]
    card.shunt.end(signal.SIGTERM)
    assert entries() == []


def test_middlebox_rules_are_kept_on_the_card(card):
    def on_card(command, port, value=b""):
        key = struct.pack("!10xHB2xB", port, 17, 3)
        table = card.newest_map("nic_rules", offloaded=True)
        words = ["key", *key, *(["value", *value] if value else [])]
        return card.namespace.attempt(
            ["bpftool", "--json", "map", command, "id", str(table), *map(str, words)]
        )

    def action(port):
        found = on_card("lookup", port)
        if found.returncode:
            return None
        return bytes(int(byte, 16) for byte in json.loads(found.stdout)["value"])

    def listed():
        return [(rule["place"], rule["hits"]) for rule in shunt.json("rule list")["rules"]]

    shunt = card.shunt
    card.plug()
    shunt.start("--offload hw")
    shunt.run("rule enable nfp0")
    for rule in ("udp-dport 23 drop", "udp-dport 2000 mod udp-dport 53", "tcp-syn drop"):
        shunt.run(f"rule add {rule}")
    assert places(shunt).startswith("hw: parse, hash, count, exact-rules, prefix,")
    drop = struct.pack("<44xI", 1)
    rewrite = struct.pack("!18xH14xH4x2H4x", 0xFFFF, 53, 0xFFFF, 0xFFFF - 53)
    assert (action(23), action(2000)) == (drop, rewrite)
    assert on_card("update", 23, struct.pack("<Q", 5) + drop[8:]).returncode == 0

    # The host rewrites a frame unless the card says that it has.
    left_alone = prefixed(card.tag())
    rewritten = left_alone[:5] + bytes([left_alone[5] | REWRITTEN]) + left_alone[6:]
    assert card.receive(left_alone) == [bytes(v4(udp(dport=53)))]
    assert card.receive(rewritten) == [FRAME]
    assert listed() == [("nic", 5), ("nic", 1), ("host", 0)]

    shunt.end(signal.SIGKILL)
    shunt.start("--offload hw")
    assert (action(23), action(2000)) == (drop, rewrite)
    assert card.receive(rewritten) == [FRAME]
    shunt.run("rule del 2")
    assert (action(23), action(2000)) == (drop, None)
    shunt.run("rule add ip-ttl 9 accept")
    assert listed() == [("host", 5), ("host", 0), ("host", 0)]
    assert "exact-rules" not in places(shunt)


def test_a_stage_is_kept_on_the_card_and_runs_once(card):
    def on_card(command, **traits):
        """The kernel cuts names short, so a map is known by its traits."""
        copies = (m for m in card.bpftool("map show") if "dev" in m and traits.items() <= m.items())
        table = max(copy["id"] for copy in copies)
        return card.namespace.attempt(f"bpftool map {command.format(table)}").returncode == 0

    def trusts(host):
        return on_card(f"lookup id {{}} key {host} 0 0 10", bytes_key=4, max_entries=1024)

    def staged(frame):
        plain = prefixed(card.tag(), frame, policies=1)
        return plain[:5] + bytes([plain[5] | STAGED]) + plain[6:]

    shunt, reflected = card.shunt, bytes(v4(udp(sport=19)))
    card.plug()
    shunt.start("--offload hw")
    shunt.run("stage add amplification --dev nfp0 --place nic")
    shunt.run("stage table add amplification trusted_ipv4 source=10.0.0.7 trust")
    assert (trusts(7), trusts(8)) == (True, False)

    # The host runs it unless the card says that it has.
    assert card.receive(prefixed(card.tag(), reflected)) == []
    assert card.receive(staged(reflected)) == [reflected]
    assert on_card("update id {} key 4 0 0 0 value 5 0 0 0 0 0 0 0", max_entries=7)
    assert [cell["packets"] for cell in shunt.json("stage counters")["counters"]] == [6]

    former = [prefixed(card.tag(), reflected), staged(reflected)]
    shunt.end(signal.SIGKILL)
    shunt.start("--offload hw")
    assert [card.receive(frame) for frame in former] == [[], [reflected]]
    assert trusts(7)
    shunt.run("stage table clear amplification trusted_ipv4")
    assert not trusts(7)

    # The two do not fit together.
    [run] = shunt.json("stage add acl --dev nfp0")["runs"]
    assert (run["place"], "instructions" in run["reason"]) == ("host", True)


def test_forwarding_with_the_prefix_leaves_by_xdp_tx(card):
    card.plug()
    card.namespace.sysctl({f"ipv4/conf/{link}/send_redirects": 0 for link in ("all", "nfp0")})
    card.namespace.ip(
        ["address add 10.1.0.1/24 dev nfp0", f"neighbour add 10.1.0.9 lladdr {mac(0, 9)} dev nfp0"]
    )
    card.shunt.start("")
    [sent] = card.receive(prefixed(card.tag()))
    for padding in (10, 30):
        assert card.receive(prefixed(card.tag(), FRAME + b"\xaa" * padding)) == [sent]
    assert (sent[:6].hex(":"), sent[14:]) == (mac(0, 9), bytes(v4(ttl=63).payload).ljust(46, b"\0"))
    assert card.shunt.paths()[FAST] == 3


@pytest.mark.parametrize(
    ("firmware", "reason", "result"),
    [
        ("maps=0", "count runs on the host", "hw: parse, hash, prefix, count,"),
        ("instructions=700", "instruction limit reached", "off: parse, hash, count,"),
        ("reject_images=1", "FW command error", "off: parse, hash, count,"),
    ],
)
def test_auto_degrades_and_hw_fails(card, firmware, reason, result):
    shunt = card.shunt
    card.plug(firmware)
    failure = shunt.attempt("run --offload hw")
    assert (failure.returncode, "the card refused" in failure.stderr) == (1, True)
    assert card.steps() in ([], ["host+", "host-"])

    shunt.start("")
    assert any("WARN" in line and reason in line for line in shunt.log().splitlines()), shunt.log()
    assert places(shunt).startswith(result)
    frame = FRAME if result.startswith("off") else prefixed(card.tag())
    assert card.receive(frame) == [FRAME]
    assert shunt.json("status")["counters"]["udp"]["packets"] == 1


def test_a_card_that_refuses_a_replacement_is_emptied_safely(card):
    card.plug()
    card.shunt.start("")
    card.steps()
    (PARAMETERS / "reject_images").write_text("1")
    card.namespace.run("ethtool -L nfp0 combined 2")
    wait_until(lambda: card.shunt.interfaces()["nfp0"]["offload"] == "off", "the host takes over")
    card.shunt.run("sync")
    steps = card.steps()
    assert (steps[0], set(steps[1:])) == ("card-", {"host="})

    (PARAMETERS / "reject_images").write_text("0")
    card.namespace.run("ip link set nfp0 mtu 2000")
    card.shunt.run("sync")
    assert card.steps() == ["host=", "card+"], "a new MTU gives the card another try"


def test_a_card_whose_prefix_nobody_strips_is_emptied(card):
    card.plug()
    card.shunt.start("")
    card.shunt.end(signal.SIGKILL)
    card.namespace.run("ip link set nfp0 xdpdrv off")
    card.steps()
    card.shunt.start("")
    assert card.steps() == ["card-", "host+", "card+"]


def test_the_card_gets_the_exact_tables_and_the_host_believes_its_choice(card, tmp_path):
    card.plug()
    card.shunt.start("--offload hw")
    policy = "[[monitor.policy]]\nname = 'web'\napps = ['accounting']\nselect = ['dport 80']"
    load(card.shunt, tmp_path, f"telemetry = true\n{policy}")
    assert places(card.shunt).startswith("hw: parse, telemetry, hash, count, select, prefix,")
    key = " ".join(map(str, bytes(34) + bytes([0, 80, 0, 0, 16, 0])))
    entry = card.bpftool(f"map lookup id {card.newest_map('selections', offloaded=True)} key {key}")
    value = bytes(int(byte, 16) for byte in entry["value"])

    [bit], table = struct.unpack("=I", value), 1 << 16
    web = bytes(v4(UDP(dport=80), dst="10.1.0.80"))
    tag = card.tag()
    for frame, policies, searched in [(FRAME, bit, table), (web, 0, table), (web, 0, 0)]:
        assert card.receive(prefixed(tag, frame, policies, searched)) == [frame]
    assert rows(card.shunt, "accounting") == {"to 10.1.0.9": 1, "to 10.1.0.80": 1}
