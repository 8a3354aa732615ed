// Takes the VLAN tag off a frame, or puts a word before the UDP payload.
#include <xdp_model.p4>
#include "udp.p4"

header word_t { bit<3> high; bit<20> middle; bit<9> low; }
struct headers_t { UDP_HEADERS word_t word; }

parser prs(packet_in frame, out headers_t h) {
    UDP_STATES
    state payload { transition accept; }
}

control pipe(inout headers_t h, in xdp_input imd, out xdp_output omd) {
    apply {
        omd = { xdp_action.XDP_PASS, 0 };
        if (h.vlan[0].isValid()) {
            h.ethernet.type = h.vlan[0].type;
            h.vlan[0].setInvalid();
        } else if (h.udp.isValid() && h.udp.port == 1) {
            h.word = { 5, 0xabcde, (bit<9>)imd.input_port };
            h.udp.length = h.udp.length + 4;
            h.ip.length = h.ip.length + 4;
            h.ip.checksum = ebpf_ipv4_checksum(h.ip.version, h.ip.ihl, h.ip.tos, h.ip.length,
                h.ip.id, h.ip.flags, h.ip.offset, h.ip.ttl, h.ip.protocol, h.ip.source,
                h.ip.destination);
        }
    }
}

control deparser(in headers_t all, packet_out frame) {
    apply {
        frame.emit(all.ethernet);
        frame.emit(all.vlan);
        if (all.ip.isValid()) { frame.emit(all.ip); }
        frame.emit(all.udp);
        frame.emit(all.word);
    }
}

xdp(prs(), pipe(), deparser()) main;
