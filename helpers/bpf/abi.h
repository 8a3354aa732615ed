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

#define MAX_STATIONS 65536
#define MAX_VLAN_USES 262144
#define MAX_TUNNELS 1024

/* In the table of a bridge, or of a VXLAN device. */
struct station_key {
	__u32 device;
	__u16 mac[3];
	/* 0 unless the bridge filters VLANs. */
	__u16 vid;
};

enum station_kind {
	STATION_FIXED,
	/* Linux wants to see its frames, or it ages out. */
	STATION_AGEING,
	STATION_LOCAL,
};

struct station {
	/* The jiffy at which Linux last saw it. */
	__u64 seen_at;
	/* The ifindex of a bridge's port, or the IPv4 address of a tunnel's far end. */
	__u32 place;
	__u32 kind;
};

/* With device 0, `id` is the second word of a VXLAN header. */
struct vlan_key {
	__u32 device;
	__u32 id;
};

enum vlan_flag {
	/* The bridge forwards this VLAN on this port. */
	VLAN_FORWARDS = 1,
	VLAN_UNTAGGED = 2,
};

struct vlan_use {
	/* The ifindex of the device that takes these frames, or 0. */
	__u32 upper;
	__u32 flags;
};

/* A VXLAN device. All but the source ports are as on the wire. */
struct tunnel {
	__u32 local;
	__u32 vni;
	__u16 port;
	__u16 first_source_port;
	__u16 source_ports;
	__u8 ttl;
	__u8 checksums;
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
	/* Also a broadcast address, which accept_local does not always let in. */
	SOURCE_OWN_BROADCAST,
};

/* The effective rp_filter of a port. */
enum source_check {
	SOURCE_CHECK_OFF,
	SOURCE_CHECK_STRICT,
	SOURCE_CHECK_LOOSE,
	/* Off, and with accept_local. */
	SOURCE_CHECK_ANY,
};

/*
 * The classifier's image is an array of 64-byte cells, which refer to each other by links. A link
 * is a cell's index above LINK_KIND_BITS bits of kind.
 */
struct cell {
	__u32 words[16];
};

/* The cells lie in pages, and the pages of one image in one of two banks. */
#define PAGE_CELLS 65536
#define BANK_PAGES 128

#define LINK_KIND_BITS 3

enum link_kind {
	/* A list of candidates is over. */
	LINK_END,
	LINK_CANDIDATE,
	LINK_PROBE,
	LINK_ACTION,
	/* Has the walk's result in place of an index. */
	LINK_STOP,
};

/* The result of a walk that met one of its limits. */
#define WALK_FAILED 0

#define KEY_WORDS 64
#define CANDIDATE_TESTS 4
#define PROBE_WORDS 6

/* A test holds if (key[word] & mask) - low <= span. A rule with more tests takes several cells. */
struct candidate {
	__u32 masks[CANDIDATE_TESTS];
	__u32 lows[CANDIDATE_TESTS];
	__u32 spans[CANDIDATE_TESTS];
	__u8 words[CANDIDATE_TESTS];
	/* The lowest rank wins. It rises along a list. */
	__u32 rank;
	__u32 on_match;
	__u32 on_miss;
};

/* The multiplier of word i in a probe's hash is this to the power i + 1. */
#define PROBE_MULTIPLIER 0x9e3779b97f4a7c15

/* A bucket is the index of a list's first cell, above one bit for each hash that it may hold. */
#define BUCKET_TAG_BITS 8

/* One hash table of candidates. */
struct probe {
	__u32 masks[PROBE_WORDS];
	__u8 words[8];
	/* It rises from one probe to the next. */
	__u32 least_rank;
	__u32 next;
	/* The action if no table has a match. */
	__u32 otherwise;
	__u32 first_bucket_cell;
	__u32 bucket_mask;
	__u32 unused[3];
};

/* Where a search starts, and the lowest rank that it takes. */
struct place {
	__u32 link;
	__u32 floor;
};

enum stack_effect {
	STACK_KEEP,
	STACK_PUSH,
	/* Goes on at the popped place, or with an empty stack at `next`. */
	STACK_POP,
	STACK_CLEAR,
};

/* Sets key[word] to (key[word] & keep) ^ (key[source] & take) ^ flip. */
struct action {
	struct place next;
	struct place pushed;
	/* Noted in the walk, unless 0. */
	__u32 counter;
	__u32 label;
	__u32 keep;
	__u32 take;
	__u32 flip;
	__u8 word;
	__u8 source;
	__u16 stack;
	__u32 unused[6];
};

#define WALK_DEPTH 32
#define WALK_COUNTERS 40
#define WALK_LABELS 16
#define WALK_STEPS 65536

/* One packet's way through an image. */
struct walk {
	__u32 key[KEY_WORDS];
	struct place at;
	__u32 next_probe;
	__u32 best;
	__u32 best_rank;
	__u32 depth;
	__u32 counted;
	__u32 labelled;
	struct place stack[WALK_DEPTH];
	__u32 counters[WALK_COUNTERS];
	/* The latest, in a ring. */
	__u32 labels[WALK_LABELS];
};

/* Linux's sysctls, in seconds; 0 where it has none. */
struct connection_timeouts {
	__u32 tcp_established;
	__u32 udp;
	__u32 udp_stream;
};

/* Conntrack's flags for one direction of a TCP connection. */
enum tcp_flag {
	TCP_BE_LIBERAL = 0x08,
	/*
	 * Data is unacknowledged, and the highest ACK is known. Both are soon out of date, and
	 * Linux would shorten the timeout by the one and judge a RST by the other.
	 */
	TCP_PROGRESS_NOTES = 0x30,
};

/* A TCP connection whose window Linux is to stop checking, by the tuple of either direction. */
struct handover {
	struct address source;
	struct address destination;
	__u8 source_port[2];
	__u8 destination_port[2];
};

enum helper_knob {
	KNOB_NUDGE_JIFFIES = 0x200,
	KNOB_HZ,
	/* The kernel has bpf_rdonly_cast() and bpf_cast_to_kern_ctx(). */
	KNOB_KERNEL_CASTS,
	/* The frame comes from `shunt explain`, and must leave no trace. */
	KNOB_DRY_RUN,
	/* A dry run of real traffic: it notes refreshes, and takes connections for handed over. */
	KNOB_SHADOW,
};
