// Drops UDP from the ports of services that attackers use as amplifiers.
#include <ebpf_model.p4>
#include "headers.p4"

header udp_t {
    bit<16> source_port;
    bit<16> destination_port;
    bit<16> length;
}

struct headers_t {
    shunt_packet_t packet;
    ipv4_t ipv4;
    ipv6_t ipv6;
    udp_t udp;
}

parser parse_udp(packet_in frame, out headers_t headers) {
    state start {
        frame.extract(headers.packet);
        transition select(headers.packet.has_transport, headers.packet.protocol) {
            (1, UDP): network;
            default: accept;
        }
    }
    state network {
        frame.advance(SHUNT_TO_NETWORK);
        transition select(headers.packet.version) { 4: ipv4; default: ipv6; }
    }
    state ipv4 { frame.extract(headers.ipv4); transition udp; }
    state ipv6 { frame.extract(headers.ipv6); transition udp; }
    state udp {
        frame.advance(SHUNT_TO_TRANSPORT);
        frame.extract(headers.udp);
        transition accept;
    }
}

control amplification(inout headers_t headers, out bool pass) {
    // By IP version.
    CounterArray(7, false) dropped;

    action drop() { pass = false; }
    // By the UDP header's length, which in a first fragment is that of the whole datagram.
    action limit(bit<16> bytes) { pass = headers.udp.length <= bytes; }
    action trust() { pass = true; }

    table services {
        key = { headers.udp.source_port : exact; }
        actions = { drop; limit; }
        entries = {
            17 : drop(); // quote of the day
            19 : drop(); // chargen
            53 : limit(1240); // DNS: 1,232 bytes is the usual limit of EDNS
            111 : drop(); // portmapper
            123 : limit(200); // NTP: the time is short, and monlist long
            137 : drop(); // NetBIOS names
            389 : drop(); // CLDAP
            1900 : drop(); // SSDP
            3702 : drop(); // WS-Discovery
            11211 : drop(); // memcached
        }
        implementation = hash_table(256);
    }

    table trusted_ipv4 {
        key = { headers.ipv4.source : exact; }
        actions = { trust; }
        implementation = hash_table(1024);
    }

    table trusted_ipv6 {
        key = { headers.ipv6.source : exact; }
        actions = { trust; }
        implementation = hash_table(1024);
    }

    apply {
        pass = true;
        if (headers.udp.isValid()) {
            services.apply();
        }
        if (!pass) {
            if (headers.ipv4.isValid()) {
                trusted_ipv4.apply();
            } else {
                trusted_ipv6.apply();
            }
        }
        if (!pass) {
            dropped.increment((bit<32>)headers.packet.version);
        }
    }
}

ebpfFilter(parse_udp(), amplification()) main;
