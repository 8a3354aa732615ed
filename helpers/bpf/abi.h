/* Keys and values of the mirrors, shared with Rust. */
#pragma once

#include <linux/types.h>

#define MAX_NEIGHBOURS 262144
#define MAX_MULTIPATH_HOPS 65536
#define MAX_PREFIXES 131072

/* An IPv4 address fills the first four bytes, and the rest are zero. */
struct address {
	__u32 family;
	__u32 words[4];
};

/* A key of an LPM trie; `bits` counts the family too. */
struct prefix_key {
	__u32 bits;
	struct address address;
};

struct hop_key {
	__u32 ifindex;
	struct address address;
};

struct neighbour_use {
	/* 0 unless the entry is stale; then the jiffy from which Linux is due a packet for it. */
	__u64 nudge_at;
};

struct route_limit {
	/* The longest IP packet that may take the fast path, and the reason to count for the rest.
	 */
	__u32 length;
	__u32 reason;
};

/* Ordered by how much they forbid. */
enum source_kind {
	/* Inside a local, broadcast or other route that is not unicast, in some table. */
	SOURCE_MAYBE_LOCAL = 1,
	SOURCE_OWN_ADDRESS,
};

/* The effective rp_filter of a port. */
enum source_check {
	SOURCE_CHECK_OFF,
	SOURCE_CHECK_STRICT,
	SOURCE_CHECK_LOOSE,
};

enum helper_knob {
	KNOB_NUDGE_JIFFIES = 0x200,
};
