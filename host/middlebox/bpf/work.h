/*
 * One packet on its way through the middlebox. All of it lives in a map: the pipeline leaves little
 * stack, and the verifier goes once through each global function, whatever the others have stored.
 */
#pragma once

#include "toolchain/include/base.h"
#include "helpers/bpf/abi.h"
#include "host/middlebox/bpf/abi.h"

#define NETWORK_WORDS 5
#define TCP_FIXED_BYTES 20
/* The longest TCP header and the payload behind it; or an ICMP error with all that is undone. */
#define BODY_BYTES 128
#define MOST_OPTIONS (OPTION_BYTES / 2)
#define SPARE_OFFSET 32
#define MAYBE_ANY (FACT_MAYBE_TCP | FACT_MAYBE_UDP | FACT_MAYBE_ICMP)

enum fragment_place {
	FRAGMENT_NONE,
	FRAGMENT_FIRST,
	/* Its first is known. */
	FRAGMENT_FOLLOWER,
	FRAGMENT_ORPHAN,
};

/* What a first fragment leaves for the others. */
struct fate {
	__u64 seen_at;
	__u32 covered;
	__u16 verdicts;
	__u16 wants;
	__u64 written[NETWORK_WORDS];
	__u64 network[NETWORK_WORDS];
};

struct match {
	__u32 address;
	__u32 brief;
};

#define MEMO_RULES 3

/* Up to four words of key share the first cache line. */
struct memo {
	/* Plus the version. */
	__u32 generation;
	__u32 count;
	struct match matches[MEMO_RULES];
	__u64 key[MEMO_WORDS];
};

struct choice {
	__u64 rank;
	__u64 upper;
	__u64 low;
	__u64 span;
};

union option {
	struct {
		__u8 kind;
		__u8 length;
	};
	__u64 words[OPTION_BYTES / 8];
};

struct work {
	/* These start as 0 for each packet. */
	struct {
		__u8 verdicts;
		/* Those of its connection, or of the rules that would open one. */
		__u8 stateful_verdicts;
		/* The flags of the rules that rewrite it. */
		__u8 wants;
		__u8 fragment;
		__u8 option_count;
		__u8 opener_count;
		__u8 is_over_limits;
		/* It is an ICMP error about the connection. */
		__u8 is_related;
		__u16 rewrite_count;
		__u8 is_mapped;
		/* A routing header names the address that the transport's checksum covers. */
		__u8 ends_elsewhere;
		/* It is cut short or malformed, and has yet to meet the list for that. */
		__u8 is_odd;
		/* How many of its options the search has taken up. */
		__u8 pass;
		/* What it matches in the main list goes into `memo`. */
		__u16 is_noting;
		__u64 link;
	} __attribute__((aligned(8))) start;
	__u32 bank;
	__u32 hash;
	__u8 version;
	__u8 protocol;
	__u16 facts;
	__u32 needs;
	/* One more than this CPU's stripe, once that is known. */
	__u32 stripe;
	__u16 network_offset;
	__u16 body_offset;
	/* The control word of the first VLAN tag. */
	__u16 tag;
	/* Of the transport header with its options; and how much of the body has been copied. */
	__u8 header_length;
	__u8 loaded;
	__u32 body_length;
	__u32 table;
	__u32 tables_end;
	/* Of `body`. The last is room for a place that the verifier is not to follow. */
	__u8 option_offsets[SPARE_OFFSET + 1];
	__u64 key[BOX_WORDS];
	/* As on the wire. The body has room behind it, for whole words at any offset. */
	union {
		struct {
			__u64 network[NETWORK_WORDS];
			__u8 body[2 * BODY_BYTES];
		};
		struct iphdr ipv4;
		struct ipv6hdr ipv6;
		__u64 headers[NETWORK_WORDS + BODY_BYTES / 8];
	};
	/* The bits that rules have set, in the first eight of `headers`. */
	__u64 written[8];
	/* The sums from before the rewrites. */
	__u64 network_sum, address_sum, body_sum;
	/* The checksum is left to the device, and held this. */
	bool is_unfinished;
	__u16 unfinished_sum;

	struct flow_key flow;
	struct direction direction;
	/* The stateful rules that match, and those of the connection. */
	struct match openers[CONNECTION_RULES];
	struct match members[CONNECTION_RULES];
	struct memo memo;
	/* Each a rank above an address, the highest first. */
	__u64 rewrites[REWRITING_RULES];

	struct direction reply;
	struct flow_key swept;
	struct choice choices[MAPPED_FIELDS];
	__u32 dice;

	struct flow_key fragment_key;
	__u32 fragment_offset;
	struct fate fate;

	union option options[32];
	/* What the options take, and may take; and whether they have left their places. */
	__u32 option_bytes, option_room;
	bool is_repacked, is_resizable;
	__u8 packed[3 * OPTION_BYTES] __attribute__((aligned(8)));
	struct bpf_fib_lookup fib;
	__u32 moved;
	__u8 chunk[1024] __attribute__((aligned(8)));
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct work);
} box_work SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct box_state);
} box_state SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, BOX_COUNTERS);
	__type(key, __u32);
	__type(value, __u64);
} box_counters SEC(".maps");

/* NULL in a program without the middlebox, which spares older verifiers every function of it. */
static __always_inline struct work *own_work(void)
{
	return KNOB(KNOB_MIDDLEBOX) ? only_entry(&box_work) : NULL;
}

static __always_inline void count_event(__u32 counter)
{
	__u64 *count = KNOB(KNOB_DRY_RUN) ? NULL : bpf_map_lookup_elem(&box_counters, &counter);

	if (count)
		++*count;
}

/* An index that the verifier sees to be below `limit`, a power of two. */
static __always_inline __u64 below(__u64 index, __u64 limit)
{
	barrier_var(index);
	return index & (limit - 1);
}

static __always_inline __u64 at_most(__u64 number, __u64 limit)
{
	return number < limit ? number : limit;
}

/* By way of `void`, or the compiler reads it byte by byte. */
#define BODY(work, type, offset)                                                                   \
	(*(type *)((void *)(work) + offsetof(struct work, body) + below(offset, BODY_BYTES)))

/* The mask of the first `bytes` of a word as it lies in memory; `bytes` may be any number. */
static __always_inline __u64 leading_bytes(__s64 bytes)
{
	return bytes <= 0 ? 0 : bytes >= 8 ? ~0ull : bpf_cpu_to_be64(~(~0ull >> bytes * 8));
}

static __always_inline bool is_ipv4(const struct work *work)
{
	return work->version == VERSION_IPV4;
}

static __always_inline bool is_dropped(const struct work *work)
{
	__u8 verdicts = work->start.verdicts | work->start.stateful_verdicts;

	return verdicts & BOX_DOUBTS || verdicts == BOX_DROPS || work->start.is_over_limits;
}
