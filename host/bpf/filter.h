/*
 * The filter stage: rules, conntrack and NAT around the route stage. It counts and changes nothing
 * until the packet's fate is sure, so that Linux can take any packet from the start.
 */
#pragma once

#include "helpers/bpf/handover.h"
#include "host/bpf/decide.h"
#include "host/bpf/forward.h"
#include "host/bpf/nat.h"

#define COUNTERS_IN_CELL (sizeof(struct cell) / sizeof(struct counter))

static __noinline void count_rules(void *image, const struct filter_header *header,
				   const struct decision *decision, __u32 length,
				   __u32 padded_length)
{
	__u32 first = header->first_counter_cell + bpf_get_smp_processor_id();

	for (__u32 i = 0; i < WALK_COUNTERS && i < decision->counted; i++) {
		__u32 number = decision->counters[i] & ~COUNTS_PADDING;
		struct counter *counter =
			image_cell(image, first + number / COUNTERS_IN_CELL * KNOB(KNOB_CPUS));

		if (!counter)
			break;
		counter += number % COUNTERS_IN_CELL;
		counter->packets++;
		counter->bytes += decision->counters[i] & COUNTS_PADDING ? padded_length : length;
	}
}

static __always_inline struct decision *decide_anew(struct xdp_md *ctx, struct inquiry *inquiry,
						    __u64 identity, __u32 index)
{
	struct question *question = &inquiry->question;
	struct decision *decision = decision_at(index);
	enum reason reason;

	if (!decision)
		return NULL;
	cache_count_miss(inquiry->packet.now, decision_bits());
	cache_keep(&decision->route, &question->flow, 0, REASON_FAST);
	decision->route.hop.mtu = 0;
	decision->details = question->details;
	decision->drops = decision->tracked = decision->defers = false;
	decision->counted = 0;
	if (KNOB(KNOB_TRACK))
		decision->connection = question->connection;

	reason = decide(ctx, index);
	/* A nudge is for this packet alone. */
	decision->route.identity = (reason == REASON_STALE_NEIGHBOUR ? 0 : identity) | (__u8)reason;
	/* Back to the packet as it came. */
	__builtin_memcpy(question->flow.addresses, decision->route.addresses,
			 sizeof(question->flow.addresses));
	question->flow.ports = decision->route.ports;
	return decision;
}

static __always_inline struct decision *find_decision(struct xdp_md *ctx,
						      const struct packet *packet,
						      struct inquiry *inquiry, __u32 serial)
{
	const struct question *question = &inquiry->question;
	const struct flow *flow = &question->flow;
	__u64 identity = cache_identity(packet, flow, question->plain) + ((__u64)serial << 32);
	__u32 index = first_decision(packet, &question->details);
	struct decision *first = decision_at(index), *second;

	if (!first || likely(decision_matches(first, question, identity)))
		return first;
	second = decision_at(index + 1);
	if (!second || decision_matches(second, question, identity))
		return second;
	inquiry->packet = *packet;
	inquiry->serial = serial;
	return decide_anew(ctx, inquiry, identity,
			   index + cache_is_current(&first->route, identity));
}

/* Completes a `question` whose flow is filled in. */
static __always_inline enum reason ask(struct xdp_md *ctx, const struct packet *packet,
				       const struct filter_header *header, __u8 family,
				       struct question *question, struct upkeep *upkeep)
{
	const __u64 *read_by_rules = (const __u64 *)header->details;
	struct segment_start segment = {};

	if (unlikely(packet->prefix.flags & PREFIX_FRAGMENT) && header->flags & FILTER_REASSEMBLES)
		return REASON_CONNTRACK_STATE;
	read_details(ctx, packet, &question->flow, family, &question->details, &segment);
	for (int i = 0; i < DETAIL_COUNT / 2; i++)
		question->details.pairs[i] &= read_by_rules[i];
	if (!KNOB(KNOB_TRACK))
		return header->flags & FILTER_TRACKS ? REASON_CATCHING_UP : REASON_FAST;

	question->connection = (struct connection){};
	if (!(header->flags & FILTER_TRACKS))
		return REASON_FAST;
	if (conntrack_is_reachable() && question->plain)
		connection_find(ctx, &question->flow, family, &segment, packet->now,
				&question->connection, upkeep);
	/* No rule can drop or exempt the packet first, so spare it the cache. */
	if (!header->segments[SEGMENT_BEFORE_TRACKING])
		return why_not_established(&question->connection);
	return REASON_FAST;
}

static __always_inline enum reason keep_up(struct xdp_md *ctx, const struct packet *packet,
					   const struct flow *flow, __u8 family,
					   const struct upkeep *upkeep, bool drops)
{
	if (unlikely(upkeep->window != WINDOW_FREE)) {
		/* A connection that is only ever dropped keeps its window check. */
		if (!drops && !KNOB(KNOB_DRY_RUN))
			ask_for_handover(flow, family, packet->prefix.hash, packet->now,
					 upkeep->window);
		if (upkeep->window == WINDOW_CHECKED)
			return REASON_CONNTRACK_HANDOVER;
	}
	if (unlikely(upkeep->timeout) && !KNOB(KNOB_DRY_RUN))
		connection_refresh(ctx, flow, family, upkeep->timeout);
	return REASON_FAST;
}

static __always_inline enum reason filter(struct xdp_md *ctx, const struct port *port,
					  struct packet *packet, __u8 family)
{
	__u32 padded_length = frame_length(ctx) - ETH_HLEN;
	struct inquiry *inquiry = own_inquiry();
	const struct filter_header *header;
	const struct decision *decision;
	void *image = current_image();
	struct upkeep upkeep = {};
	struct question *question;
	enum reason reason;
	bool tracked;

	header = image ? header_of(image, family) : NULL;
	if (unlikely(!header || !inquiry || header->flags & FILTER_ABSENT))
		return REASON_CATCHING_UP;
	question = &inquiry->question;
	reason = admit(ctx, port, packet, family, &question->flow, &question->plain)
			 ?: ask(ctx, packet, header, family, question, &upkeep);
	if (unlikely(reason))
		return reason;
	decision = find_decision(ctx, packet, inquiry, header->serial);
	if (unlikely(!decision))
		return REASON_CATCHING_UP;

	if (unlikely(packet->length > decision->route.hop.mtu)) {
		if (decision->defers && !KNOB(KNOB_DRY_RUN))
			count_rules(image, header, decision, packet->length, padded_length);
		return (__u8)decision->route.identity;
	}
	tracked = KNOB(KNOB_TRACK) && conntrack_is_reachable() && decision->tracked;
	if (tracked) {
		reason = keep_up(ctx, packet, &question->flow, family, &upkeep, decision->drops);
		if (unlikely(reason))
			return reason;
	}

	if (decision->drops) {
		packet->verdict = XDP_DROP;
		reason = REASON_DROPPED;
	} else {
		reason = transmit(ctx, packet, &decision->route.hop, family);
		if (unlikely(reason))
			return reason;
		if (tracked)
			translate(ctx, &decision->connection, family, question->flow.protocol);
	}
	if (decision->counted && !KNOB(KNOB_DRY_RUN))
		count_rules(image, header, decision, packet->length, padded_length);
	return reason;
}

static __noinline enum reason filter_ipv4(struct xdp_md *ctx, const struct port *port,
					  struct packet *packet)
{
	return filter(ctx, port, packet, AF_INET);
}

static __noinline enum reason filter_ipv6(struct xdp_md *ctx, const struct port *port,
					  struct packet *packet)
{
	return filter(ctx, port, packet, AF_INET6);
}
