/* Finds a packet's connection, and follows its TCP flags. */
#pragma once

#include "host/middlebox/bpf/apply.h"
#include "host/middlebox/bpf/quote.h"
#include "host/middlebox/bpf/table.h"

static __always_inline __u8 flags_of(const struct work *work)
{
	return work->facts & FACT_TCP ? work->body[13] & (SEEN_FIN | SEEN_SYN | SEEN_RST | SEEN_ACK)
				      : SEEN_ACK;
}

static __always_inline void make_flow_key(struct work *work)
{
	start_key(&work->flow, work->network, is_ipv4(work));
	finish_transport_key(&work->flow, work->body, work->protocol, is_ipv4(work));
}

static __always_inline bool is_newcomer(const struct work *work, __u32 address)
{
	for (int i = 0; i < CONNECTION_RULES && work->members[i].address; i++) {
		if (work->members[i].address == address)
			return false;
	}
	return true;
}

/* The count comes last, so a packet on another CPU sees the rule whole or not at all. */
static __always_inline bool add_member(struct direction *direction, const struct box_rule *rule)
{
	__u32 count = direction->rule_count;

	for (__u32 i = 0; i < CONNECTION_RULES && i < count; i++) {
		if (direction->rules[i].serial == rule->serial)
			return true;
	}
	if (count >= CONNECTION_RULES)
		return false;
	direction->rules[below(count, CONNECTION_RULES)] =
		(struct rule_name){rule->brief, rule->serial};
	barrier();
	direction->rule_count = count + 1;
	return true;
}

__noinline int box_apply_stateful(__u32 address, __u32 brief)
{
	struct work *work = own_work();
	const struct box_header *header = work ? box_header_of(work) : NULL;

	if (header)
		work->start.stateful_verdicts |=
			apply_rule(work, header, (struct match){address, brief});
	return 0;
}

/* For a rule that matches a packet of an open connection. Returns whether it is new to that. */
__noinline int box_join(__u32 address)
{
	struct work *work = own_work();
	const struct box_rule *rule = work ? image_at(work, address) : NULL;
	const struct box_header *header = rule ? box_header_of(work) : NULL;
	struct direction *direction;

	/* A rule for malformed options has a second address. */
	if (!header || rule->flags & RULE_MAPS ||
	    !is_newcomer(work,
			 address_of(work, header, (struct rule_name){rule->brief, rule->serial})))
		return false;
	direction =
		work->start.is_related || KNOB(KNOB_DRY_RUN) ? NULL : find_direction(&work->flow);
	if (direction && !add_member(direction, rule))
		work->start.is_over_limits = true;
	direction = direction ? find_twin(direction) : NULL;
	if (direction)
		add_member(direction, rule);
	return true;
}

/* A SYN after the end starts the connection anew, with the mapping that it had. */
static __always_inline void follow_flags(struct direction *direction, __u8 flags)
{
	bool restarts = flags == SEEN_SYN && is_closing(direction);
	__u64 now = bpf_jiffies64();
	struct direction *twin;

	if (direction->last_seen != now)
		direction->last_seen = now;
	if (likely(!(flags & ~direction->seen) && !restarts))
		return;
	if (restarts)
		direction->seen = direction->seen_by_twin = 0;
	direction->seen |= flags;
	twin = find_twin(direction);
	if (!twin)
		return;
	twin->seen_by_twin = direction->seen;
	if (restarts)
		twin->seen = 0;
}

/* A connection that has ended is no way in for a new one from its far end. */
static __always_inline bool is_stranger(const struct work *work, struct direction *direction)
{
	struct direction *twin;

	if (likely(flags_of(work) != SEEN_SYN || !(direction->flags & DIRECTION_REPLY) ||
		   !is_closing(direction)))
		return false;
	if (!work->start.opener_count || KNOB(KNOB_DRY_RUN))
		return true;
	twin = find_twin(direction);
	direction->last_seen = 0;
	if (twin)
		twin->last_seen = 0;
	return true;
}

/* Returns whether `flow` is of a live connection, whose rules are then in `members`. */
__noinline int box_find_connection(void)
{
	struct work *work = own_work();
	struct direction *direction = work ? find_direction(&work->flow) : NULL;

	if (!direction || !is_alive(work, direction) || is_stranger(work, direction))
		return false;
	if (!work->start.is_related && !KNOB(KNOB_DRY_RUN))
		follow_flags(direction, flags_of(work));
	work->start.is_mapped = direction->flags & DIRECTION_MAPPED;
	if (work->start.is_mapped)
		__builtin_memcpy(&work->direction, direction, offsetof(struct direction, rules));
	return true;
}

static __always_inline bool find_connection(struct context *ctx, struct work *work)
{
	if (unlikely(is_icmp_error(work)) && box_key_of_quote(ctx)) {
		work->start.is_related = true;
		if (box_find_connection())
			return true;
		work->start.is_related = false;
	}
	make_flow_key(work);
	return box_find_connection();
}

static __always_inline void apply_connection(struct work *work)
{
#pragma nounroll
	for (int i = 0; i < CONNECTION_RULES && work->members[i].address; i++)
		box_apply_stateful(work->members[i].address, work->members[i].brief);
#pragma nounroll
	for (int i = 0; i < CONNECTION_RULES && i < work->start.opener_count; i++) {
		if (unlikely(work->openers[i].address != work->members[0].address) &&
		    box_join(work->openers[i].address))
			box_apply_stateful(work->openers[i].address, work->openers[i].brief);
	}
}
