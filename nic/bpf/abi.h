/* What the NIC stages share with the host program and with Rust. */
#pragma once

#include <linux/types.h>

#define PREFIX_VERSION 1

/* The sketch has 1 << SKETCH_BITS registers. */
#define SKETCH_BITS 13

enum prefix_flag {
	/* A whole fixed header of that version lies at l3_offset. */
	PREFIX_IPV4 = 1,
	PREFIX_IPV6 = 2,
	/* At least four bytes of the transport header lie at l4_offset. */
	PREFIX_TRANSPORT = 4,
	PREFIX_FRAGMENT = 8,
};

/* What the NIC stages learnt about a frame. Every version starts with tag and version. */
struct prefix {
	/* Random for each deployment, so that no sender can imitate a prefix. */
	__u32 tag;
	__u8 version;
	__u8 flags;
	/* The IP protocol, after the IPv6 extension headers that the parser follows. */
	__u8 protocol;
	/* The value for the sketch's register: 1 to 33, or 0 for a frame that is not IP. */
	__u8 rank;
	__u8 l3_offset;
	__u8 l4_offset;
	__u16 bucket;
	__u32 hash;
};

/* A frame is counted in one class; their sum is the figure for all traffic. */
enum traffic_class {
	CLASS_OTHER,
	CLASS_TCP,
	CLASS_UDP,
	CLASS_ICMP,
	CLASS_COUNT,
};

struct counter {
	__u64 packets;
	__u64 bytes;
};

#define BLOCKLIST_ENTRIES 65536
#define BLOCK_COUNTERS 1024
/* The rule is at the ingress hook, and counts a frame's padding too. */
#define BLOCK_COUNTS_PADDING 0x10000

struct block_key {
	/* Linux drops a frame for another address before any rule counts it. */
	__u16 port_mac[3];
	/* PREFIX_IPV4 or PREFIX_IPV6. */
	__u16 version;
	__u32 source[4];
};

#define HASH_KEY_WORDS 10

enum nic_knob {
	KNOB_PREFIX_TAG = 0x100,
	KNOB_NIC_HASH,
	KNOB_NIC_COUNT,
	KNOB_NIC_QUEUES,
	KNOB_NIC_BLOCKLIST,
	/* The first of HASH_KEY_WORDS. */
	KNOB_HASH_KEY = 0x180,
};
