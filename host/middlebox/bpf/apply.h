/* What follows from a rule that applies: a hit, a verdict, and a place among the rewrites. */
#pragma once

#include "host/middlebox/bpf/image.h"

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct box_trace);
} box_trace SEC(".maps");

static __always_inline void trace_rule(const struct box_rule *rule)
{
	struct box_trace *trace = only_entry(&box_trace);
	__u64 count = trace ? trace->count++ : TRACED_RULES;

	barrier_var(count);
	if (trace && count < TRACED_RULES)
		trace->serials[count] = rule->serial;
}

static __always_inline void count_hit(struct work *work, const struct box_header *header,
				      __u32 slot)
{
	__u64 *hits;

	if (unlikely(!work->stripe))
		work->stripe = bpf_get_smp_processor_id() % HIT_STRIPES + 1;
	hits = image_near(work, header,
			  header->ledger.hits +
				  ((work->stripe - 1) * header->ledger.slots + slot) * 8);
	if (hits && KNOB(KNOB_SHARED_STRIPES))
		__sync_fetch_and_add(hits, 1);
	else if (hits)
		++*hits;
}

/* A table names its rules from the latest back, so the last entry seldom has far to go. */
__noinline int box_sort_rewrites(void)
{
	struct work *work = own_work();

	if (!work)
		return 0;
#pragma nounroll
	for (int i = 1; i < REWRITING_RULES && i < work->start.rewrite_count; i++) {
		__u64 *later =
			&work->rewrites[below(work->start.rewrite_count - i, REWRITING_RULES)];
		__u64 *earlier =
			&work->rewrites[below(work->start.rewrite_count - i - 1, REWRITING_RULES)];
		__u64 entry = *later;

		if (*earlier >= entry)
			break;
		*later = *earlier;
		*earlier = entry;
	}
	return 0;
}

static __always_inline void note_rewrite(struct work *work, const struct box_rule *rule,
					 __u32 address)
{
	if (unlikely(work->start.rewrite_count >= REWRITING_RULES)) {
		work->start.is_over_limits = true;
		return;
	}
	work->start.wants |= rule->flags;
	work->rewrites[below(work->start.rewrite_count++, REWRITING_RULES)] =
		(__u64)rule->rank << 32 | address;
	if (work->start.rewrite_count > 1)
		box_sort_rewrites();
}

/* Returns its verdict. A later fragment has had its luck with the first. */
static __always_inline __u8 apply_rule(struct work *work, const struct box_header *header,
				       struct match match)
{
	__u8 verdict = match.brief >> BRIEF_VERDICT_SHIFT;
	const struct box_rule *rule;

	if (unlikely(verdict == BOX_DOUBTS))
		return verdict;
	if (!KNOB(KNOB_DRY_RUN)) {
		count_hit(work, header, match.brief & BRIEF_SLOT);
		if (verdict)
			return verdict;
	}
	rule = image_near(work, header, match.address);
	if (unlikely(!rule))
		return 0;
	if (KNOB(KNOB_DRY_RUN))
		trace_rule(rule);
	if (rule->edits && (!work->start.is_related || rule->flags & RULE_MAPS))
		note_rewrite(work, rule, match.address);
	if (unlikely(rule->chance < CERTAIN) && (work->start.fragment == FRAGMENT_FOLLOWER ||
						 bpf_get_prandom_u32() % CERTAIN >= rule->chance))
		return 0;
	return rule->verdict;
}

/* A stateful rule waits until the packet's connection is known. */
static __always_inline void note_match(struct work *work, const struct box_header *header,
				       struct match match)
{
	if (!(match.brief & BRIEF_STATEFUL))
		work->start.verdicts |= apply_rule(work, header, match);
	else if (work->start.opener_count < CONNECTION_RULES)
		work->openers[below(work->start.opener_count++, CONNECTION_RULES)] = match;
	else
		work->start.is_over_limits = true;
}
