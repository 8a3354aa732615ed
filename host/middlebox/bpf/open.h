/* Opens a connection, with a reply tuple that no other has. */
#pragma once

#include "host/middlebox/bpf/track.h"

#define MOST_ATTEMPTS 256
/* After so many ports, a range of addresses goes on to its next. */
#define PORTS_FOR_AN_ADDRESS 64
#define SWEPT_FOR_EACH 4
#define SWEPT_WHEN_FULL 32

/* Makes the rule the new connection's, and lets it map what no later rule does. */
__noinline int box_enrol(__u32 address)
{
	struct work *work = own_work();
	const struct box_rule *rule = work ? image_at(work, address) : NULL;
	const struct box_edit *edit;

	if (!rule)
		return 0;
	add_member(&work->direction, rule);
	edit = edits_of(rule);
#pragma nounroll
	for (int i = 0; i < RULE_EDITS && i < (int)rule->edits; i++, edit++) {
		struct choice *choice = &work->choices[below(edit->word, MAPPED_FIELDS)];

		if (edit->kind != EDIT_MAP || choice->rank > rule->rank)
			continue;
		*choice = (struct choice){rule->rank, edit->mask, edit->value, edit->span};
		work->direction.flags |= DIRECTION_MAPPED;
	}
	return 0;
}

/* A remainder by 0, which is what a span of all values gives, is the number itself. */
static __always_inline __u64 choose(const struct choice *choice, __u64 number)
{
	__u64 values = choice->span + 1;

	barrier_var(values);
	return choice->low + number % values;
}

static __always_inline __u32 label_of(const struct work *work, const void *ip)
{
	return is_ipv4(work) ? bpf_ntohs(((const struct iphdr *)ip)->id)
			     : bpf_ntohl(*(const __be32 *)ip) & 0xfffff;
}

/* All that does not depend on which tuples are free. */
__noinline int box_begin_connection(void)
{
	struct work *work = own_work();
	struct direction *direction;
	const struct choice *choices;

	if (!work)
		return 0;
	direction = &work->direction;
	choices = work->choices;
	*direction = (struct direction){.last_seen = bpf_jiffies64(), .seen = flags_of(work)};
	direction->cookie = bpf_get_prandom_u32() | 1;
	for (int i = 0; i < MAPPED_FIELDS; i++)
		work->choices[i].rank = 0;
#pragma nounroll
	for (int i = 0; i < CONNECTION_RULES && i < work->start.opener_count; i++)
		box_enrol(work->openers[i].address);
	work->dice = bpf_get_prandom_u32();
	if (choices[MAPPED_SEQUENCE].rank)
		direction->sequence_offset =
			choose(&choices[MAPPED_SEQUENCE], bpf_get_prandom_u32());
	if (choices[MAPPED_ACKNOWLEDGEMENT].rank)
		direction->acknowledgement_offset =
			choose(&choices[MAPPED_ACKNOWLEDGEMENT], bpf_get_prandom_u32());
	if (choices[MAPPED_LABEL].rank) {
		direction->flags |= DIRECTION_LABELLED;
		direction->label_before = label_of(work, work->network);
		direction->label_after = choose(&choices[MAPPED_LABEL], bpf_get_prandom_u32());
	}
	work->start.is_mapped = direction->flags & DIRECTION_MAPPED;
	return 0;
}

/* A small range is tried in order, so that its last port is found too. */
static __always_inline void choose_port(const struct work *work, const struct choice *choice,
					__u32 attempt, __be16 *port)
{
	if (choice->rank)
		*port = bpf_htons(choose(choice, choice->span < MOST_ATTEMPTS
							 ? (__u64)work->dice + attempt
							 : bpf_get_prandom_u32()));
}

static __always_inline void choose_address(const struct work *work, const struct choice *choice,
					   __u64 number, __be32 *address)
{
	if (choice->rank && is_ipv4(work)) {
		address[0] = bpf_htonl(choose(choice, number));
	} else if (choice->rank) {
		((__be64 *)address)[0] = bpf_cpu_to_be64(choice->upper);
		((__be64 *)address)[1] = bpf_cpu_to_be64(choose(choice, number));
	}
}

static __always_inline __u64 span_of(const struct work *work, enum mapped_field field)
{
	return work->choices[field].rank ? work->choices[field].span : 0;
}

/*
 * Chooses the reply tuple, and returns whether another attempt could give another. One host keeps
 * to one address of a range, while that has ports.
 */
__noinline int box_choose_tuple(__u32 attempt)
{
	struct work *work = own_work();
	const __u64 *source;
	struct flow_key *twin;
	__u64 ports, number;

	if (!work)
		return false;
	twin = &work->direction.twin;
	turn_key(twin, &work->flow);
	choose_port(work, &work->choices[MAPPED_SOURCE_PORT], attempt, &twin->destination_port);
	choose_port(work, &work->choices[MAPPED_DESTINATION_PORT], attempt, &twin->source_port);
	if (twin->kind && attempt && work->start.is_mapped)
		twin->source_port = twin->destination_port = bpf_get_prandom_u32();

	ports = span_of(work, MAPPED_SOURCE_PORT) | span_of(work, MAPPED_DESTINATION_PORT) |
		twin->kind;
	source = (const __u64 *)work->flow.source;
	number = source[0] * TABLE_MULTIPLIER ^ source[1];
	number = (number ^ number >> 32) * TABLE_MULTIPLIER >> 32;
	number += ports && attempt < PORTS_FOR_AN_ADDRESS ? 0
		  : ports                                 ? bpf_get_prandom_u32()
							  : attempt;
	choose_address(work, &work->choices[MAPPED_SOURCE], number, twin->destination);
	choose_address(work, &work->choices[MAPPED_DESTINATION], number, twin->source);

	work->reply = work->direction;
	work->reply.twin = work->flow;
	work->reply.flags |= DIRECTION_REPLY;
	work->reply.seen_by_twin = work->direction.seen;
	work->reply.seen = 0;
	work->reply.sequence_offset = -work->direction.acknowledgement_offset;
	work->reply.acknowledgement_offset = -work->direction.sequence_offset;
	work->reply.label_before = work->direction.label_after;
	work->reply.label_after = work->direction.label_before;
	return work->start.is_mapped &&
	       (ports | span_of(work, MAPPED_SOURCE) | span_of(work, MAPPED_DESTINATION));
}

static __always_inline bool is_same_key(const struct flow_key *one, const struct flow_key *other)
{
	__u64 difference = 0;

	for (int i = 0; i < FLOW_KEY_WORDS; i++)
		difference |= ((const __u64 *)one)[i] ^ ((const __u64 *)other)[i];
	return !difference;
}

/* The reply tuple may be taken by another CPU that is opening this very connection. */
__noinline int box_share_opening(void)
{
	struct work *work = own_work();
	const struct direction *reply = work ? find_direction(&work->direction.twin) : NULL;

	if (!reply || !reply->cookie || !(reply->flags & DIRECTION_REPLY) ||
	    !is_same_key(&reply->twin, &work->flow))
		return false;
	work->direction.cookie = reply->cookie;
	work->direction.sequence_offset = -reply->acknowledgement_offset;
	work->direction.acknowledgement_offset = -reply->sequence_offset;
	work->direction.label_after = reply->label_before;
	return true;
}

/* Lets a reply entry die whose original was not placed, unless another CPU has placed that. */
__noinline int box_abandon_opening(void)
{
	struct work *work = own_work();
	struct direction *reply = work ? find_twin(&work->direction) : NULL;

	if (reply && !find_twin(reply))
		reply->last_seen = 0;
	return 0;
}

static __always_inline void sweep(int entries)
{
#pragma nounroll
	for (int i = 0; i < entries && !KNOB(KNOB_DRY_RUN); i++) {
		if (!box_sweep_one())
			break;
	}
}

/* The reply comes first, since it holds the tuple. */
static __always_inline enum placing place_connection(struct work *work)
{
	enum placing outcome = PLACE_TAKEN;

#pragma nounroll
	for (int attempt = 0; attempt < MOST_ATTEMPTS; attempt++) {
		bool has_more = box_choose_tuple(attempt);

		outcome =
			is_same_key(&work->flow, &work->direction.twin) ? PLACED : box_place(true);
		if (outcome == PLACE_TAKEN && box_share_opening())
			outcome = PLACED;
		if (outcome != PLACE_BUSY && (outcome != PLACE_TAKEN || !has_more))
			break;
	}
	if (outcome != PLACED)
		return outcome;
#pragma nounroll
	for (int attempt = 0; attempt < MOST_ATTEMPTS; attempt++) {
		outcome = box_place(false);
		if (outcome != PLACE_BUSY)
			break;
	}
	if (outcome == PLACED)
		return PLACED;
	box_abandon_opening();
	return outcome == PLACE_TAKEN && box_find_connection() ? PLACED : outcome;
}

__noinline int box_place_connection(void)
{
	struct work *work = own_work();

	return work ? place_connection(work) : PLACE_FAILED;
}

/* Returns whether the packet has its connection now. */
static __always_inline bool open_connection(void)
{
	const struct box_state *state = only_entry(&box_state);
	enum placing outcome;

	if (state && 2 * state->directions > state->most_directions)
		sweep(SWEPT_FOR_EACH);
	box_begin_connection();
	outcome = box_place_connection();
	if (outcome == PLACE_FULL) {
		sweep(SWEPT_WHEN_FULL);
		outcome = box_place_connection();
	}
	if (outcome != PLACED)
		count_event(outcome == PLACE_FULL     ? COUNTER_TABLE_FULL
			    : outcome == PLACE_FAILED ? COUNTER_OVER_LIMITS
						      : COUNTER_NO_FREE_TUPLE);
	return outcome == PLACED;
}

/* Returns whether the packet has the connection that it needs, if any. */
__noinline int box_track(struct context *ctx)
{
	struct work *work = own_work();

	if (unlikely(!work))
		return false;
	if (likely(find_connection(ctx, work))) {
		apply_connection(work);
		return true;
	}
#pragma nounroll
	for (int i = 0; i < CONNECTION_RULES && i < work->start.opener_count; i++)
		box_apply_stateful(work->openers[i].address, work->openers[i].brief);
	/* What another rule drops opens nothing. */
	if (!work->start.opener_count ||
	    (is_dropped(work) && !(work->start.stateful_verdicts & BOX_DROPS)))
		return true;
	/* Nor has an error any replies, and it must not leave with an address that is to be mapped.
	 */
	return is_icmp_error(work) ? !(work->start.wants & RULE_MAPS) : open_connection();
}
