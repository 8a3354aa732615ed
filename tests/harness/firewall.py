"""Loading rules into a router, reading their counters, and taking flows through them."""

import json
import re
import time
from collections import Counter

from harness.frames import ACK, SYN, TCP, packet, parsed
from harness.shunt import FAST, Shunt

BACK_ENDS = ["nft", "legacy"]
FAMILIES = {"ip": "iptables", "ip6": "ip6tables"}


def feed(command, text):
    """A step for `Twins.configure`."""
    return lambda device: device.router.run(command, input=text + "\n")


def nft(text):
    return feed("nft -f -", text)


def restore_command(back_end, six):
    return f"ip{'6' if six else ''}tables-{back_end}-restore"


def iptables(back_end, six, **tables):
    """Replaces each of `tables` with the given lines."""
    text = "\n".join(f"*{name}\n" + "\n".join([*lines, "COMMIT"]) for name, lines in tables.items())
    return feed(restore_command(back_end, six), text)


def chain(hook, *rules, name=None, priority=0, policy="accept"):
    head = f"type filter hook {hook} priority {priority}; policy {policy}"
    return user_chain(name or hook.split()[0] + "_chain", head, *rules)


def user_chain(name, *rules):
    return "\n".join([f"chain {name} {{", *rules, "}"])


def table(*parts, family="inet", name="t"):
    return nft("\n".join([f"table {family} {name} {{", *parts, "}"]))


def both_families(back_end, **tables):
    return [iptables(back_end, six, **tables) for six in (False, True)]


def both(**fields):
    return [packet(six, **fields) for six in (False, True)]


def of_forwarding(counts):
    """Without zeros, and without the router's own packets, which it sends by the clock."""
    return +Counter({key: count for key, count in counts.items() if "OUTPUT" not in key})


def counters(router):
    """Packets and bytes of each rule and named counter, as `shunt counters` adds them up."""
    report, found = Shunt(router).json("counters"), Counter()
    for kind, names in (
        ("rules", ("backend", "family", "table", "chain", "position")),
        ("named", ("family", "table", "name")),
    ):
        for entry in report[kind]:
            for unit in ("packets", "bytes"):
                assert entry[unit] == entry["kernel"][unit] + entry["fast"][unit]
                found[*(entry[name] for name in names), unit] = entry[unit]
    return of_forwarding(found)


def listed_counters(router):
    """The same from nft and iptables-save, which know the kernel's share only."""
    found, positions = Counter(), Counter()

    def note(key, packets, size):
        found[*key, "packets"], found[*key, "bytes"] = int(packets), int(size)

    for item in json.loads(router.run("nft --json --terse list ruleset"))["nftables"]:
        if named := item.get("counter"):
            note((named["family"], named["table"], named["name"]), named["packets"], named["bytes"])
        if rule := item.get("rule"):
            chain = "nftables", rule["family"], rule["table"], rule["chain"]
            positions[chain] += 1
            for expression in rule["expr"]:
                if isinstance(counter := expression.get("counter"), dict):
                    note((*chain, positions[chain]), counter["packets"], counter["bytes"])

    for family, tool in FAMILIES.items():
        for back_end, name in (("nft", "nftables"), ("legacy", "legacy")):
            for line in router.run(f"{tool}-{back_end}-save -c").splitlines():
                if line.startswith("*"):
                    table = name, family, line[1:]
                elif policy := re.match(r":(\S+) [A-Z]+ \[(\d+):(\d+)]", line):
                    note((*table, policy[1], None), policy[2], policy[3])
                elif name == "legacy" and (rule := re.match(r"\[(\d+):(\d+)] -A (\S+)", line)):
                    chain = *table, rule[3]
                    positions[chain] += 1
                    note((*chain, positions[chain]), rule[1], rule[2])
    return of_forwarding(found)


def differences(expected, got):
    return {
        key: f"Linux {expected[key]}, shunt {got[key]}"
        for key in expected | got
        if expected[key] != got[key]
    }


def assert_same_counters(twins):
    expected, got = (counters(device.router) for device in twins.devices)
    assert expected, "no rule has counted anything"
    assert not differences(expected, got)


def dropped(shunt):
    return sum(interface["dropped"] for interface in shunt.interfaces().values())


def exchange(twins, packets, ordered=True):
    """Sends each `Packet` into its own port of both routers, and asserts the same output."""
    frames = [(bytes(packet), packet.port) for packet in packets]

    def send(device):
        for index, (frame, port) in enumerate(frames):
            # A port's queue may be left to ksoftirqd, and the next port's would overtake it.
            if ordered and index and port != frames[index - 1][1]:
                time.sleep(0.0005)
            device.send(frame, port)

    return twins.observe(send)


def expect(twins, packets, *paths):
    """As `Twins.expect`, for packets that each know their port, and may take any of `paths`."""
    outcome, taken = twins.paths_of(lambda: exchange(twins, packets))
    assert taken == {path: taken[path] for path in paths if taken[path]}
    assert taken.total() == len(packets)
    return outcome


def connect(twins, flows):
    """Takes each of `flows` to where they can be accelerated."""
    for flow in flows:
        [left] = exchange(twins, [flow.request(SYN)]).left
        flow.arrived(parsed(*left))
    last = [flow.request(ACK) for flow in flows if flow.client.protocol == TCP]
    for packets in ([flow.reply(SYN | ACK) for flow in flows], last):
        assert len(exchange(twins, packets).left) == len(packets)
    twins.shunt.run("sync")


def expect_fast(twins, flows, packets):
    """All are fast, but for the one of each UDP flow that Linux needs to call it assured."""
    spared = sum(flow.client.protocol != TCP for flow in flows)
    outcome = expect(twins, packets, FAST, *["conntrack-state"] * bool(spared))
    assert outcome.fast >= len(packets) - spared
    return outcome


def chatter(flows, rounds=5, payload=b"payload!"):
    """Data both ways, each packet acknowledging all before it."""
    return [
        send(payload=payload)
        for _ in range(rounds)
        for flow in flows
        for send in (flow.request, flow.reply)
    ]
