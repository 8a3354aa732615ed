/*
 * Remembers what rules, conntrack and routes together decided, as route_cache.h does for routes.
 *
 * The key has every bit that any rule reads, so a rule that looks at each packet is never skipped.
 * When an entry's stamp runs out, only its route is looked up again: what the rules said lasts for
 * as long as the packet leaves by the same port and the daemon sees no change.
 */
#pragma once

#include "helpers/bpf/conntrack.h"
#include "host/bpf/passage.h"
#include "host/bpf/route_cache.h"

/* By enum detail. */
union details {
	__u32 words[DETAIL_COUNT];
	__u64 pairs[DETAIL_COUNT / 2];
};

/* What a decision depends on beside the flow. */
struct particulars {
	union details details;
	struct connection connection;
};

/* How far a packet got. */
enum progress {
	PROGRESS_UNKNOWN,
	PROGRESS_BEFORE_ROUTING,
	PROGRESS_ROUTED,
};

struct decision {
	/* For a packet that is dropped, only the hop's MTU counts. */
	struct cached_route route;
	/* These two, `last_mark` and `wrapping` are for programs that follow stacks. */
	union origin origin;
	struct departure departure;
	union details details;
	__u32 last_mark;
	/* A reason; REASON_FAST if every rule lets the packet pass. */
	__u8 ruling;
	/* The packet got as far as conntrack, and no rule exempted it. */
	bool tracked;
	/* The counter is of packets that a rule sends to Linux. */
	bool defers;
	__u8 counted;
	__u32 counters[WALK_COUNTERS];
	/* What the ruling rests on: the epoch plus the image's serial, and the way out. */
	__u32 era;
	__u32 mark;
	__u16 egress_slot;
	__u16 progress;
	struct connection connection;
	struct wrapping wrapping;
} __attribute__((aligned(64)));

/* In pairs. Mappable only to align it; the loader sets the size. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct decision);
} decisions SEC(".maps");

static __always_inline __u32 decision_bits(void)
{
	return KNOB(KNOB_CACHE_BITS) - 1;
}

static __always_inline struct decision *decision_at(__u32 index)
{
	return bpf_map_lookup_elem(&decisions, &index);
}

/* Packets of one flow that differ in their details get different pairs. */
static __always_inline __u32 first_decision(const struct packet *packet,
					    const struct particulars *particulars)
{
	__u32 hash = packet->prefix.hash;

	if (particulars) {
		const __u64 *pairs = particulars->details.pairs;
		__u64 sum = pairs[0] + pairs[1] + pairs[2];

		hash += (sum ^ sum >> 32) * PROBE_MULTIPLIER >> 32;
	}
	return 2 * cache_pair_index(packet, hash, decision_bits());
}

/* Whatever its stamp. */
static __always_inline bool decision_is_about(const struct decision *entry, const struct flow *flow,
					      __u64 identity, const union origin *origin,
					      const struct particulars *particulars)
{
	__u64 difference = cache_difference(&entry->route, flow) |
			   (__u32)(entry->route.identity ^ identity) >> 8;

	if (origin)
		difference |= entry->origin.word ^ origin->word;
	if (!particulars)
		return !difference;
	for (int i = 0; i < DETAIL_COUNT / 2; i++)
		difference |= entry->details.pairs[i] ^ particulars->details.pairs[i];
	if (KNOB(KNOB_TRACK)) {
		const __u64 *known = (const __u64 *)&entry->connection;
		const __u64 *found = (const __u64 *)&particulars->connection;

		for (__u32 i = 0; i < sizeof(struct connection) / 8; i++)
			difference |= known[i] ^ found[i];
	}
	return !difference;
}

static __always_inline void decision_start(struct decision *entry, const struct flow *flow,
					   const struct particulars *particulars)
{
	cache_keep(&entry->route, flow, 0, REASON_FAST);
	entry->progress = PROGRESS_UNKNOWN;
	if (!particulars)
		return;
	entry->details = particulars->details;
	if (KNOB(KNOB_TRACK))
		entry->connection = particulars->connection;
}
