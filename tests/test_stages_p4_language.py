"""P4 through a real p4c-ebpf: what programs compute, and what is refused."""

import random
import re
import shutil
import subprocess
from dataclasses import replace

import pytest

from harness.frames import packet
from harness.shunt import BINARY, FAST, ROOT
from harness.stages import DROPPED, needs_p4c, routed, running_lab

pytestmark = needs_p4c
PROGRAMS = ROOT / "tests/p4"
ETH0 = 10

# The inputs start at odd bits, and `w` touches nine bytes.
INPUTS = {"n": 3, "w": 64, "t": 13, "a": 8, "b": 8, "s": 16, "x": 32, "m": 48, "big": 128}
# The result's width, the expression in P4, and the same in Python.
SUMS = [
    (8, "(bit<8>)i.a[3:1]", "a >> 1 & 7"),
    (8, "(bit<8>)(bit<1>)(i.a[1:1] == 1)", "a >> 1 & 1"),
    (16, "(bit<16>)(nibble_t)i.s", "s & 15"),
    (8, "(bit<8>)((bit<1>)(i.a > i.b) + i.b[0:0])", "(a > b) + b & 1"),
    (16, "(bit<16>)(i.a + i.b)", "(a + b) % 256"),
    (16, "(bit<16>)(5 - i.a)", "(5 - a) % 256"),
    (8, "(i.a - 1) >> 1", "(a - 1) % 256 >> 1"),
    (32, "(bit<32>)~i.s", "s ^ 0xFFFF"),
    (32, "(bit<32>)(-i.a)", "-a % 256"),
    (32, "(bit<32>)(i.s * i.s)", "s * s % 65536"),
    (64, "(bit<64>)(i.x - 1)", "(x - 1) % 2**32"),
    (64, "(bit<64>)(i.m + 0xffffffffff00)", "(m - 256) % 2**48"),
    (16, "(bit<16>)(i.t + 8191)", "(t - 1) % 8192"),
    (64, "64w4 << i.a[4:0]", "4 << a % 32"),
    (32, "(bit<32>)(i.s << i.a[4:0])", "(s << a % 32) % 65536"),
    (16, "i.n ++ i.t", "n << 13 | t"),
    (8, "(bit<8>)((int<8>)i.a >> 2)", "(a - 2 * (a & 128)) >> 2"),
    (8, "(bit<8>)(bit<1>)((int<8>)i.a < (int<8>)i.b)", "(a ^ 128) < (b ^ 128)"),
    (16, "csum_replace4(i.s, i.x, i.x) == i.s || i.s == 0xffff ? 16w1 : 16w0", "1"),
    (5, "i.b[7:3]", "b >> 3"),
    (64, "~i.w", "~w"),
    (3, "i.n + 1", "n + 1"),
    (64, "i.w; h.results.r22[39:32] = i.a", "w & ~(255 << 32) | a << 32"),
    (128, "i.big", "big"),
    (8, "low(i.s)", "s & 31"),
]
CALCULATOR = """
#include <xdp_model.p4>
#include "udp.p4"
typedef bit<4> nibble_t;
bit<8> low(in bit<16> whole) {{ return (bit<8>)whole[4:0]; }}
header inputs_t {{ {inputs} }}
header results_t {{ {results} }}
struct headers_t {{ UDP_HEADERS inputs_t inputs; results_t results; }}
parser prs(packet_in frame, out headers_t h) {{
    UDP_STATES
    state payload {{ frame.extract(h.inputs); frame.extract(h.results); transition accept; }}
}}
control pipe(inout headers_t h, in xdp_input came, out xdp_output goes) {{
    apply {{
        goes = {{ xdp_action.XDP_PASS, 0 }};
        inputs_t i = h.inputs;
        if (h.results.isValid()) {{ {statements} }}
    }}
}}
control deparser(in headers_t h, packet_out frame) {{ apply {{ frame.emit(h); }} }}
xdp(prs(), pipe(), deparser()) main;
"""

FILTER = """\
#include <core.p4>
#include <xdp_model.p4>
header h_t { bit<8> a; bit<128> wide; }
struct headers_t { h_t h; /* headers */ } /* top */
parser prs(packet_in frame, out headers_t h) { /* locals */
    state start { frame.extract(h.h); /* parser */ transition accept; }
}
control pipe(inout headers_t h, in xdp_input i, out xdp_output o) { /* tables */
    apply { o = { xdp_action.XDP_PASS, 0 }; /* control */ }
}
control deparser(in headers_t h, packet_out frame) { apply { frame.emit(h.h); /* deparser */ } }
xdp(prs(), pipe(), deparser()) main;
"""


def program(**parts):
    return re.sub(r"/\* (\w+) \*/", lambda found: parts.get(found[1], ""), FILTER)


def build(folder, source, name="my stage.p4"):
    (folder / name).write_bytes(source.encode() if isinstance(source, str) else source)
    command = [BINARY, "stage", "build", name, "-o", "out.o"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def packed(fields):
    bits = "".join(f"{value % 2**width:0{width}b}" for width, value in fields)
    return int(bits, 2).to_bytes(len(bits) // 8)


@pytest.fixture(scope="module")
def shared_lab():
    with running_lab("xdp") as lab:
        shutil.copytree(PROGRAMS, lab.folder, dirs_exist_ok=True)
        yield lab


@pytest.fixture
def lab(shared_lab):
    yield shared_lab
    shared_lab.clear()


@pytest.mark.parametrize("name", ["acl", "amplification", "dscp", "protocols"])
def test_generated_c_is_current(tmp_path, name):
    source, output = ROOT / f"p4/stages/{name}.p4", tmp_path / "out.c"
    subprocess.run([BINARY, "stage", "build", source, "-o", output], check=True)
    generated = output.read_text()
    assert generated == (ROOT / f"p4/generated/{name}.c").read_text(), "run make p4-generate"


def test_arithmetic_and_fields_are_as_p4_defines_them(lab):
    source = CALCULATOR.format(
        inputs=" ".join(f"bit<{width}> {name};" for name, width in INPUTS.items()),
        results=" ".join(f"bit<{row[0]}> r{at};" for at, row in enumerate(SUMS)),
        statements=" ".join(f"h.results.r{at} = {row[1]};" for at, row in enumerate(SUMS)),
    )
    lab.write("sums.p4", source)
    lab.run("stage add sums.p4")
    assert b"shunt_context_move" not in built(lab, "sums.p4")
    dice, sent, expected = random.Random(4), [], []
    for _ in range(100):
        values = {
            name: dice.choice(
                [0, 2**width - 1, dice.randrange(70) % 2**width, *[dice.getrandbits(width)] * 3]
            )
            for name, width in INPUTS.items()
        }
        inputs = packed((INPUTS[name], value) for name, value in values.items())
        results = packed((width, eval(python, {}, values)) for width, _, python in SUMS)
        # The last header ends with the frame.
        sent.append(packet(payload=inputs + dice.randbytes(len(results)), transport_checksum=0))
        expected.append(routed(sent[-1], payload=inputs + results))
    lab.expect(sent, FAST, expected)
    # Too short for the parser, so Linux gets it as it came.
    lab.expect([replace(sent[0], payload=sent[0].payload[:-1])], "stage")


def built(lab, name):
    lab.run(f"stage build {name} -o built.o")
    return (lab.folder / "built.o").read_bytes()


def test_the_manuals_first_stage(lab):
    manual = (ROOT / "docs/p4.md").read_text()
    source, commands = (re.search(f"(?s)```{kind}\n(.*?)```", manual)[1] for kind in ("p4", "sh"))
    lab.write("block.p4", source)
    for line in commands.splitlines():
        lab.run(line.removeprefix("shunt "))
    lab.expect([packet()], DROPPED)
    lab.expect([packet(src="10.0.0.3"), packet(six=True)], FAST)
    assert lab.counters("block") == {("dropped", 17): 1}


def test_a_packet_without_a_socket_goes_on(lab):
    lab.write("divert.p4", program(top="\n#include <shunt.p4>", control="shunt_send_to_socket();"))
    assert "sockets" in lab.json("stage add divert.p4 --dev eth0")["maps"]
    lab.expect([packet()], FAST)


def test_each_kind_of_table(lab):
    lab.write(
        "entries",
        """
        add odd source=02:00:00:00:00:02 low=0x300/4 tag n=10
        add odd source=02:00:00:00:00:02 low=0x3e8 tag n=11
        add wide long=small address=2001:db8::/32 tag n=12
        add wide long=small address=2001:db8::80/121 tag n=13
        add fates source_port=1 decide is_counted=true amount=0x500000000 fate=leave
        add fates source_port=2 decide is_counted=false amount=0 fate=drop
        add fates source_port=3 decide is_counted=false amount=0 fate=linux
        """,
    )
    lab.run("stage add tables.p4 --entries entries")
    address = bytes.fromhex("20010db8") + bytes(11)
    for winner, fields in [
        (1, {"dport": 1, "dst": "10.1.0.7"}),
        (2, {"dport": 1, "dst": "10.1.0.9"}),
        (3, {"dport": 1, "dst": "10.0.1.2"}),
        (10, {"dport": 2, "sport": 0xF3E9}),
        (11, {"dport": 2, "sport": 0xF3E8}),
        (31, {"dport": 2, "sport": 0x400}),
        (4, {"dport": 3, "dscp": 3}),
        (6, {"dport": 3, "dscp": 2}),
        (30, {"dport": 4}),
        (7, {"dport": 5}),
        (12, {"dport": 6, "payload": address + b"\x7f\x3f"}),
        (13, {"dport": 6, "payload": address + b"\x81\x30"}),
        (14, {"dport": 6, "payload": address + b"\x81\x90"}),
    ]:
        before = lab.counters("tables")
        lab.expect([packet(**fields)], FAST)
        assert lab.counters("tables") - before == {("won", winner): 1}, fields
    lab.expect([packet(dport=4, sport=1)] * 2, FAST)
    assert lab.counters("tables")["bytes", 0] == 10
    assert lab.counters("tables")["won", 30] == 3
    lab.expect([packet(dport=4, sport=2)], DROPPED)
    lab.expect([packet(dport=4, sport=3), packet(dport=13)], "stage")

    listed = lab.run("stage table list tables")
    assert "add routes protocol=udp destination=10.1.0.8/29 tag n=2\n" in listed
    assert "add odd source=02:00:00:00:00:02 low=768/4 tag n=10\n" in listed
    lab.write("listed", listed)
    lab.run("stage table load tables listed")
    assert lab.run("stage table list tables") == listed
    for change in ["add tables routes protocol=6 tag n=1", "default tables routes tag n=1"]:
        assert "const in the program" in lab.attempt(f"stage table {change}").stderr


def test_headers_are_added_and_removed(lab):
    lab.run("stage add tags.p4")
    plain = packet(payload=b"data", transport_checksum=0)
    frame = bytes(plain)
    lab.expect([frame[:12] + b"\x81\x00\x00\x05" + frame[12:], plain], FAST, [routed(plain)] * 2)
    chosen, word = replace(plain, dport=1), packed([(3, 5), (20, 0xABCDE), (9, ETH0)])
    lab.expect([chosen], FAST, [routed(chosen, payload=word + b"data")])


@pytest.mark.parametrize(
    ("line", "why", "source"),
    [
        (9, "syntax error", program(control="if (")),
        (9, "nothing", program(control="h.h.nothing = 1;")),
        (1, "absent.p4", '#include "absent.p4"\n'),
        (2, "architecture v1model is not supported", "// x\n#include <v1model.p4>\n"),
        (1, "architecture psa is not supported", "#include <psa.p4>\n"),
        (
            3,
            "package other is not supported",
            "#include <core.p4>\npackage other();\nother() main;",
        ),
        (None, "it has no main", ""),
        (9, "cannot choose the port", program(control="o.output_action = xdp_action.XDP_TX;")),
        (
            9,
            "no extern BPF_PERF_EVENT_OUTPUT",
            program(control="o.output_port = BPF_PERF_EVENT_OUTPUT();"),
        ),
        (9, "saturating", program(control="h.h.a = h.h.a |+| 1;")),
        (9, "wider than 64 bits", program(control="if (h.h.wide == 1) { h.h.a = 1; }")),
        (
            5,
            "value_set",
            program(
                locals="value_set<bit<8>>(2) set;",
                parser="transition select(h.h.a) { set: next; } } state next {",
            ),
        ),
        (
            4,
            "header_union",
            program(
                headers="} header_union u_t { h_t one; } struct s_t { u_t u;",
                tables="s_t s;",
                control="s.u.one = h.h; h.h.a = s.u.one.a;",
            ),
        ),
        (9, "push_front", program(headers="h_t[2] stack;", control="h.stack.push_front(1);")),
        (4, "8, 16, 32 or 64", program(headers="int<4> small;", control="h.small = -1;")),
        (9, "switch works only", program(control="switch (h.h.a) { 1: { h.h.a = 2; } }")),
        (6, "by a variable", program(parser="frame.advance((bit<32>)h.h.a);")),
        (6, "not by whole bytes", program(parser="frame.advance(4);")),
        (11, "can only emit", program(deparser="if (h.h.a == 1) { frame.emit(h.h); }")),
        (
            8,
            "table pipe.t: it is full",
            program(
                tables="action a() {} table t { key = { h.h.a : exact; } actions = { a; } "
                "const entries = { 1 : a(); 2 : a(); } implementation = hash_table(1); }",
                control="t.apply();",
            ),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_an_error_names_the_place(tmp_path, line, why, source):
    result = build(tmp_path, source)
    assert result.returncode == 1
    assert why in result.stderr
    assert line is None or f"my stage.p4:{line}:" in result.stderr
    assert "shunt-source" not in result.stderr
    assert not (tmp_path / "out.o").exists()


def test_a_program_is_read_as_people_save_it(tmp_path):
    source = program(control="h.h.a = 1; // für später\n")
    name = "it's `mine`.P4"
    assert build(tmp_path, source, name).returncode == 0
    clean = (tmp_path / "out.o").read_bytes()
    folder = tmp_path / 'a "folder" $HOME'
    folder.mkdir()
    for saved in [
        source.replace("\n", "\r\n").encode("utf-16"),
        source.strip().encode("utf-8-sig"),
    ]:
        assert build(folder, saved, name).stderr == ""
        assert (folder / "out.o").read_bytes() == clean
