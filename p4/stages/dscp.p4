// Sets the DSCP of IPv4 and IPv6 packets by their present one, protocol and ports.
#include <xdp_model.p4>
#include "headers.p4"

struct headers_t {
    shunt_packet_t packet;
    ipv4_t ipv4;
    ipv6_t ipv6;
    ports_t ports;
}

parser parse_ip(packet_in frame, out headers_t headers) {
    state start {
        frame.extract(headers.packet);
        transition select(headers.packet.version) { 4: ipv4; 6: ipv6; default: accept; }
    }
    state ipv4 {
        frame.advance(SHUNT_TO_NETWORK);
        frame.extract(headers.ipv4);
        transition transport;
    }
    state ipv6 {
        frame.advance(SHUNT_TO_NETWORK);
        frame.extract(headers.ipv6);
        transition transport;
    }
    // No fragment has ports here, so that all of a datagram gets one class.
    state transport {
        transition select(headers.packet.has_transport, headers.packet.is_fragment,
                          headers.packet.protocol) {
            (1, 0, TCP): ports;
            (1, 0, UDP): ports;
            (1, 0, SCTP): ports;
            (1, 0, UDP_LITE): ports;
            default: accept;
        }
    }
    state ports {
        frame.advance(SHUNT_TO_TRANSPORT);
        frame.extract(headers.ports);
        transition accept;
    }
}

control remark(inout headers_t headers, in xdp_input input, out xdp_output output) {
    // By the new DSCP.
    CounterArray(64, false) remarked;

    bit<16> source_port = 0;
    bit<16> destination_port = 0;
    bit<6> present = 0;
    bit<6> wanted = 0;

    action mark(bit<6> dscp) { wanted = dscp; }
    action keep() {}

    table classes {
        key = {
            source_port : ternary;
            destination_port : ternary;
            headers.packet.protocol : ternary;
            present : ternary @name("dscp");
        }
        actions = { mark; keep; }
        default_action = keep;
        implementation = hash_table(1024);
    }

    apply {
        output = { xdp_action.XDP_PASS, 0 };
        if (headers.ipv4.isValid()) {
            present = headers.ipv4.dscp;
        } else if (headers.ipv6.isValid()) {
            present = headers.ipv6.dscp;
        } else {
            return;
        }
        if (headers.ports.isValid()) {
            source_port = headers.ports.source;
            destination_port = headers.ports.destination;
        }
        wanted = present;
        classes.apply();
        if (wanted == present) {
            return;
        }
        remarked.increment((bit<32>)wanted);
        if (headers.ipv4.isValid()) {
            // An update, so that options need not be read and a wrong checksum stays wrong.
            headers.ipv4.checksum =
                csum_replace2(headers.ipv4.checksum, (bit<16>)present << 2, (bit<16>)wanted << 2);
            headers.ipv4.dscp = wanted;
        } else {
            headers.ipv6.dscp = wanted;
        }
    }
}

control write_back(in headers_t headers, packet_out frame) {
    apply {
        frame.emit(headers);
    }
}

xdp(parse_ip(), remark(), write_back()) main;
