// The headers that the shipped stages share.
#include <core.p4>
#include <shunt.p4>

const bit<8> TCP = 6;
const bit<8> UDP = 17;
const bit<8> SCTP = 132;
const bit<8> UDP_LITE = 136;

header ipv4_t {
    bit<4> version;
    bit<4> length;
    bit<6> dscp;
    bit<2> ecn;
    bit<16> total_length;
    bit<16> id;
    bit<3> flags;
    bit<13> fragment_offset;
    bit<8> ttl;
    bit<8> protocol;
    bit<16> checksum;
    bit<32> source;
    bit<32> destination;
}

header ipv6_t {
    bit<4> version;
    bit<6> dscp;
    bit<2> ecn;
    bit<20> flow_label;
    bit<16> payload_length;
    bit<8> next_header;
    bit<8> hop_limit;
    bit<128> source;
    bit<128> destination;
}

header ports_t {
    bit<16> source;
    bit<16> destination;
}
