/* The rules' counters, which lie in their image. */
#pragma once

#include "helpers/bpf/classifier.h"
#include "host/bpf/decision_cache.h"

#define COUNTERS_IN_CELL (sizeof(struct cell) / sizeof(struct counter))

/*
 * Keeps in `decision` where this CPU has the counters that `walk` met. This and count_kept() are
 * global, so that the verifier goes through their loops once.
 */
__noinline int keep_counters(const struct walk *walk, __u32 first_cell, struct decision *decision)
{
	__u32 skipped;

	if (!walk || !decision)
		return 0;
	first_cell += bpf_get_smp_processor_id();
	skipped = decision->defers ? walk->counted - 1 : 0;
	decision->counted = walk->counted - skipped;
	for (__u32 i = 0; i < WALK_COUNTERS && i < decision->counted; i++) {
		__u64 at = skipped + i;
		__u32 number, cell;

		barrier_var(at);
		if (at >= WALK_COUNTERS)
			break;
		number = walk->counters[at];
		cell = first_cell + (number & ~COUNTS_PADDING) / COUNTERS_IN_CELL * KNOB(KNOB_CPUS);
		decision->counters[i] = cell * COUNTERS_IN_CELL |
					(number & (COUNTS_PADDING | (COUNTERS_IN_CELL - 1)));
	}
	return 0;
}

static __always_inline void count_rule(__u32 image, __u32 place, __u32 length, __u32 padded_length)
{
	struct counter *counter = image_cell(image, (place & ~COUNTS_PADDING) / COUNTERS_IN_CELL);

	if (unlikely(!counter))
		return;
	counter += place % COUNTERS_IN_CELL;
	counter->packets++;
	counter->bytes += place & COUNTS_PADDING ? padded_length : length;
}

static __always_inline void count_places(__u32 image, const __u32 *places, __u32 count, __u32 room,
					 __u32 length, __u32 padded_length)
{
#pragma nounroll
	for (__u32 i = 0; i < room && i < count; i++)
		count_rule(image, places[i], length, padded_length);
}

__noinline int count_kept(__u32 image, const struct decision *decision, __u32 length,
			  __u32 padded_length)
{
	if (decision)
		count_places(image, decision->counters, decision->counted, WALK_COUNTERS, length,
			     padded_length);
	return 0;
}

static __always_inline void count_rules(__u32 image, const struct decision *decision, __u32 length,
					__u32 padded_length)
{
	if (!KNOB(KNOB_DRY_RUN) && decision->counted)
		count_kept(image, decision, length, padded_length);
}
