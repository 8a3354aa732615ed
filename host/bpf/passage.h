/* How a frame came up through a stack of devices, and how it goes down again. */
#pragma once

#include "toolchain/include/base.h"

/* Ethernet, IPv4, UDP and VXLAN. */
#define TUNNEL_OVERHEAD 50

#define VID_MASK 0xfff
#define ANY_LENGTH 0xffff

enum origin_flag {
	/* A bridge sends it on to another station. */
	ORIGIN_BRIDGED = 0x1000,
	/* br_netfilter takes it if it is IPv4, or IPv6. */
	ORIGIN_CALLS_IPV4 = 0x2000,
	ORIGIN_CALLS_IPV6 = 0x4000,
	/* For a tag, br_netfilter would skip hooks or name other devices. */
	ORIGIN_TAGGED = 0x8000,
};

/* Devices are given by their slots. */
union origin {
	struct {
		/* The one that IP gets it from; for a bridged frame, the bridge. */
		__u16 device;
		__u16 bridge;
		__u16 member;
		/* Above the VLAN that the bridge has put it in. */
		__u16 flags;
	};
	__u64 word;
};

enum departure_flag {
	DEPARTURE_PADDED = 1,
	DEPARTURE_INTO_PEER = 2,
	DEPARTURE_SETS_PRIORITY = 4,
	DEPARTURE_TUNNEL = 8,
	/* It goes where the bridge has said, with the Ethernet header that it has. */
	DEPARTURE_AS_BRIDGED = 16,
	/* br_nf_pre_routing_finish_bridge(): DNAT gave it a new station on the same bridge. */
	DEPARTURE_REBRIDGED = 32,
};

struct departure {
	__u16 slot;
	/* The control word of its VLAN tag, or 0. */
	__u16 tag;
	__u16 mtu;
	__u16 flags;
} __attribute__((aligned(8)));

/* The outer headers of a VXLAN packet, as on the wire. */
struct wrapping {
	__u32 macs[3];
	__be32 addresses[2];
	__be16 ports[2];
	__be32 vni;
	__u8 ttl;
	bool checksums;
};

static __always_inline bool is_called(const union origin *origin, __u8 family)
{
	return origin->flags & (family == AF_INET ? ORIGIN_CALLS_IPV4 : ORIGIN_CALLS_IPV6);
}
