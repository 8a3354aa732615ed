"""Which stages go to the NIC, why the others do not, and that it makes no difference."""

import contextlib
import itertools
import re

import pytest

from harness.frames import DESTINATION_OPTIONS, MORE_FRAGMENTS, TCP, UDP, packet
from harness.shunt import FAST
from harness.stages import (
    DROPPED,
    EXAMPLES,
    MODES,
    Lab,
    dropping,
    in_c,
    places,
    routed,
    running_lab,
)

# A stage's body, and what the reason must name.
KEPT_ON_THE_HOST = {
    "clock": (
        "COUNT(n, bpf_ktime_get_ns() & 1);",
        r"helper 5.*stage\.c:\d+|stage\.c:\d+.*helper 5",
    ),
    "remainder": ("COUNT(n, packet->hash % (packet->protocol + 1));", "remainder"),
    "store": ("__u32 k = 0; __u64 *c = bpf_map_lookup_elem(&n, &k); if (c) *c = 1;", "stores to"),
    "context": ("COUNT(n, shunt_ingress(packet));", "context"),
    "size": (
        "".join(f"COUNT(n, packet->hash >> {n % 24} & {n});" for n in range(1, 150)),
        "instructions",
    ),
}


@pytest.fixture(scope="module")
def idle_lab():
    with contextlib.closing(Lab("xdp")) as lab:
        yield lab


def planned(lab, options):
    """The custom stages of eth0, by name."""
    [port] = (port for port in lab.json(f"plan {options}")["interfaces"] if port["name"] == "eth0")
    return {stage["name"]: stage for stage in port["stages"] if stage["stage"] == "custom"}


def planned_for_a_card(lab, *files):
    lab.write("shunt.toml", "".join(f'[[stage]]\nfile = "{file}"\n' for file in files))
    return planned(lab, "--nic agilio-cx --config shunt.toml")


@pytest.mark.parametrize("name", KEPT_ON_THE_HOST)
def test_the_plan_names_the_instruction(idle_lab, name):
    body, cause = KEPT_ON_THE_HOST[name]
    idle_lab.write("stage.c", in_c(body, "n"))
    stage = planned_for_a_card(idle_lab, "stage.c")["stage"]
    assert stage["place"] == "host"
    assert re.search(cause, stage["reason"]), stage["reason"]


def test_the_plan_names_the_map_and_lets_no_stage_overtake_another(idle_lab):
    idle_lab.write("small.c", dropping(19))
    stages = planned_for_a_card(idle_lab, "small.c", EXAMPLES / "rate_limit.c", "amplification")
    assert [stage["place"] for stage in stages.values()] == ["nic", "host", "host"]
    assert stages["small"]["instructions"] > 0
    assert "map full_at" in stages["rate_limit"]["reason"]
    assert "must follow rate_limit" in stages["amplification"]["reason"]
    text = idle_lab.run("plan eth0 --nic agilio-cx --config shunt.toml")
    assert re.search(r"\n  small +NIC .*\n(.*\n)*  rate_limit +host .*full_at", text), text
    assert idle_lab.shunt.state_files() == []


def test_the_place_can_be_demanded():
    with running_lab("emulated") as lab:
        assert places(lab.add("a", dropping(1), "--dev eth0 --place nic")) == {"eth0": "nic"}
        assert places(lab.add("b", dropping(2), "--dev eth0 --place host")) == {"eth0": "host"}
        lab.write("c.c", dropping(3))
        for options, cause in [
            ("--dev eth0", "must follow b"),
            ("--at end", "before transmission"),
        ]:
            done = lab.attempt(f"stage add c.c --place nic {options}")
            assert (done.returncode, cause in done.stderr) == (1, True), done.stderr
        assert {name: s["place"] for name, s in planned(lab, MODES["emulated"]).items()} == {
            "a": "nic",
            "b": "host",
        }
        lab.expect([packet(dport=1), packet(dport=2)], DROPPED)
        lab.expect([packet(dport=3)], FAST)
        assert (lab.counters("a").total(), lab.counters("b").total()) == (3, 2)


ENTRIES = {
    "acl": """
        add ipv4 source=10.0.0.0/24 protocol=6 destination_port=22 deny
        add ipv4 source=10.0.0.3 priority=1 permit
        add ipv6 source=2001:db8::/64 protocol=6 destination_port=22 deny
        add ipv6 source=2001:db8::3 priority=1 permit""",
    "amplification": """
        add trusted_ipv4 source=10.0.0.3 trust
        add trusted_ipv6 source=2001:db8::3 trust""",
}
SHAPES = [{}, {"extension": DESTINATION_OPTIONS}, {"fragment": MORE_FRAGMENTS}, {"fragment": 100}]
MIXED = [
    packet(
        six,
        f"2001:db8::{host}" if six else f"10.0.0.{host}",
        protocol=protocol,
        sport=sport,
        dport=dport,
        length=length,
        **shape,
    )
    for six, host, protocol, sport, dport, length, shape in itertools.product(
        (False, True), (2, 3), (TCP, UDP), (19, 123, 1000), (22, 80), (100, 400), SHAPES
    )
]


def is_dropped(stage, one):
    if one.src & 0xFF == 3 or one.fragment == 100:
        return False
    if stage == "acl":
        return (one.protocol, one.dport) == (TCP, 22)
    return one.protocol == UDP and (one.sport == 19 or (one.sport, one.length) == (123, 400))


@pytest.mark.parametrize("mode", ["xdp", "tc", pytest.param("emulated", marks=pytest.mark.guest)])
def test_the_shipped_filters_do_the_same_on_the_host_and_on_the_nic(mode):
    with running_lab(mode) as lab:
        for stage, entries in ENTRIES.items():
            report = lab.json(f"stage add {stage} --dev eth0 --entries -", input=entries)
            assert places(report) == {"eth0": "nic" if mode == "emulated" else "host"}, report
            dropped = [one for one in MIXED if is_dropped(stage, one)]
            lab.expect(dropped, DROPPED)
            passed = [one for one in MIXED if not is_dropped(stage, one)]
            assert lab.send(passed).left == sorted(map(routed, passed))
            lab.expect([one for one in passed if not one.fragment and not one.extension], FAST)
            assert list(lab.counters(stage).values()) == [len(dropped) // 2] * 2
            lab.run(f"stage remove {stage}")
