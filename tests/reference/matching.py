"""Whether a rule takes a packet."""

import operator

from reference.fields import HEADER_FIELDS, PAYLOADS, layer_of
from reference.language import OPTION

MOST_EXTENSIONS = 32
COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def passes_ip_header(rule, packet, out):
    """Tests all that a later fragment can show."""
    return (
        rule.ethertype in (None, packet.ethertype)
        and rule.transport in (None, packet.transport)
        and all(holds(term, rule, packet, out) for term in rule.shallow_matches)
    )


def passes_the_rest(rule, packet):
    if not all(holds(term, rule, packet, None) for term in rule.deep_matches):
        return False
    bounds = [term for term in rule.deep_matches if bounds_an_option(term)]
    return all(
        one_occurrence_passes([term for term in bounds if term.kind == kind], packet)
        for kind in {term.kind for term in bounds}
        if not (rule.verdict and packet.options.are_malformed)
    )


def bounds_an_option(term):
    is_numeric = term.field == OPTION and isinstance(term.value, int)
    return is_numeric and not term.negated and term.condition != "!="


def one_occurrence_passes(bounds, packet):
    return any(
        all(COMPARISONS[term.condition](value, term.value) for term in bounds)
        for value in packet.options.values(bounds[0].kind)
    )


def hides_from(rule, packet):
    """Whether a whole packet or a first fragment lacks bytes that a deep rule needs."""
    if packet.extensions > MOST_EXTENSIONS or (rule.transport and packet.is_cut_short):
        return True
    return packet.is_first and any(reach(term, packet) > len(packet.body) for term in rule.terms)


def reach(term, packet):
    if term.field in PAYLOADS:
        return packet.payload_start(term.field) + len(term.value or b"?")
    if term.field == OPTION:
        return packet.payload_start("tcp-payload")
    return 0


def holds(term, rule, packet, out):
    if term.field == OPTION and packet.options.are_malformed and rule.verdict:
        return rule.verdict == "drop"
    values = occurrences(term, packet, out)
    if term.value is None:
        return bool(values) != term.negated
    if term.host_bits:
        values = [value >> term.host_bits << term.host_bits for value in values]
    compare = COMPARISONS[term.condition]
    return any(compare(value, term.value) for value in values) != term.negated


def occurrences(term, packet, out):
    """The field's values: none if it is absent, and several if an option is repeated."""
    if term.field in HEADER_FIELDS:
        return [HEADER_FIELDS[term.field].read(packet.header_with(term.field))]
    if term.field == OPTION:
        read = packet.options.occurrences if term.value is None else packet.options.values
        return read(term.kind)
    if layer_of(term.field):
        payload = packet.body[packet.payload_start(term.field) :]
        return [payload[: len(term.value or b"")]] if payload else []
    value = {"all": True, "in": "eth0", "out": out, "net-proto": packet.ethertype}[term.field]
    return [] if value is None else [value]
