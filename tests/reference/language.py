"""Reads a stateless rule, which must be a right one."""

import ipaddress
from collections import deque
from dataclasses import dataclass

from reference.fields import (
    ECN_NAMES,
    HEADER_FIELDS,
    IPV4,
    NAMES,
    NETWORKS,
    OPTION_KINDS,
    OPTION_SIZES,
    PAYLOADS,
    TRANSPORTS,
    layer_of,
)

CONDITIONS = ["==", "!=", "<", "<=", ">", ">="]
VERBS = ["accept", "drop", "mod", "add", "strip"]
WORDS = {"tcp": 6, "udp": 17, "icmp": 1, "ip4": IPV4, **NETWORKS}
OPTION = "tcp-opt"


@dataclass
class Term:
    """A match, or with a `verb` a target. Every option is the field `tcp-opt` and a `kind`."""

    field: str | None = None
    kind: int | None = None
    negated: bool = False
    condition: str = "=="
    value: int | bytes | str | None = None
    # How many low bits a prefix leaves out.
    host_bits: int = 0
    verb: str | None = None


class Rule:
    def __init__(self, text):
        words = deque(text.replace("ip4-", "ip-").split())
        self.matches, self.targets = [], []
        while words[0] not in VERBS:
            self.matches.append(match(words))
        while words:
            self.targets.append(target(words))

        verb = self.targets[0].verb
        self.verdict = verb if verb in ("accept", "drop") else None
        self.terms = [term for term in self.matches + self.targets if term.field]
        layers = {layer_of(term.field) for term in self.terms}
        self.transport = next((layer for layer in TRANSPORTS if layer in layers), None)
        implied = None if any(term.field == "net-proto" for term in self.matches) else IPV4
        self.ethertype = next((NETWORKS[name] for name in NETWORKS if name in layers), implied)
        self.is_deep = any(map(is_deep, self.terms))
        self.shallow_matches = [term for term in self.matches if not is_deep(term)]
        self.deep_matches = [term for term in self.matches if is_deep(term)]


def is_deep(term):
    """Whether it lies behind the IP header, where a later fragment has nothing to show."""
    return term.field in PAYLOADS or layer_of(term.field) in TRANSPORTS


def match(words):
    term = subject(words)
    if term.field in ECN_NAMES:
        term.field, term.value = "ip-ecn", ECN_NAMES[term.field]
    if words[0] in CONDITIONS:
        term.condition = words.popleft()
    read_value(term, words)
    if term.value is None and term.field in HEADER_FIELDS and HEADER_FIELDS[term.field].width == 1:
        term.value = 1
    return term


def target(words):
    verb = words.popleft()
    if verb in ("accept", "drop"):
        assert list(words) in ([], ["100"]), "chance has no reference"
        words.clear()
        return Term(verb=verb)
    term = subject(words)
    term.verb = verb
    if term.field == "all":
        term.field = OPTION
    read_value(term, words)
    if term.field == OPTION and not isinstance(term.value, bytes):
        term.value = (term.value or 0).to_bytes(OPTION_SIZES.get(term.kind, 0))
    return term


def subject(words):
    negated = words[0] == "!" and bool(words.popleft())
    name = words.popleft()
    assert name in NAMES, name
    if name == OPTION and words[0].isdigit():
        return Term(OPTION, int(words.popleft()), negated)
    return Term(OPTION if name in OPTION_KINDS else name, OPTION_KINDS.get(name), negated)


def read_value(term, words):
    if not words or words[0] in NAMES or words[0] in ("!", *VERBS):
        return
    word = words.popleft()
    if term.field in ("in", "out"):
        term.value = word
    elif term.field in PAYLOADS or (term.field == OPTION and term.kind not in OPTION_SIZES):
        term.value = bytes.fromhex(word.partition("x")[2])
    elif term.field.endswith("addr"):
        network = ipaddress.ip_network(word)
        term.value = int(network.network_address)
        term.host_bits = network.max_prefixlen - network.prefixlen
    elif word in WORDS:
        term.value = 58 if (term.field, word) == ("ip6-next", "icmp") else WORDS[word]
    else:
        term.value = int(word.partition("x")[2], 16) if "x" in word else int(word)
