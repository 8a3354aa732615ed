/*
 * Routing from port to port, without the cost of following stacks. It decides first and changes the
 * frame last, so Linux gets the rest untouched.
 */
#pragma once

#include "host/bpf/custom.h"
#include "host/bpf/filter.h"
#include "host/bpf/rewrite.h"
#include "host/bpf/xdp/frame.h"

/* `judgement` is NULL where there are no rules. */
static __always_inline enum reason transmit(struct xdp_md *ctx, struct packet *packet,
					    const struct next_hop *hop, __u8 family,
					    const struct judgement *judgement)
{
	struct departure departure = {.slot = hop->slot,
				      .flags = hop->padded ? DEPARTURE_PADDED : 0};
	enum reason reason = start_departure(ctx, packet, &departure, ETH_HLEN + packet->length);

	if (unlikely(reason))
		return reason;
	if (judgement)
		offer_shortcut(packet, family, &departure, judgement);
	else if (family == AF_INET && wants_shortcut(packet))
		keep_shortcut(packet->shortcut - 1, packet->slot, &departure, hop, 0);
	take_hop(ctx, hop->macs, family);
	packet->slot = departure.slot;
	return REASON_FAST;
}

/*
 * Fills in `hop`, and returns the reason to count for packets longer than its MTU. That stays 0
 * where the flow is Linux's. A `plain` packet is one whose ports the flow dissector would find.
 */
static __always_inline enum reason resolve(struct xdp_md *ctx, const struct port *in,
					   const struct packet *packet, const struct flow *flow,
					   bool plain, struct next_hop *hop)
{
	struct inquiry *room = own_inquiry();

	hop->mtu = 0;
	if (!room)
		return REASON_CATCHING_UP;
	room->way = (struct way){};
	return find_way(ctx, in, flow, plain, 0, &room->way, &room->spare)
		       ?: take_way(&room->way, packet, hop);
}

static __always_inline enum reason forward(struct xdp_md *ctx, const struct port *port,
					   struct packet *packet, __u8 family)
{
	struct cached_route *route;
	struct cache_pair *pair;
	enum reason reason;
	struct flow flow;
	__u64 identity;
	bool plain;

	reason = READ_ONCE(port_family(port, family)->ingress_hold);
	if (unlikely(reason))
		return reason;
	reason = is_for(ctx, port) ? admit(ctx, packet, family, false, &flow, &plain)
				   : REASON_OTHER_MAC;
	if (unlikely(reason))
		return reason;

	pair = cache_pair_of(packet);
	if (unlikely(!pair))
		return REASON_CATCHING_UP;
	identity = cache_identity(packet, &flow, plain);
	route = &pair->ways[0];
	if (unlikely(!cache_matches(route, &flow, identity)) &&
	    !cache_matches(++route, &flow, identity)) {
		cache_count_miss(packet, KNOB(KNOB_CACHE_BITS));
		route = cache_victim(pair, identity);
		reason = resolve(ctx, port, packet, &flow, plain, &route->hop);
		/* A nudge is for this packet alone. */
		cache_keep(route, &flow, reason == REASON_STALE_NEIGHBOUR ? 0 : identity, reason);
	} else {
		packet->is_cached = true;
	}

	if (unlikely(packet->length > route->hop.mtu))
		return (__u8)route->identity;
	return pass_middle(ctx, packet, route->hop.slot, false)
		       ?: transmit(ctx, packet, &route->hop, family, NULL);
}

static __always_inline enum reason filter_and_forward(struct xdp_md *ctx, const struct port *port,
						      struct packet *packet, __u8 family)
{
	const struct decision *decision;
	struct judgement judgement;
	enum reason reason;

	if (unlikely(!(READ_ONCE(port_family(port, family)->flags) & ROUTE_FILTERED)))
		return port_family(port, family)->ingress_hold ?: REASON_CATCHING_UP;
	if (unlikely(!is_for(ctx, port)))
		return REASON_OTHER_MAC;
	reason = judge(ctx, packet, family, NULL, &judgement);
	if (unlikely(reason))
		return reason;

	decision = judgement.decision;
	if (KNOB(KNOB_STAGES_AT_MIDDLE) && decision->progress != PROGRESS_BEFORE_ROUTING) {
		reason = pass_middle(ctx, packet, decision->egress_slot, true);
		if (reason)
			return reason;
	}
	reason = decision->ruling;
	if (unlikely(reason)) {
		packet->verdict = XDP_DROP;
	} else {
		reason = transmit(ctx, packet, &decision->route.hop, family, &judgement);
		if (unlikely(reason))
			return reason;
		if (judgement.tracked)
			translate(ctx, &decision->connection, family, packet->prefix.protocol);
	}
	count_rules(judgement.image, decision, packet->length, judgement.padded_length);
	return reason;
}
