/* What the NIC stages share with the host program and with Rust. */
#pragma once

#include <linux/types.h>

#define PREFIX_VERSION 2

/* The sketch has 1 << SKETCH_BITS registers. */
#define SKETCH_BITS 13

enum prefix_flag {
	/* A whole fixed header of that version lies at l3_offset. */
	PREFIX_IPV4 = 1,
	PREFIX_IPV6 = 2,
	/* At least four bytes of the transport header lie at l4_offset. */
	PREFIX_TRANSPORT = 4,
	PREFIX_FRAGMENT = 8,
	/* The prefix describes the record that the frame carries; see telemetry.h. */
	PREFIX_TELEMETRY = 16,
	/* The NIC has applied the one middlebox rule that can match. */
	PREFIX_REWRITTEN = 32,
	/* Custom stages have run, and `staged` stands in place of the selection. */
	PREFIX_STAGED = 64,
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

struct selection {
	/* A bit for each policy whose tables have the record. */
	__u32 policies;
	/* A bit for each table that was searched, by its number. */
	__u32 searched;
};

#define MAX_STAGES 8

/* As enum shunt_verdict in shunt_stage.h. */
enum stage_verdict {
	STAGE_DROP = 1,
	STAGE_TO_LINUX = 2,
	STAGE_CHANGED = 4,
	STAGE_TAKEN = 8,
};

/* What custom stages have done on the NIC. The host runs the others, so none runs twice. */
struct staged {
	/* A bit for each, which it keeps for as long as it keeps its name. */
	__u32 done;
	__u32 verdict;
};

/* What crosses from the NIC to the host. */
struct whole_prefix {
	struct prefix headers;
	struct selection selection;
};

/* An exact-match table has the sum of its fields for a number. */
enum table_field {
	FIELD_SOURCE = 1,
	FIELD_DESTINATION = 2,
	FIELD_PROTOCOL = 4,
	FIELD_SOURCE_PORT = 8,
	FIELD_DESTINATION_PORT = 16,
};

#define NIC_TABLES 4
#define SELECTION_ENTRIES 32768

/* The telemetry filter is a value and a mask for each: source, destination, and the ports. */
#define TELEMETRY_WORDS 9

/* A frame is counted in one class; their sum is the figure for all traffic. */
enum traffic_class {
	CLASS_OTHER,
	CLASS_TCP,
	CLASS_UDP,
	CLASS_ICMP,
	/* TCP that opens a connection. */
	CLASS_SYN,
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

#define NIC_RULES 16384

/* As on the wire. */
struct nic_key {
	__u64 addresses;
	__u32 ports;
	/* The protocol, and then which fields the key has. */
	__u32 rest;
};

/* What a rule can rewrite, as on the wire. */
struct nic_fields {
	__u64 addresses;
	__u32 ports;
	/* The halfword of the IP header that has the TOS, and the one that has the TTL. */
	__u32 rest;
};

/* The bits of `mask` get those of `value`. */
struct nic_action {
	__u64 hits;
	struct nic_fields mask;
	struct nic_fields value;
	/* The checksums of what `value` puts under each, which the card has no room to sum. */
	__u16 of_header;
	__u16 of_transport;
	__u32 drops;
};

#define HASH_KEY_WORDS 10

enum nic_knob {
	KNOB_PREFIX_TAG = 0x100,
	KNOB_NIC_HASH,
	KNOB_NIC_COUNT,
	KNOB_NIC_QUEUES,
	KNOB_NIC_BLOCKLIST,
	KNOB_NIC_TELEMETRY,
	/* PREFIX_IPV4, PREFIX_IPV6 or both: what may carry telemetry. 0 without a filter. */
	KNOB_TELEMETRY_VERSIONS,
	/* The bits of the tables that the NIC searches. */
	KNOB_NIC_SEARCHED,
	/* Their numbers, a byte each from the lowest up. */
	KNOB_NIC_TABLES,
	KNOB_NIC_RULES,
	/* PREFIX_IPV4, PREFIX_IPV6 or both; then the addresses, the second in four words. */
	KNOB_NIC_SHIELD,
	KNOB_SHIELD_IPV4,
	KNOB_SHIELD_IPV6,
	/* There is a shield, or a custom stage. */
	KNOB_NIC_LATE = 0x120,
	/* How many of the first custom stages run on the NIC. */
	KNOB_NIC_STAGES,
	/* The first of MAX_STAGES: the bit of the stage in that slot, or 0. */
	KNOB_STAGE_BIT,
	/* Each the first of TELEMETRY_WORDS. */
	KNOB_TELEMETRY_VALUE = 0x140,
	KNOB_TELEMETRY_MASK = 0x160,
	/* The first of HASH_KEY_WORDS. */
	KNOB_HASH_KEY = 0x180,
};
