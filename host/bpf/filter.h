/*
 * The filter stage: rules, conntrack and NAT around the route stage. It counts and changes nothing
 * until the packet's fate is sure, so that Linux can take any packet from the start.
 */
#pragma once

#include "helpers/bpf/handover.h"
#include "host/bpf/decide.h"
#include "host/bpf/forward.h"
#include "host/bpf/nat.h"
#include "host/bpf/rule_counters.h"

/* With none of these, rules read nothing but the flow. */
#define BEYOND_THE_FLOW (FILTER_DETAILS | FILTER_REASSEMBLES | FILTER_TRACKS | FILTER_ABSENT)

/* `particulars` is NULL if rules read none. */
static __always_inline struct decision *find_decision(struct xdp_md *ctx, struct packet *packet,
						      const struct flow *flow, bool plain,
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
	if (unlikely(!decision_is_about(first, flow, identity, particulars))) {
		decision = decision_at(++index);
		if (!decision)
			return NULL;
		known = decision_is_about(decision, flow, identity, particulars);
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
	}
	inquiry->packet.now = packet->now;
	inquiry->packet.epoch = packet->epoch;
	inquiry->packet.length = packet->length;
	inquiry->flow = *flow;
	inquiry->plain = plain;

	/* The low byte is the reason. A nudge is for this packet alone. */
	decision->route.identity = identity | (__u8)decide(ctx, image, index);
	if ((__u8)decision->route.identity == REASON_STALE_NEIGHBOUR)
		decision->route.identity -= 1ull << 32;
	return decision;
}

static __always_inline enum reason read_particulars(struct xdp_md *ctx, const struct packet *packet,
						    const struct flow *flow, bool plain,
						    const struct filter_header *header,
						    struct inquiry *inquiry)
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
	inquiry->upkeep = (struct upkeep){};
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

static __always_inline enum reason keep_up(struct xdp_md *ctx, const struct packet *packet,
					   const struct flow *flow, const struct upkeep *upkeep,
					   bool drops)
{
	if (unlikely(upkeep->window != WINDOW_FREE)) {
		/* A connection that is only ever dropped keeps its window check. */
		if (!drops && !KNOB(KNOB_DRY_RUN))
			ask_for_handover(flow, packet->prefix.hash, packet->now, upkeep->window);
		if (upkeep->window == WINDOW_CHECKED)
			return REASON_CONNTRACK_HANDOVER;
	}
	if (unlikely(upkeep->timeout) && !KNOB(KNOB_DRY_RUN))
		connection_refresh(ctx, flow, upkeep->timeout);
	return REASON_FAST;
}

static __always_inline enum reason filter(struct xdp_md *ctx, const struct port *port,
					  struct packet *packet, __u8 family)
{
	__u32 padded_length = frame_length(ctx) - ETH_HLEN;
	struct inquiry *inquiry = NULL;
	const struct filter_header *header;
	const struct decision *decision;

	bool plain, tracked;
	enum reason reason;
	struct flow flow;
	__u32 image;

	if (unlikely(!(READ_ONCE(port_family(port, family)->flags) & ROUTE_FILTERED)))
		return port_family(port, family)->ingress_hold ?: REASON_CATCHING_UP;
	image = current_image();
	header = header_of(image, family);
	if (unlikely(!header))
		return REASON_CATCHING_UP;
	reason = admit(ctx, port, packet, family, &flow, &plain);
	if (unlikely(reason))
		return reason;
	if (unlikely(header->flags & BEYOND_THE_FLOW)) {
		inquiry = own_inquiry();
		if (unlikely(!inquiry))
			return REASON_CATCHING_UP;
		reason = read_particulars(ctx, packet, &flow, plain, header, inquiry);
		if (unlikely(reason))
			return reason;
	}
	decision = find_decision(ctx, packet, &flow, plain, inquiry ? &inquiry->particulars : NULL,
				 image, header->serial);
	if (unlikely(!decision))
		return REASON_CATCHING_UP;

	if (unlikely(packet->length > decision->route.hop.mtu)) {
		if (decision->defers)
			count_rules(image, decision, packet->length, padded_length);
		return (__u8)decision->route.identity;
	}
	tracked = KNOB(KNOB_TRACK) && conntrack_is_reachable() && inquiry && decision->tracked;
	if (tracked) {
		reason = keep_up(ctx, packet, &flow, &inquiry->upkeep,
				 decision->ruling == REASON_DROPPED);
		if (unlikely(reason))
			return reason;
	}

	reason = decision->ruling;
	if (unlikely(reason)) {
		packet->verdict = XDP_DROP;
	} else {
		reason = transmit(ctx, packet, &decision->route.hop, family);
		if (unlikely(reason))
			return reason;
		if (tracked)
			translate(ctx, &decision->connection, family, flow.protocol);
	}
	count_rules(image, decision, packet->length, padded_length);
	return reason;
}
