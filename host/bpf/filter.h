/*
 * The filter stage: rules, conntrack and NAT around the route stage. It counts and changes nothing
 * until the packet's fate is sure, so that Linux can take any packet from the start.
 */
#pragma once

#include "helpers/bpf/handover.h"
#include "host/bpf/decide.h"
#include "host/bpf/admit.h"
#include "host/bpf/exit.h"
#include "host/bpf/nat.h"
#include "host/bpf/rule_counters.h"
#include "host/bpf/shortcut.h"

/* With none of these, rules read nothing but the flow. */
#define BEYOND_THE_FLOW (FILTER_DETAILS | FILTER_REASSEMBLES | FILTER_TRACKS | FILTER_ABSENT)

/* `particulars` is NULL if rules read none. */
static __always_inline struct decision *find_decision(struct context *ctx, struct packet *packet,
						      const struct flow *flow, bool plain,
						      const union origin *origin,
						      const struct particulars *particulars,
						      __u32 image, __u32 serial)
{
	__u64 identity = cache_identity(packet, flow, plain) + ((__u64)serial << 32);
	__u32 index = first_decision(packet, particulars);
	struct decision *first = decision_at(index), *decision = first;
	struct inquiry *inquiry;
	bool known = true;

	if (unlikely(!first))
		return NULL;
	if (unlikely(!decision_is_about(first, flow, identity, origin, particulars))) {
		decision = decision_at(++index);
		if (!decision)
			return NULL;
		known = decision_is_about(decision, flow, identity, origin, particulars);
	}
	if (likely(known && cache_is_current(&decision->route, identity))) {
		packet->is_cached = true;
		return decision;
	}

	inquiry = own_inquiry();
	if (!inquiry)
		return NULL;
	if (!known) {
		if (!cache_is_current(&first->route, identity))
			decision = first, index--;
		cache_count_miss(packet, decision_bits());
		decision_start(decision, flow, particulars);
		decision->origin = origin ? *origin : (union origin){.device = packet->slot};
	}
	inquiry->packet.now = packet->now;
	inquiry->packet.epoch = packet->epoch;
	inquiry->packet.length = packet->length;
	inquiry->flow = *flow;
	inquiry->plain = plain;

	/* The low byte is the reason. A nudge is for this packet alone. */
	decision->route.identity = identity | (__u8)decide(ctx, image, index);
	if (origin) {
		inquiry->packet.slot = packet->slot;
		inquiry->packet.prefix.hash = packet->prefix.hash;
		find_exit(ctx, index);
	}
	if ((__u8)decision->route.identity == REASON_STALE_NEIGHBOUR)
		decision->route.identity -= 1ull << 32;
	return decision;
}

static __always_inline enum reason
read_particulars(struct context *ctx, const struct packet *packet, const struct flow *flow,
		 bool plain, const struct filter_header *header, struct inquiry *inquiry)
{
	const __u64 *read_by_rules = (const __u64 *)header->details;
	struct particulars *out = &inquiry->particulars;

	if (unlikely(header->flags & (FILTER_ABSENT | (KNOB(KNOB_TRACK) ? 0 : FILTER_TRACKS))))
		return REASON_CATCHING_UP;
	if (unlikely(packet->prefix.flags & PREFIX_FRAGMENT) && header->flags & FILTER_REASSEMBLES)
		return REASON_CONNTRACK_STATE;
	read_details(ctx, packet, flow, &out->details, &inquiry->segment);
	for (int i = 0; i < DETAIL_COUNT / 2; i++)
		out->details.pairs[i] &= read_by_rules[i];
	if (!KNOB(KNOB_TRACK))
		return REASON_FAST;

	out->connection = (struct connection){};

	if (!(header->flags & FILTER_TRACKS))
		return REASON_FAST;
	if (conntrack_is_reachable() && plain)
		connection_find(ctx, flow, &inquiry->segment, packet->now, &out->connection,
				&inquiry->upkeep);
	/* No rule can drop or exempt the packet first, so spare it the cache. */
	if (!header->segments[SEGMENT_BEFORE_TRACKING])
		return why_not_established(&out->connection);
	return REASON_FAST;
}

static __always_inline enum reason keep_up(struct context *ctx, const struct packet *packet,
					   const struct flow *flow, struct upkeep *upkeep,
					   bool drops)
{
	if (unlikely(upkeep->window != WINDOW_FREE)) {
		/* A connection that is only ever dropped keeps its window check. */
		if (!drops && !KNOB(KNOB_DRY_RUN))
			ask_for_handover(flow, packet->prefix.hash, packet->now, upkeep->window);
		if (upkeep->window == WINDOW_CHECKED && !KNOB(KNOB_SHADOW))
			return REASON_CONNTRACK_HANDOVER;
	}
	if (unlikely(upkeep->timeout) && !KNOB(KNOB_DRY_RUN))
		connection_refresh(ctx, flow, upkeep);
	return REASON_FAST;
}

struct judgement {
	/* Its ruling is REASON_FAST or REASON_DROPPED. */
	const struct decision *decision;
	__u32 image;
	__u32 padded_length;
	bool tracked;
};

static __always_inline void offer_shortcut(const struct packet *packet, __u8 family,
					   const struct departure *departure,
					   const struct judgement *judgement)
{
	if (family == AF_INET && wants_shortcut(packet))
		keep_judged(packet->shortcut - 1, packet->slot, *(const __u64 *)departure,
			    judgement->image, judgement->decision);
}

/*
 * Fills in `out`, or returns the reason to leave the packet to Linux. `origin` is NULL in programs
 * that do not follow stacks; those that do come here without rules too, for the route alone.
 */
static __always_inline enum reason judge(struct context *ctx, struct packet *packet, __u8 family,
					 const union origin *origin, struct judgement *out)
{
	const struct decision *decision;
	struct inquiry *inquiry = NULL;
	__u32 image = 0, serial = 0;
	enum reason reason;
	struct flow flow;
	bool plain;

	out->padded_length = whole_length(ctx) - ETH_HLEN;
	reason = admit(ctx, packet, family, false, &flow, &plain);
	if (unlikely(reason))
		return reason;
	if (!origin || KNOB(KNOB_FILTER)) {
		const struct filter_header *header;

		image = current_image();
		header = header_of(image, family);
		if (unlikely(!header))
			return REASON_CATCHING_UP;
		serial = header->serial;
		if (unlikely(header->flags & BEYOND_THE_FLOW)) {
			inquiry = own_inquiry();
			if (unlikely(!inquiry))
				return REASON_CATCHING_UP;
			reason = read_particulars(ctx, packet, &flow, plain, header, inquiry);
			if (unlikely(reason))
				return reason;
		}
	}
	decision = find_decision(ctx, packet, &flow, plain, origin,
				 inquiry ? &inquiry->particulars : NULL, image, serial);
	if (unlikely(!decision))
		return REASON_CATCHING_UP;

	if (unlikely(wire_length(ctx, packet) > decision->route.hop.mtu)) {
		if (decision->defers)
			count_rules(image, decision, packet->length, out->padded_length);
		/* Never 0, which the verifier cannot tell. */
		return (__u8)decision->route.identity ?: REASON_CATCHING_UP;
	}
	out->decision = decision;
	out->image = image;
	out->tracked = KNOB(KNOB_TRACK) && conntrack_is_reachable() && inquiry && decision->tracked;
	if (!out->tracked)
		return REASON_FAST;
	return keep_up(ctx, packet, &flow, &inquiry->upkeep, decision->ruling == REASON_DROPPED);
}
