/* What shunt offers a P4 stage beyond ebpf_model.p4 and xdp_model.p4. None of it is required. */
#ifndef SHUNT_P4
#define SHUNT_P4

/* What shunt has found out already. Extracting it takes no bytes, and emitting it gives none. */
header shunt_packet_t {
    /* 4, 6, or 0 unless a whole IP header is there. */
    bit<8> version;
    /* Behind any extension headers. */
    bit<8> protocol;
    bit<1> is_fragment;
    /* Whether four bytes of that header are there. Never in a later fragment. */
    bit<1> has_transport;
    bit<6> reserved;
    bit<32> hash;
    /* The ifindex of the port by which it is to leave; 0 at `start`. */
    bit<32> egress;
}

/*
 * For packet.advance(): go past VLAN tags to the IP header, or past options and extension headers
 * to the one behind. What lies between stays in the packet. Both reject if there is no such header.
 */
const bit<32> SHUNT_TO_NETWORK = 0x7ffffff0;
const bit<32> SHUNT_TO_TRANSPORT = 0x7ffffff8;

/* Unless it is dropped, the packet leaves the fast path, */
extern void shunt_send_to_linux();
/* or goes to its queue's AF_XDP socket in the map `sockets`, if there is one. */
extern void shunt_send_to_socket();

#endif
