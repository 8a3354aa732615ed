/*
 * Remembers what rules, conntrack and routes together decided, as route_cache.h does for routes.
 *
 * The key has every bit that any rule reads, so a rule that looks at each packet is never skipped.
 */
#pragma once

#include "helpers/bpf/conntrack.h"
#include "host/bpf/route_cache.h"

/* By enum detail. */
union details {
	__u32 words[DETAIL_COUNT];
	__u64 pairs[DETAIL_COUNT / 2];
};

/* What the cache is asked. */
struct question {
	struct flow flow;
	union details details;
	struct connection connection;
	bool plain;
};

struct decision {
	/* For a packet that is dropped, only the hop's MTU counts. */
	struct cached_route route;
	union details details;
	bool drops;
	/* The packet got as far as conntrack, and no rule exempted it. */
	bool tracked;
	/* The counters are of packets that a rule sends to Linux. */
	bool defers;
	__u8 counted;
	__u32 counters[WALK_COUNTERS];
	struct connection connection;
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
					    const union details *details)
{
	__u64 sum = details->pairs[0] + details->pairs[1] + details->pairs[2];
	__u32 hash = packet->prefix.hash + ((sum ^ sum >> 32) * PROBE_MULTIPLIER >> 32);

	return 2 * cache_pair_index(hash, packet->now, decision_bits());
}

static __always_inline bool decision_matches(const struct decision *entry,
					     const struct question *question, __u64 identity)
{
	const __u64 *known = (const __u64 *)&entry->connection;
	const __u64 *found = (const __u64 *)&question->connection;
	__u64 difference = 0;

	if (!cache_matches(&entry->route, &question->flow, identity))
		return false;
	for (int i = 0; i < DETAIL_COUNT / 2; i++)
		difference |= entry->details.pairs[i] ^ question->details.pairs[i];
	if (KNOB(KNOB_TRACK)) {
		for (__u32 i = 0; i < sizeof(struct connection) / 8; i++)
			difference |= known[i] ^ found[i];
	}
	return !difference;
}
