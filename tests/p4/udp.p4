// Headers, and a parser in plain P4 whose last state, `payload`, the including program gives.
#include <core.p4>

header ethhdr { bit<48> destination; bit<48> source; bit<16> type; }
header vlan_t { bit<3> priority; bit<1> dei; bit<12> id; bit<16> type; }
header iphdr {
    bit<4> version; bit<4> ihl; bit<8> tos; bit<16> length; bit<16> id; bit<3> flags;
    bit<13> offset; bit<8> ttl; bit<8> protocol; bit<16> checksum;
    bit<32> source; bit<32> destination;
}
header udphdr { bit<16> source_port; bit<16> port; bit<16> length; bit<16> checksum; }

#define UDP_HEADERS ethhdr ethernet; vlan_t[2] vlan; iphdr ip; udphdr udp;
#define UDP_STATES \
    state start { \
        frame.extract(h.ethernet); \
        transition select(h.ethernet.type) { 0x800: ip; 0x8100: vlan; default: accept; } \
    } \
    state vlan { \
        frame.extract(h.vlan.next); \
        transition select(h.vlan.last.type) { 0x800: ip; 0x8100: vlan; default: accept; } \
    } \
    state ip { \
        frame.extract(h.ip); \
        transition select(h.ip.ihl, h.ip.protocol) { (5, 17): udp; default: accept; } \
    } \
    state udp { frame.extract(h.udp); transition payload; }
