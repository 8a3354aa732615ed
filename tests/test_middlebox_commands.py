"""What `shunt rule` reads, what it prints, and what it refuses."""

import codecs
import re
from pathlib import Path

import pytest

from harness.middlebox import ENABLE, IPV4, IPV6, Middlebox, running_middlebox

LIBRARY = sorted(Path(__file__).with_name("middlebox").glob("*.rules"))
KEPT = "add udp-dport 9 drop"
MOST_RULES, MOST_MASKS = 250_000, 512


@pytest.fixture(scope="module")
def shared_box():
    with running_middlebox("--hook xdp") as box:
        yield box


@pytest.fixture
def box(shared_box):
    shared_box.load(*ENABLE, KEPT)
    return shared_box


def refusal(box, *words, status, **options):
    """What a command says that must fail and change nothing."""
    before = box.run("save")
    done = box.attempt(*words, **options)
    assert (done.returncode, done.stdout) == (status, ""), done.stderr
    assert done.stderr.count("error: ") == 1, done.stderr
    assert box.run("save") == before
    return done.stderr


def marked(error):
    """The text above the carets."""
    line, carets = re.search(r"^(.*)\n( *\^+)$", error, re.MULTILINE).groups()
    return line[carets.index("^") : len(carets)]


def recased(text, change):
    return re.sub(r"\S+", lambda word: word[0] if "eth" in word[0] else change(word[0]), text)


def prefixed(text, prefix):
    return re.sub(r"^(?=\w)", prefix, text, flags=re.MULTILINE)


VARIANTS = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "no last line end": lambda text: text.rstrip().encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16 LE": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "UTF-16 BE": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "Latin-1 comments": lambda text: text.replace("\n", " # Liège, café\n").encode("latin-1"),
    "tabs": lambda text: text.replace(" ", "\t").replace("\n", " \t\n\t").encode(),
    "upper case": lambda text: recased(text, str.upper).encode(),
    "title case": lambda text: recased(text, str.title).encode(),
    "mmb": lambda text: prefixed(text, "mmb ").encode(),
    "vpp# mmb": lambda text: prefixed(text, "vpp# mmb ").encode(),
    "VPP# MMB": lambda text: prefixed(text, "VPP#\tMMB  ").encode(),
}


@pytest.mark.parametrize("file", LIBRARY, ids=lambda file: file.stem)
def test_a_file_means_the_same_however_it_is_written(box, file, tmp_path):
    text, copy = file.read_text(), tmp_path / "copy.rules"
    assert box.json("load", file)["rules"] == text.count("\nadd")
    saved = box.run("save")
    assert box.json("save")["lines"] == saved.splitlines()
    box.load("disable eth0")
    variants = {"saved": saved.encode()} | {name: write(text) for name, write in VARIANTS.items()}
    for name, content in variants.items():
        copy.write_bytes(content)
        box.run("load", copy)
        assert box.run("save") == saved, name


def test_a_rule_comes_as_words_or_as_one_string(box):
    rule = "! tcp-opt-mss tcp-dport >= 1024 drop 0.5"
    box.run("flush")
    box.run("add", rule)
    box.run("add", *rule.split())
    box.run("add-stateless", rule)
    box.run(f"add {rule}")
    assert box.run("save").splitlines()[len(ENABLE) :] == [f"add {rule}"] * 4


# rule: (the word at fault, what else the error says)
WRONG = {
    "add tcp-dprt 80 drop": ("tcp-dprt", "try: tcp-dport"),
    "add ip-sadr 10.0.0.1 drop": ("ip-sadr", "try: ip-saddr"),
    "add all mod ip6-hoplimit 1": ("ip6-hoplimit", "try: ip6-hop-limit"),
    "add tcp-syn strip tcp-opt-timestmp": ("tcp-opt-timestmp", "try: tcp-opt-timestamp"),
    "add tcp-syn dorp": ("dorp", "drop"),
    "add tcp-dport 65536 drop": ("65536", "65535"),
    "add ip-saddr 10.0.0.256 drop": ("10.0.0.256", "address"),
    "add ip-saddr 10.0.0.0/33 drop": ("10.0.0.0/33", "32"),
    "add ip-saddr 2001:db8::1 drop": ("2001:db8::1", "IPv4"),
    "add tcp-dport 80 udp-sport 53 drop": ("udp-sport", "TCP"),
    "add ip-ttl 1 mod ip6-hop-limit 2": ("ip6-hop-limit", "IPv4"),
    "add tcp-payload > x00 drop": (">", "=="),
    "add tcp-syn drop 100.5": ("100.5", "100"),
    "add tcp-syn drop 0.001": ("0.001", "0.01"),
    "add tcp-syn mod tcp-win 1 drop": ("drop", "alone"),
    "add tcp-syn map tcp-sport 1": ("map", "add-stateful"),
    "add-stateful tcp-syn map ip-ttl 1": ("ip-ttl", "map"),
    "add-stateful tcp-syn shuffle ip-saddr": ("ip-saddr", "shuffle"),
    "add-stateful tcp-syn map tcp-sport 9-1": ("9-1", "range"),
    "add tcp-syn lb 10.0.0.1": ("lb", "lb"),
    "add ip6-eh-routing drop": ("ip6-eh-routing", "ip6-eh-"),
}


@pytest.mark.parametrize("rule", WRONG)
def test_a_wrong_rule_is_refused_with_its_word_marked(box, rule):
    word, phrase = WRONG[rule]
    error = refusal(box, *rule.split(), status=2)
    assert marked(error) == word, error
    assert phrase.lower() in error.replace(rule, "").lower(), error


@pytest.mark.parametrize("variant", ["CRLF", "CR", "UTF-16 LE", "tabs", "vpp# mmb"])
def test_a_wrong_line_is_named_and_nothing_of_its_file_applies(box, variant, tmp_path):
    file = tmp_path / "wrong.rules"
    text = "# Telnet\ndisable eth0\n\nadd tcp-dport 23 drop\nadd tcp-dprt 22 drop\nadd all drop\n"
    file.write_bytes(VARIANTS[variant](text))
    error = refusal(box, "load", file, status=1)
    assert marked(error) == "tcp-dprt", error
    assert all(phrase in error for phrase in (str(file), "line 5", "try: tcp-dport")), error
    box.expect_dropped(IPV4.ends.but(dport=9).udp())


@pytest.mark.parametrize(
    ("command", "status", "phrase"),
    [
        ("add tcp-syn", 2, "target"),
        ("add drop", 2, "match"),
        ("ad tcp-syn drop", 2, "add"),
        ("del 0", 2, "1"),
        ("del one", 2, "one"),
        ("del 2", 1, "no rule 2"),
        ("load /nowhere/edge.rules", 1, "/nowhere/edge.rules"),
        ("enable eth7", 1, 'no interface "eth7"'),
        ("enable ETH0", 1, "eth0"),
        ("enable lo", 1, "lo"),
        ("add in eth7 drop", 1, 'no interface "eth7"'),
        ("add " + "ip-ttl != 1 " * 17 + "drop", 2, "16"),
        ("add all" + " mod ip-ttl 1" * 17, 2, "16"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_other_refusals(box, command, status, phrase):
    assert phrase in refusal(box, *command.split(), status=status)


def test_a_bridge_is_enabled_by_its_ports(box):
    box.device.router.ip(["link add br0 up type bridge"])
    assert "port" in refusal(box, "enable", "br0", status=1)


def test_the_limit_on_masks(box):
    pairs = [(source, destination) for source in range(8, 33) for destination in range(8, 33)]
    *rules, extra = [
        f"add ip-saddr 11.0.0.0/{source} ip-daddr 12.0.0.0/{destination} drop"
        for source, destination in pairs[: MOST_MASKS + 1]
    ]
    error = refusal(box, "load", "-", input="\n".join([*rules, extra]), status=1)
    assert f"{MOST_MASKS} masks" in error
    box.load(*rules)
    assert f"{MOST_MASKS} masks" in refusal(box, extra, status=1)
    box.run(rules[-1].replace("11.0.0.0", "10.0.0.0").replace("12.0.0.0", "10.1.0.0"))
    assert len(box.json("show", "tables")["tables"]) == MOST_MASKS
    box.expect_dropped(IPV4.ends.udp())


@pytest.mark.heavy
def test_the_limit_on_rules(box):
    rules = [
        f"add udp-sport {n % 1000} udp-dport {n // 1000} drop\n" for n in range(MOST_RULES + 1)
    ]
    assert f"{MOST_RULES} rules" in refusal(box, "load", "-", input="".join(rules), status=1)
    box.run("load", "-", input="".join(rules[:-1]))
    done = box.attempt(rules[-1].strip())
    assert (done.returncode, f"{MOST_RULES} rules" in done.stderr) == (1, True), done.stderr
    box.expect_dropped(IPV4.ends.but(sport=999, dport=249).udp())
    box.expect(IPV4.ends.but(sport=0, dport=250).udp())


def test_rules_that_test_the_same_bits_share_a_table(box):
    box.load(
        "add ip-saddr 10.1.0.0/16 tcp-dport 80 drop",
        "add ip-saddr 10.1.0.0/24 tcp-dport 80 drop",
        "add tcp-dport 443 ip-saddr 10.2.0.0/16 mod ip-ttl 9",
        "add ip6-saddr 2001:db8::/32 drop",
        "add-stateful ip-saddr 10.3.0.0/16 tcp-dport 22 accept",
    )
    tables = box.json("show", "tables", "verbose")["tables"]
    assert sorted((table["numbers"], table["rules"], table["version"]) for table in tables) == [
        ([1, 3, 5], 3, "ipv4"),
        ([2], 1, "ipv4"),
        ([4], 1, "ipv6"),
    ]
    text = box.run("show", "tables")
    assert all(field in text for field in ("ip-saddr/16", "ip-saddr/24", "tcp-dport")), text


def test_list_and_connections_for_people(box):
    nat = "add-stateful {ip}-saddr {client} map {ip}-saddr {public} map udp-sport 7"
    box.start_over(KEPT, IPV4.fill(nat), IPV6.fill(nat))
    box.expect_dropped(*[IPV4.ends.but(src=IPV4.neighbour, dport=9).udp()] * 3)
    for family in (IPV4, IPV6):
        box.open(family.ends)
    box.expect_dropped(IPV4.ends.but(sport=1001).udp())

    text = box.run("list")
    assert "eth0, eth1, eth2" in text
    assert re.search(rf"^ *1 +3 +host +{KEPT}$", text, re.MULTILINE), text
    text = box.run("show", "connections")
    for line in (
        r"udp .*10\.0\.0\.2:1000 .*10\.1\.0\.9:2000 .*10\.99\.0\.1:7",
        r"udp .*\[2001:db8::2\]:1000 .*\[2001:db8:100::9\]:2000 .*\[2001:db8:9900::1\]:7",
    ):
        assert re.search(line, text), text


def test_only_verbose_shows_every_connection(box):
    box.load("add-stateful udp-dport 2000 accept")
    for sport in range(1, 121):
        box.send(IPV4.ends.but(sport=sport).udp())
    box.left(at_least=120)
    table = box.json("show", "connections")
    assert (table["count"], len(table["connections"]), len(box.connections())) == (120, 100, 120)
    assert table["capacity"] == 1 << 20


def test_a_source_that_linux_would_refuse_gets_a_warning(box):
    def warnings(address):
        box.run("flush")
        return " ".join(box.json("add-stateful", f"in eth0 map ip-saddr {address}")["warnings"])

    assert warnings(IPV4.public) == ""
    assert "accept_local" in warnings("10.0.1.1")
    box.device.router.sysctl({"ipv4/conf/eth0/rp_filter": 1})
    strict = warnings(IPV4.public)
    box.device.router.sysctl({"ipv4/conf/eth0/rp_filter": 0})
    assert "rp_filter" in strict


def test_chained_gro_gets_a_warning_on_tc():
    with running_middlebox("--hook tc") as box:
        assert box.json("add", "all mod ip-dscp 1")["warnings"] == []
        box.device.router.run("ethtool -K eth1 rx-gro-list on")
        box.shunt.run("sync")
        [warning] = box.json("add", "all mod ip-dscp 2")["warnings"]
        assert "ethtool -K eth1 rx-gro-list off" in warning


def test_commands_need_the_daemon(device, shunt):
    for command in ("list", "save", "flush", "enable eth0", KEPT):
        done = Middlebox(device, shunt).attempt(*command.split())
        assert (done.returncode, "no shunt daemon" in done.stderr) == (1, True), done.stderr
    assert (shunt.attached(), shunt.state_files()) == ({}, [])
