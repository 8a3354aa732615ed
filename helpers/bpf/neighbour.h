/*
 * Keeps neighbours fresh. bpf_fib_lookup() uses a stale entry without marking it as used, so Linux
 * would never probe it. One packet through neigh_resolve_output() starts the probe, as it does
 * without shunt.
 */
#pragma once

#include "toolchain/include/base.h"
#include "helpers/bpf/abi.h"

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_NEIGHBOURS);
	__type(key, struct hop_key);
	__type(value, struct neighbour_use);
} neighbours SEC(".maps");

/* NULL for a neighbour that the daemon does not watch, which therefore must not be used. */
static __always_inline struct neighbour_use *neighbour_find(const struct hop_key *hop)
{
	return bpf_map_lookup_elem(&neighbours, hop);
}

static __always_inline bool neighbour_needs_nudge(const struct neighbour_use *use, __u64 now)
{
	return use->nudge_at && now >= use->nudge_at;
}

/* The daemon clears the mark once Linux probes; the repeat is for a nudge that got lost. */
static __always_inline void neighbour_nudged(struct neighbour_use *use, __u64 now)
{
	use->nudge_at = now + KNOB(KNOB_NUDGE_JIFFIES);
}
