/* The middlebox stage. It depends on neither the lease nor the generation. */
#pragma once

#include "host/middlebox/bpf/read.h"
#include "host/middlebox/bpf/rewrite.h"
#include "host/middlebox/bpf/search.h"

enum box_outcome {
	BOX_PASSED,
	BOX_DROPPED,
	/* It passes, but is no longer what the parse stage took it for. */
	BOX_RESHAPED,
};

static __always_inline bool is_rewritten(const struct work *work)
{
	return work->start.rewrite_count || work->start.fragment == FRAGMENT_FOLLOWER;
}

/* Returns whether the packet goes on. */
static __always_inline bool follow_rules(struct context *ctx, struct work *work)
{
	const struct box_header *header = box_header_of(work);

	if (unlikely(!header) || !read_frame(ctx, work, header))
		return !is_dropped(work);
	if (work->needs & NEED_EGRESS)
		work->key[WORD_INTERFACES] |= (__u32)box_find_egress(ctx, false);
	search(work, header);
	if (work->needs & NEED_CONNECTION && work->facts & FACT_FLOW &&
	    !(work->start.verdicts & BOX_DOUBTS) && !box_track(ctx))
		return false;
	if (is_dropped(work))
		return false;
	if (is_rewritten(work) && unlikely(!rewrite(ctx, work)))
		work->start.is_over_limits = true;
	return !work->start.is_over_limits;
}

/* `hash` is of its flow. */
__noinline int box_stage(struct context *ctx, __u32 hash)
{
	const struct box_state *state = KNOB(KNOB_MIDDLEBOX) ? only_entry(&box_state) : NULL;
	struct work *work;
	bool passes;

	work = state ? own_work() : NULL;
	if (unlikely(!work))
		return BOX_PASSED;
	barrier_var(work);
	work->hash = hash;
	work->bank = READ_ONCE(state->bank);
	__builtin_memset(&work->start, 0, sizeof(work->start));
	passes = follow_rules(ctx, work);
	if (unlikely(work->start.fragment == FRAGMENT_FIRST))
		box_leave_fate(!passes, passes && work->start.rewrite_count);
	if (likely(passes))
		return work->start.wants & RULE_RESHAPES ? BOX_RESHAPED : BOX_PASSED;
	if (work->start.verdicts & BOX_DOUBTS)
		count_event(COUNTER_FRAGMENTS);
	else if (work->start.is_over_limits)
		count_event(COUNTER_OVER_LIMITS);
	return BOX_DROPPED;
}
