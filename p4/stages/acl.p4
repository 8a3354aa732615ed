// Permits or denies IPv4 and IPv6 by prefixes, protocol and ports.
#include <ebpf_model.p4>
#include "headers.p4"

const bit<8> HOP_BY_HOP = 0;
const bit<8> ROUTING = 43;
const bit<8> FRAGMENT = 44;
const bit<8> OPTIONS = 60;

header fragment_t {
    bit<16> unused;
    bit<13> offset;
    bit<3> flags;
}

// Where the type would be behind no tag, one and two.
header tags_t {
    bit<48> destination;
    bit<48> source;
    bit<16> first;
    bit<16> first_control;
    bit<16> second;
    bit<16> second_control;
    bit<16> third;
}

bool is_tag(in bit<16> type) { return type == 0x8100 || type == 0x88a8; }

struct headers_t {
    shunt_packet_t packet;
    tags_t tags;
    ipv4_t ipv4;
    ipv6_t ipv6;
    fragment_t fragment;
    ports_t ports;
}

parser parse_ip(packet_in frame, out headers_t headers) {
    state start {
        frame.extract(headers.packet);
        transition select(headers.packet.version) { 4: ipv4; 6: ipv6; default: other; }
    }
    state other {
        frame.extract(headers.tags);
        transition accept;
    }
    state ipv4 {
        frame.advance(SHUNT_TO_NETWORK);
        frame.extract(headers.ipv4);
        transition transport;
    }
    state ipv6 {
        frame.advance(SHUNT_TO_NETWORK);
        frame.extract(headers.ipv6);
        transition select(headers.packet.is_fragment, headers.ipv6.next_header) {
            (1, FRAGMENT): fragment;
            default: transport;
        }
    }
    state fragment {
        frame.extract(headers.fragment);
        transition transport;
    }
    state transport {
        transition select(headers.packet.has_transport, headers.packet.protocol) {
            (1, TCP): ports;
            (1, UDP): ports;
            (1, SCTP): ports;
            (1, UDP_LITE): ports;
            default: accept;
        }
    }
    state ports {
        frame.advance(SHUNT_TO_TRANSPORT);
        frame.extract(headers.ports);
        transition accept;
    }
}

control acl(inout headers_t headers, out bool pass) {
    // Both by IP version.
    CounterArray(7, false) denied;
    CounterArray(7, false) unreadable;

    // Both are 0 in a later fragment, and for a protocol that has none.
    bit<16> source_port = 0;
    bit<16> destination_port = 0;

    action permit() { pass = true; }
    action deny() { pass = false; }

    table ipv4 {
        key = {
            headers.ipv4.source : ternary;
            headers.ipv4.destination : ternary;
            source_port : ternary;
            destination_port : ternary;
            headers.packet.protocol : ternary;
            headers.packet.is_fragment : ternary;
        }
        actions = { permit; deny; }
        default_action = permit;
        implementation = hash_table(16384);
    }

    table ipv6 {
        key = {
            headers.ipv6.source : ternary;
            headers.ipv6.destination : ternary;
            source_port : ternary;
            destination_port : ternary;
            headers.packet.protocol : ternary;
            headers.packet.is_fragment : ternary;
        }
        actions = { permit; deny; }
        default_action = permit;
        implementation = hash_table(16384);
    }

    apply {
        pass = true;
        if (headers.ports.isValid()) {
            source_port = headers.ports.source;
            destination_port = headers.ports.destination;
        }
        if (headers.ipv4.isValid()) {
            ipv4.apply();
        } else if (headers.ipv6.isValid()) {
            bit<8> protocol = headers.packet.protocol;
            bool is_later_fragment = headers.fragment.isValid() && headers.fragment.offset != 0;
            // Extension headers that hide the ports would otherwise get around any entry.
            if (headers.packet.has_transport == 0 && !is_later_fragment &&
                (protocol == TCP || protocol == UDP || protocol == SCTP || protocol == UDP_LITE ||
                 protocol == HOP_BY_HOP || protocol == ROUTING || protocol == FRAGMENT ||
                 protocol == OPTIONS)) {
                unreadable.increment(6);
                pass = false;
                return;
            }
            ipv6.apply();
        } else if (is_tag(headers.tags.first) && is_tag(headers.tags.second) &&
                   is_tag(headers.tags.third)) {
            // Linux strips any number of priority tags, and routes what is behind them.
            unreadable.increment(0);
            pass = false;
            return;
        }
        if (!pass) {
            denied.increment((bit<32>)headers.packet.version);
        }
    }
}

ebpfFilter(parse_ip(), acl()) main;
