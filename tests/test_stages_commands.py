"""`shunt stage`: its tables and objects, and bad input, which must leave the pipeline as it is."""

import contextlib
import subprocess

import pytest

from harness.frames import packet
from harness.programs import bystander
from harness.shunt import BINARY, FAST, ROOT
from harness.stages import DROPPED, Lab, dropping, in_c, needs_p4c, running_lab

NO_COMPILERS = {"env": {"PATH": "/nonexistent"}}
DENIED = packet(dport=19)
DENY = "add ipv4 protocol=17 destination_port=19 deny\n"
FILES = {
    "good.c": dropping(20),
    "typo.c": "#include <shunt_stage.h>\nSHUNT_STAGE(packet)\n{\n\treturn SHUNT_DORP;\n}\n",
    "reckless.c": "#include <shunt_stage.h>\nSHUNT_STAGE(packet)\n{\n"
    "\treturn ((__u8 *)packet->data)[99] == 1;\n}\n",
    "global.c": in_c("static int count; if (count++ == 7) return SHUNT_DROP;"),
    "nothing.c": "",
    "notes.txt": "hello",
    "cut.o": b"\x7fELF\2\1\1" + bytes(20),
    "typo.p4": "#include <ebpf_model.p4>\n\nheader h_t { bits<8> x; }\n",
    "psa.p4": "#include <core.p4>\n#include <psa.p4>\n",
    "v1.p4": "#include <core.p4>\n#include <v1model.p4>\n",
    "half.entries": "clear ipv4\n\nadd ipv4 destination_port=65536 deny\n",
    "verb.entries": "clear ipv4\ninsert ipv4 deny\n",
}
# What follows `shunt stage`, and what the error must say.
REFUSED = [
    ("add typo.c", ["typo.c:4:", "SHUNT_DORP"]),
    ("add reckless.c", ["data)[99]", "invalid access to packet", "--verbose"]),
    ("add reckless.c --name acl --replace", ["invalid access to packet"]),
    ("add global.c", ["global variable"]),
    ("add nothing.c", ["nothing.c", "SHUNT_STAGE"]),
    ("add notes.txt", ["notes.txt", ".p4"]),
    ("add cut.o", ["not a usable"]),
    ("add foreign.o", ["foreign.o", "SHUNT_STAGE"]),
    ("add missing.c", ["missing.c", "No such file"]),
    ("add acls", ["acls", "amplification"]),
    ("add acl", ["already", "--replace"]),
    ("add good.c --name 'a b'", ["a b", "--name"]),
    ("add good.c --dev eth9", ["eth9"]),
    ("add good.c --dev lo", ["cannot run on lo"]),
    ("add good.c --place nic", ["NIC", "--place auto"]),
    ("add good.c --entries half.entries", ["no tables"]),
    ("add acl --replace --entries half.entries", ["half.entries", "line 3", "65536"]),
    pytest.param("add typo.p4", ["typo.p4:3", "bits"], marks=needs_p4c),
    pytest.param("add psa.p4", ["psa.p4:2", "not supported", "ebpf_model"], marks=needs_p4c),
    pytest.param("add v1.p4", ["v1model", "not supported", "ebpf_model"], marks=needs_p4c),
    ("remove other", ["other", "acl"]),
    ("counters other", ["other", "acl"]),
    ("table list acl ipv5", ["ipv5", "ipv6"]),
    ("table add acl ipv4 sauce=10.0.0.2 deny", ["sauce", "source"]),
    ("table add acl ipv4 source=10.0.0.256 deny", ["10.0.0.256"]),
    ("table add acl ipv4 source=2001:db8::1 deny", ["2001:db8::1"]),
    ("table add acl ipv4 source=10.0.0.2 refuse", ["refuse", "deny"]),
    ("table add acl ipv4 source=10.0.0.2", ["action"]),
    ("table delete acl ipv4 source=10.0.0.2", ["entry"]),
    ("table load acl half.entries", ["half.entries", "line 3", "65536"]),
    ("table load acl verb.entries", ["verb.entries", "line 2", "insert"]),
    ("table load acl missing.entries", ["missing.entries", "No such file"]),
]


@pytest.fixture(scope="module")
def guarded():
    """A router with an ACL, and a folder of mistakes."""
    with running_lab("xdp") as lab:
        for name, content in (FILES | {"foreign.o": bystander().read_bytes()}).items():
            lab.write(name, content)
        lab.run("stage add acl --entries -", input=DENY)
        yield lab


@pytest.fixture(scope="module")
def idle_lab():
    with contextlib.closing(Lab("xdp")) as lab:
        yield lab


def assert_fails(done, *words, status=1):
    assert (done.returncode, done.stdout) == (status, ""), done.stderr
    assert not [word for word in words if word not in done.stderr], done.stderr
    assert "\\u00" not in done.stderr


@contextlib.contextmanager
def untouched(lab):
    def state():
        return lab.shunt.attached(), lab.stages(), lab.run("stage table list acl")

    before = state()
    yield
    assert state() == before
    lab.expect([DENIED], DROPPED)
    lab.expect([packet(dport=20)], FAST)


@pytest.mark.parametrize(("line", "words"), REFUSED)
def test_bad_input_names_its_cause_and_changes_nothing(guarded, line, words):
    with untouched(guarded):
        done = guarded.attempt(f"stage {line}")
    assert_fails(done, *words)
    assert len(done.stderr.splitlines()) <= 10


@pytest.mark.guest
def test_the_verifiers_whole_log_comes_on_request(guarded):
    brief, whole = (guarded.attempt(f"stage add reckless.c {flag}") for flag in ("", "--verbose"))
    assert_fails(whole, "invalid access to packet", "0: (", "processed ")
    assert_fails(brief, "invalid access to packet")
    assert "0: (" not in brief.stderr


@pytest.mark.parametrize(("file", "compiler"), [("good.c", "clang"), ("typo.p4", "p4c-ebpf")])
def test_a_missing_compiler_is_named(guarded, file, compiler):
    with untouched(guarded):
        assert_fails(guarded.attempt(f"stage add {file}", **NO_COMPILERS), file, compiler)


def test_tables_by_name():
    with running_lab("xdp") as lab:
        lab.run("stage add acl", **NO_COMPILERS)
        six = packet(True)
        lab.run("stage table add acl ipv4 source=10.0.0.0/30 protocol=17 deny")
        lab.run("stage table add acl ipv4 'destination=10.1.0.7 priority=5 permit'")
        lab.run("stage table default acl ipv6 deny")
        lab.expect([DENIED, six], DROPPED)
        lab.expect([packet(src="10.0.0.4"), packet(dst="10.1.0.7")], FAST)
        [table] = lab.json("stage table list acl ipv4")["tables"]
        assert sorted(table["entries"]) == [
            "destination=10.1.0.7 priority=5 permit",
            "source=10.0.0.0/30 protocol=udp deny",
        ]
        assert lab.run("explain iif eth0 from 10.0.0.2 to 10.1.0.9").splitlines() == [
            "is dropped on the fast path",
            "  custom stages on its way: acl",
        ]

        saved = lab.run("stage table list acl")
        lab.run("stage add acl --replace")
        assert lab.run("stage table list acl") == saved
        lab.run("stage table delete acl ipv4 source=10.0.0.0/30 protocol=17")
        lab.expect([DENIED], FAST)
        lab.run("stage table clear acl ipv4")
        assert lab.json("stage table list acl ipv4")["tables"][0]["entries"] == []

        lab.write("as saved.txt", saved.replace("\n", "\r\n").encode("utf-16"))
        assert lab.json("stage table load acl 'as saved.txt'") == {
            "version": 1,
            "stage": "acl",
            "changes": 4,
        }
        assert lab.run("stage table list acl") == saved
        lab.expect([DENIED, six], DROPPED)


def test_an_object_needs_no_compiler_and_eight_stages_fit():
    with running_lab("xdp") as lab:
        lab.write("my stages/no 19.bpf.c", dropping(19).replace("\n", "\r\n").encode("utf-8-sig"))
        lab.run("stage build 'my stages/no 19.bpf.c' -o 'no 19.bpf.o'")
        assert lab.json("stage add 'no 19.bpf.o' --dev eth0", **NO_COMPILERS)["name"] == "no_19"
        for n in range(7):
            lab.run(f"stage add 'no 19.bpf.o' --dev eth0 --name copy{n}")
        assert_fails(lab.attempt("stage add 'no 19.bpf.o' --name ninth"), "8 stages")
        lab.expect([DENIED], DROPPED)
        lab.expect([packet()], FAST)
        assert [lab.counters(name).total() for name in lab.stages()] == [2] + [1] * 7


def test_building_spares_the_source_and_an_earlier_object(idle_lab):
    source, earlier = idle_lab.write("typo.c", FILES["typo.c"]), idle_lab.write("out.o", "earlier")
    assert_fails(idle_lab.attempt("stage build typo.c -o ./typo.c"), "overwrite", status=2)
    assert_fails(idle_lab.attempt("stage build typo.c -o out.o"), "typo.c:4:")
    assert_fails(idle_lab.attempt("stage build typo.c -o out.c"), "P4", status=2)
    assert (source.read_text(), earlier.read_text()) == (FILES["typo.c"], "earlier")


def test_the_header_and_the_help_need_no_root():
    def as_nobody(*arguments):
        # By descriptor, since the folders above the binary may be closed to others.
        with open(BINARY, "rb") as binary:
            command = [f"/proc/self/fd/{binary.fileno()}", "stage", *arguments]
            return subprocess.check_output(
                command, user=65534, pass_fds=[binary.fileno()], text=True
            )

    assert as_nobody("header") == (ROOT / "host/include/shunt_stage.h").read_text()
    assert "amplification" in as_nobody("add", "--help")


@pytest.mark.parametrize("line", ["add acl", "list", "remove acl", "counters", "table list acl"])
def test_without_a_daemon(idle_lab, line):
    assert_fails(idle_lab.attempt(f"stage {line}"), "no shunt daemon", "shunt run")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ('name = "x"', ["line 1", "file"]),
        ('file = "acl"\nat = "top"', ["line 3", "middle"]),
        ('file = "acl"\ndevs = ["eth0"]', ["line 3", "devs"]),
        ('file = "acl"\n[[stage]]\nfile = "acl"', ["[[stage]] 2", "name"]),
        ('file = "typo.c"', ["[[stage]] 1", "typo.c:4:"]),
        ('file = "reckless.c"', ["reckless", "invalid access to packet"]),
        ('file = "acl"\nentries = "half.entries"', ["half.entries", "line 3"]),
    ],
)
def test_bad_settings_attach_nothing(idle_lab, settings, words):
    for name, content in (FILES | {"shunt.toml": f"[[stage]]\n{settings}\n"}).items():
        idle_lab.write(name, content)
    assert_fails(idle_lab.attempt("run --hook xdp --config shunt.toml"), *words)
    assert (idle_lab.shunt.attached(), idle_lab.shunt.state_files()) == ({}, [])
