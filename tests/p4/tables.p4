// Each kind of table. An action counts, so a counter tells which entry won.
#include <ebpf_model.p4>
#include <shunt.p4>
#include "udp.p4"

enum fate_t { leave, drop, linux }
enum bit<16> port_t { wide = 6, unlucky = 13 }
enum bit<4> size_t { small = 3, large = 9 }
header wide_t { bit<128> address; size_t long; bit<4> spare; }
struct headers_t { UDP_HEADERS wide_t wide; }

parser prs(packet_in frame, out headers_t h) {
    UDP_STATES
    state payload { transition select(h.udp.port) {
        port_t.wide: long; port_t.unlucky: reject; default: accept;
    } }
    state long { frame.extract(h.wide); transition accept; }
}

control by_port(in bit<48> source, in bit<16> port, out bit<8> winner) {
    action tag(bit<8> n) { winner = n; }
    table odd {
        key = { source : exact; port[11:0] : lpm @name("low"); }
        actions = { tag; }
        implementation = hash_table(8);
    }
    apply { winner = 0; if (odd.apply().miss) { winner = 31; } }
}

control pipe(inout headers_t other, out bool verdict) {
    CounterArray(32, false) won;
    CounterArray(1, false) bytes;

    action tag(bit<8> n) { won.increment((bit<32>)n); }
    action decide(bool is_counted, bit<64> amount, fate_t fate) {
        if (is_counted) { bytes.add(0, (bit<32>)(amount >> 32)); }
        verdict = fate != fate_t.drop;
        if (fate == fate_t.linux) { shunt_send_to_linux(); }
    }

    table routes {
        key = { other.ip.protocol : exact; other.ip.destination : lpm; }
        actions = { tag; }
        const entries = {
            (17, 0x0a010000 &&& 0xffff0000) : tag(1);
            (17, 0x0a010008 &&& 0xfffffff8) : tag(2);
        }
        const default_action = tag(3);
        implementation = hash_table(8);
    }
    table wide {
        key = { other.wide.long : exact; other.wide.address : lpm; }
        actions = { tag; }
        entries = { (size_t.large, _) : tag(14); }
        implementation = hash_table(8);
    }
    table flags {
        key = { other.ip.tos : ternary; other.udp.source_port : ternary; }
        actions = { tag; }
        const entries = { (4 &&& 4, _) : tag(4); (12, 1000) : tag(5); (_, 1000) : tag(6); }
        implementation = hash_table(8);
    }
    table fates {
        key = { other.udp.source_port : exact; }
        actions = { decide; }
        implementation = array_table(8);
    }
    table keyless { actions = { tag; } default_action = tag(7); }

    apply {
        verdict = true;
        if (!other.udp.isValid()) { exit; }
        bit<16> port = other.udp.port;
        if (port == 1) { routes.apply(); }
        if (port == 2) {
            bit<8> winner;
            by_port.apply(other.ethernet.source, other.udp.source_port, winner);
            tag(winner);
        }
        if (port == 3) { flags.apply(); }
        if (port == 4) {
            switch (fates.apply().action_run) { decide: NoAction: { won.increment(30); } }
        }
        if (port == 5) { keyless.apply(); }
        if ((port_t)port == port_t.wide) { wide.apply(); }
    }
}

ebpfFilter(prs(), pipe()) main;
