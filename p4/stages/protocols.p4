// Counts packets by IP version and protocol.
#include <core.p4>
#include <ebpf_model.p4>
#include <shunt.p4>

struct headers_t {
    shunt_packet_t packet;
}

parser parse_nothing(packet_in frame, out headers_t headers) {
    state start {
        frame.extract(headers.packet);
        transition accept;
    }
}

control protocols(inout headers_t headers, out bool pass) {
    // By the protocol's number, behind any extension headers.
    CounterArray(256, false) ipv4;
    CounterArray(256, false) ipv6;
    CounterArray(1, false) other;

    apply {
        pass = true;
        if (headers.packet.version == 4) {
            ipv4.increment((bit<32>)headers.packet.protocol);
        } else if (headers.packet.version == 6) {
            ipv6.increment((bit<32>)headers.packet.protocol);
        } else {
            other.increment(0);
        }
    }
}

ebpfFilter(parse_nothing(), protocols()) main;
