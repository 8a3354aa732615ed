/*
 * The stages in the kernel's order: VLAN, bridge, tunnel, filter and route, and down again. A frame
 * loses its tag and its outer headers on the way up, and gets them back if it goes to Linux.
 */
#pragma once

#include "host/bpf/arrival.h"
#include "host/bpf/custom.h"
#include "host/bpf/filter.h"
#include "host/bpf/guard.h"
#include "host/bpf/rewrite.h"

/* What a bridge, its ARP proxy or br_netfilter may look into. */
static __always_inline bool concerns_bridges(__be16 type)
{
	switch (bpf_ntohs(type)) {
	case ETH_P_IP:
	case ETH_P_IPV6:
	case ETH_P_ARP:
	case ETH_P_RARP:
	case ETH_P_8021Q:
	case ETH_P_8021AD:
	case ETH_P_PPP_SES:
	case ETH_P_MRP:
	case ETH_P_CFM:
		return true;
	default:
		return false;
	}
}

static __always_inline enum reason bridge_on(struct context *ctx, struct packet *packet,
					     const struct departure *departure, bool is_trimmed)
{
	__u32 used = is_trimmed ? ETH_HLEN + packet->length : whole_length(ctx);
	enum reason reason = pass_middle(ctx, packet, departure->slot, false)
				     ?: start_departure(ctx, packet, departure, used);

	if (unlikely(reason))
		return reason;
	if (wants_shortcut(packet))
		keep_shortcut(packet->shortcut - 1, packet->slot, departure, NULL,
			      is_trimmed ? 0 : SHORTCUT_KEEPS_PADDING);
	finish_departure(ctx, packet, departure, 0);
	packet->slot = departure->slot;
	return REASON_FAST;
}

static __always_inline enum reason pass_other(struct context *ctx, struct packet *packet,
					      const union origin *origin,
					      const struct departure *bridged)
{
	__be16 *type = frame_start(ctx) + 2 * ETH_ALEN;

	if (!KNOB(KNOB_BRIDGE) || !(origin->flags & ORIGIN_BRIDGED) ||
	    (void *)(type + 1) > frame_end(ctx) || concerns_bridges(*type))
		return why_not_routable(ctx);
	return check_hidden_state(ctx, packet, NULL) ?: bridge_on(ctx, packet, bridged, false);
}

static __always_inline enum reason send_judged(struct context *ctx, struct packet *packet,
					       __u8 family, const struct judgement *judgement,
					       const struct departure *bridged)
{
	const struct decision *decision = judgement->decision;
	__u16 flags = decision->departure.flags;
	struct departure departure = flags & DEPARTURE_AS_BRIDGED ? *bridged : decision->departure;
	enum reason reason = start_departure(ctx, packet, &departure, ETH_HLEN + packet->length);

	if (unlikely(reason))
		return reason;
	offer_shortcut(packet, family, &departure, judgement);
	if (likely(!(flags & (DEPARTURE_AS_BRIDGED | DEPARTURE_REBRIDGED))))
		take_hop(ctx, decision->route.hop.macs, family);
	else if (flags & DEPARTURE_REBRIDGED)
		readdress(ctx, &decision->route.hop);
	if (judgement->tracked)
		translate(ctx, &decision->connection, family, packet->prefix.protocol);
	if (KNOB(KNOB_ENCAPSULATE) && flags & DEPARTURE_TUNNEL)
		encapsulate(ctx, packet, &decision->wrapping, family);
	finish_departure(ctx, packet, &departure, decision->last_mark);
	packet->slot = departure.slot;
	return REASON_FAST;
}

/* The slot of the device that a bridge or a route has chosen, also if a rule then drops the frame.
 */
static __always_inline __u32 chosen_slot(const struct decision *decision,
					 const struct departure *bridged)
{
	if (decision->departure.flags & DEPARTURE_AS_BRIDGED)
		return bridged->slot;
	return decision->ruling ? decision->egress_slot : decision->route.hop.slot;
}

/* A hold is for programs without the filter stage if `filtered` is set. */
static __always_inline enum reason check_hold(enum reason hold, bool filtered)
{
	return !KNOB(KNOB_FILTER) ? hold : likely(filtered) ? REASON_FAST : hold ?: REASON_CATCHING_UP;
}

static __always_inline enum reason pass_ip(struct context *ctx, struct packet *packet, __u8 family,
					   const union origin *origin,
					   const struct departure *bridged)
{
	const struct port *device = port_at(origin->device);
	bool called = KNOB(KNOB_BRIDGE) && is_called(origin, family);
	struct judgement judgement;
	struct port_family settings;
	enum reason reason;

	if (unlikely(!device))
		return REASON_CATCHING_UP;
	*(__u64 *)&settings = READ_ONCE(*(const __u64 *)port_family(device, family));
	if (KNOB(KNOB_BRIDGE) && origin->flags & ORIGIN_BRIDGED) {
		if (!called || !settings.bridging_hold) {
			struct flow flow;
			bool plain;

			/* br_validate_ipv4() cuts off the padding. */
			return admit(ctx, packet, family, true, &flow, &plain)
				       ?: bridge_on(ctx, packet, bridged, called);
		}
		reason = KNOB(KNOB_FILTER) && settings.flags & ROUTE_BRIDGING_FILTERED
				 ? REASON_FAST
				 : settings.bridging_hold;
	} else if (!(family == AF_INET ? KNOB(KNOB_ROUTE_IPV4) : KNOB(KNOB_ROUTE_IPV6))) {
		return is_for(ctx, device) ? REASON_FORWARDING_OFF : REASON_OTHER_MAC;
	} else {
		reason = check_hold(settings.ingress_hold, settings.flags & ROUTE_FILTERED)
				 ?: is_for(ctx, device) ? REASON_FAST
							: REASON_OTHER_MAC;
	}
	if (unlikely(reason))
		return reason;
	if (KNOB(KNOB_FILTER) && unlikely(called && origin->flags & ORIGIN_TAGGED))
		return REASON_FIREWALL;

	reason = judge(ctx, packet, family, origin, &judgement);
	if (unlikely(reason))
		return reason;
	if (KNOB(KNOB_STAGES_AT_MIDDLE) &&
	    judgement.decision->progress != PROGRESS_BEFORE_ROUTING) {
		reason = pass_middle(ctx, packet, chosen_slot(judgement.decision, bridged),
				     KNOB(KNOB_FILTER));
		if (reason)
			return reason;
	}
	reason = judgement.decision->ruling;
	if (unlikely(reason)) {
		packet->verdict = VERDICT_DROP;
	} else {
		reason = send_judged(ctx, packet, family, &judgement, bridged);
		if (unlikely(reason))
			return reason;
	}
	if (KNOB(KNOB_FILTER))
		count_rules(judgement.image, judgement.decision, packet->length,
			    judgement.padded_length);
	return reason;
}

static __always_inline enum reason pass_untagged(struct context *ctx, const struct port *port,
						 struct packet *packet)
{
	union origin origin = {.device = packet->slot};
	const struct prefix *prefix = &packet->prefix;
	struct departure bridged = {};
	bool unwrapped = false;
	enum reason reason;

	if (KNOB(KNOB_BRIDGE) | KNOB(KNOB_VLAN) && (packet->tag || port->layer.master)) {
		const struct arrival *arrival = arrive(ctx, packet);

		if (unlikely(!arrival || arrival->reason))
			return arrival ? arrival->reason : REASON_NOT_IP;
		origin = arrival->origin;
		bridged = arrival->departure;
	} else if (unlikely(packet->tag)) {
		return REASON_VLAN;
	}
	if (origin.flags & ORIGIN_BRIDGED) {
		if (unlikely(whole_length(ctx) > (__u64)ETH_HLEN + bridged.mtu) &&
		    !is_segmented(ctx))
			return REASON_TOO_BIG;
	} else if (KNOB(KNOB_TUNNEL_PORT)) {
		unwrapped = decapsulate(ctx, packet, &origin);
		if (unwrapped)
			packet->shortcut = NO_SHORTCUT;
	}

	if (unlikely(prefix->l3_offset != ETH_HLEN ||
		     !(prefix->flags & (PREFIX_IPV4 | PREFIX_IPV6))))
		reason = pass_other(ctx, packet, &origin, &bridged);
	else if (prefix->flags & PREFIX_IPV4)
		reason = pass_ip(ctx, packet, AF_INET, &origin, &bridged);
	else
		reason = pass_ip(ctx, packet, AF_INET6, &origin, &bridged);
	if (unlikely(reason) && unwrapped)
		restore_wrapping(ctx);
	return reason;
}

static __always_inline enum reason pass_stack(struct context *ctx, const struct port *port,
					      struct packet *packet)
{
	enum reason reason;

	packet->now = bpf_jiffies64();
	reason = guard(packet->now, &packet->epoch) ?: take_tag(ctx, packet);
	if (unlikely(reason))
		return reason;
	reason = pass_untagged(ctx, port, packet);
	if (unlikely(reason))
		restore_tag(ctx, packet);
	return reason;
}
