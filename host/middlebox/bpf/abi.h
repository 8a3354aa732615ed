/* What the middlebox shares with Rust. */
#pragma once

#include <linux/types.h>

#include "nic/bpf/flow_key.h"

/* Raised when a map changes its meaning, so that a later shunt does not take it over. */
#define BOX_LAYOUT 1

/* What rules can read, as 64-bit words. A header's first byte is a word's highest. */
enum box_word {
	/* The ifindex by which it came, above that by which it leaves. */
	WORD_INTERFACES,
	WORD_SUMMARY,
	WORD_NETWORK,
	/* The first bytes of the IP payload, and of the transport's. */
	WORD_TRANSPORT = WORD_NETWORK + 5,
	WORD_PAYLOAD = WORD_TRANSPORT + 8,
	/* One option at a time: its kind above its length, and its first eight bytes of data. */
	WORD_OPTION_HEAD = WORD_PAYLOAD + 8,
	WORD_OPTION_DATA,
	BOX_WORDS = 32,
};

#define PAYLOAD_BYTES 64
#define OPTION_BYTES 40

/* Where the parts of WORD_SUMMARY start. The first four have eight bits, and the others sixteen. */
enum summary_shift {
	/* How many of the first PAYLOAD_BYTES are there. */
	SUMMARY_PAYLOAD = 0,
	SUMMARY_IP_PAYLOAD = 8,
	/* An enum depth; and the same for the IP payload, in bytes. */
	SUMMARY_DEPTH = 16,
	SUMMARY_IP_DEPTH = 24,
	SUMMARY_FACTS = 32,
	SUMMARY_ETHERTYPE = 48,
};

/* How much of a packet the rules get to see. */
enum depth {
	DEPTH_NONE,
	DEPTH_HEADER,
	/* Plus one for each byte of payload. */
	DEPTH_OPTIONS,
	DEPTH_ALL = 255,
};

enum fact {
	/* The fixed header is whole. */
	FACT_IP = 1,
	FACT_TCP = 2,
	FACT_UDP = 4,
	FACT_ICMP = 8,
	/* The start of the IP payload is in this packet; and with it, a connection's key. */
	FACT_BODY = 0x10,
	FACT_FLOW = 0x20,
	/* It is of that protocol, or there is no telling. */
	FACT_MAYBE_TCP = 0x40,
	FACT_MAYBE_UDP = 0x80,
	FACT_MAYBE_ICMP = 0x100,
	FACT_OPTION = 0x200,
	FACT_END_OPTION = 0x400,
	FACT_NOP_OPTION = 0x800,
	FACT_MALFORMED = 0x1000,
	/* Two options may be of one kind. */
	FACT_REPEATS = 0x2000,
};

enum box_version {
	VERSION_IPV4,
	VERSION_IPV6,
	VERSION_OTHER,
	VERSION_COUNT,
};

/* Each version has these lists of hash tables. */
enum box_list {
	LIST_MAIN,
	/* Searched once for each TCP option. */
	LIST_OPTION,
	/* For packets that are cut short or malformed. */
	LIST_ODD,
	LIST_COUNT,
};

/* What some rule needs of a packet. */
enum box_need {
	NEED_PACKET = 1,
	NEED_OPTIONS = 2,
	NEED_PAYLOAD = 4,
	NEED_EGRESS = 8,
	NEED_CONNECTION = 16,
};

/*
 * An image is addressed by byte, and lies in the pages of one of two banks. It starts with a
 * box_header. Nothing in it crosses a page's end, and address 0 stands for none.
 */
#define BOX_PAGE_BYTES 0x800000
#define BOX_BANK_PAGES 64
/* The longest rule with all that follows it. A page has twice that to spare, for the verifier. */
#define RULE_BYTES 0x4000

#define LIST_TABLES 2048
#define TABLE_WORDS 6
#define TABLE_MULTIPLIER 0x9e3779b97f4a7c15
/* An entry lies at most this far behind the bucket that its hash names. */
#define TABLE_PROBES 64
/* With more CPUs than this, several share a stripe of hit counters. */
#define HIT_STRIPES 16

/*
 * A bucket is the upper half of a hash above a link. A link is the address of a rule, or one more
 * than that of a box_node.
 */
struct box_table {
	/* Their address above their number less one. */
	__u64 buckets;
	__u8 words[8];
	/* The first that is 0 ends them. */
	__u64 masks[TABLE_WORDS];
};

struct box_node {
	__u32 rule;
	__u32 next;
};

struct box_ledger {
	/* By slot, a rule's serial above its address. */
	__u32 directory;
	/* A row of `slots` counters for each stripe, and one more for the hits in earlier images.
	 */
	__u32 hits;
	__u32 slots;
	__u32 stripes;
};

#define MEMO_WORDS 12
/* Leaves room for a version, since each has keys of its own shape. */
#define GENERATION_STEP 4

/* All the bits that the rules of a main list read. */
struct memo_key {
	/* 0 where memos are not to be used. */
	__u64 length;
	__u8 words[16];
	__u64 masks[MEMO_WORDS];
	__u64 unused;
};

struct box_header {
	__u64 needs[VERSION_COUNT];
	__u64 lengths[VERSION_COUNT][LIST_COUNT];
	struct box_ledger ledger;
	/* Changes with the rules in force, after them. Never 0. */
	__u64 generation;
	__u64 unused;
	struct memo_key memo_keys[VERSION_COUNT];
	/* By kind, the option tables that have it: one past the last above the first. */
	__u64 option_tables[VERSION_OTHER][256];
	/* LIST_TABLES of struct box_table follow for each list. */
};

enum box_verdict {
	BOX_ACCEPTS = 1,
	BOX_DROPS = 2,
	/* The rule could apply, but the packet does not show whether it does. */
	BOX_DOUBTS = 4,
};

enum rule_flag {
	RULE_STATEFUL = 1,
	RULE_MAPS = 2,
	/* Its first check of options is for the one by which it was found. */
	RULE_ANCHORED = 4,
	RULE_EDITS_OPTIONS = 8,
	RULE_GROWS = 0x10,
	RULE_EDITS_PAYLOAD = 0x20,
	/* What the parse stage found may no longer be true. */
	RULE_RESHAPES = 0x40,
	/* It has up to SIMPLE_CHECKS of words, which all must hold, and they say all unless options
	 * repeat. */
	RULE_SIMPLE = 0x80,
};

/* Enough to apply a rule that only accepts or drops, without reading it. */
enum brief {
	BRIEF_SLOT = 0xffffff,
	/* From here up, its verdict if that is all and certain. */
	BRIEF_VERDICT_SHIFT = 28,
	BRIEF_STATEFUL = 0x1000000,
};

#define SIMPLE_CHECKS 8
#define RULE_CHECKS 160
#define RULE_OPTION_CHECKS 16
#define RULE_EDITS 32
#define CERTAIN 10000

/* Its checks of words follow it, then those of options, then its edits, then their blobs. */
struct box_rule {
	/* Orders the rewrites. Both are 0 while the rule is not in force. */
	__u32 rank;
	__u32 serial;
	/* See enum brief. */
	__u32 brief;
	__u16 chance;
	__u8 verdict;
	__u8 flags;
	__u16 word_checks;
	__u16 option_checks;
	__u32 edits;
	__u64 unused;
};

enum check_flag {
	/* Of words, which have no other flag: one must hold from each run that ends with this. */
	CHECK_ENDS_CLAUSE = 1,
	/* Of options: it holds if none of that kind passes, rather than if one does. */
	CHECK_NO_OPTION = 2,
	/* An option passes if its length or data fail. */
	CHECK_OTHER_DATA = 4,
};

/* It holds if (word & mask) - low <= span. */
struct box_check {
	__u8 word;
	__u8 flags;
	__u8 option_kind;
	/* 0 for any. */
	__u8 option_length;
	/* From the rule's start to the option's data after the first eight bytes, or 0. */
	__u32 blob;
	__u64 mask;
	__u64 low;
	__u64 span;
};

struct box_blob {
	__u64 words[PAYLOAD_BYTES / 8];
};

enum edit_kind {
	/* Sets the bits of `mask` in a word of the headers, counted from WORD_NETWORK. */
	EDIT_WORD,
	/* These overwrite with `length` bytes of the blob. */
	EDIT_IP_PAYLOAD,
	EDIT_PAYLOAD,
	/* The blob has a bit for each kind to remove; or it is the whole option. */
	EDIT_STRIP,
	EDIT_CHANGE_OPTION,
	EDIT_ADD_OPTION,
	/* `word` is an enum mapped_field, and `mask` the upper half of an IPv6 address. */
	EDIT_MAP,
};

enum mapped_field {
	MAPPED_SOURCE,
	MAPPED_DESTINATION,
	MAPPED_SOURCE_PORT,
	MAPPED_DESTINATION_PORT,
	MAPPED_SEQUENCE,
	MAPPED_ACKNOWLEDGEMENT,
	/* IPv4's ID, or IPv6's flow label. */
	MAPPED_LABEL,
	MAPPED_FIELDS = 8,
};

struct box_edit {
	__u8 kind;
	__u8 word;
	__u16 length;
	__u32 blob;
	__u64 mask;
	__u64 value;
	/* How many more values there are to choose from. */
	__u64 span;
};

#define CONNECTION_RULES 4
#define REWRITING_RULES 256

/* It stays the same from one image to the next. In a connection, `slot` is the whole brief. */
struct rule_name {
	__u32 slot;
	__u32 serial;
};

/* In a connection's key, `kind` tells an ICMP echo from its reply, and both ports are its ID. */
enum echo_kind {
	ECHO_REQUEST = 1,
	ECHO_REPLY,
};

/* TCP's own bits. A packet of another protocol counts as an ACK. */
enum seen_flag {
	SEEN_FIN = 1,
	SEEN_SYN = 2,
	SEEN_RST = 4,
	SEEN_ACK = 16,
};

enum direction_flag {
	DIRECTION_REPLY = 1,
	DIRECTION_MAPPED = 2,
	DIRECTION_LABELLED = 4,
};

/* One direction of a connection, under the key with which its packets arrive. */
struct direction {
	/* The other direction's key. Turned round, it is what this one's packets leave with. */
	struct flow_key twin;
	__u64 last_seen;
	/* The same in both directions; 0 while a CPU replaces or removes this one. */
	__u32 cookie;
	__u8 flags;
	__u8 seen;
	__u8 seen_by_twin;
	__u8 rule_count;
	__u32 sequence_offset;
	__u32 acknowledgement_offset;
	__u32 label_before;
	__u32 label_after;
	struct rule_name rules[CONNECTION_RULES];
};

enum box_timeout {
	TIMEOUT_ESTABLISHED,
	TIMEOUT_TCP,
	TIMEOUT_UDP,
	TIMEOUT_ICMP,
	TIMEOUT_COUNT,
};

struct box_state {
	/* The first page of the image that is in force. A packet reads it once. */
	__u64 bank;
	/* In jiffies. */
	__u64 timeouts[TIMEOUT_COUNT];
	__u64 most_directions;
	/* By these a later shunt knows the maps for those that it was told of. */
	__u64 layout;
	__u64 token;
	/* Written by packets, and so in a cache line of its own. */
	__u64 directions;
};

enum box_counter {
	COUNTER_FRAGMENTS,
	COUNTER_TABLE_FULL,
	COUNTER_NO_FREE_TUPLE,
	COUNTER_OVER_LIMITS,
	COUNTER_OPTIONS_LEFT_OUT,
	BOX_COUNTERS,
};

#define TRACED_RULES 15

/* The rules that a dry run has applied. */
struct box_trace {
	__u32 count;
	__u32 serials[TRACED_RULES];
};

/* How many directions one run of the sweeper looks at, at most. */
#define SWEEP_RUN 1024

enum box_knob {
	KNOB_MIDDLEBOX = 0x500,
	KNOB_SHARED_STRIPES,
};
