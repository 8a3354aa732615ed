/* Takes a packet that the cache does not know through Linux's hooks, without touching it. */
#pragma once

#include "helpers/bpf/classifier.h"
#include "host/bpf/descent.h"
#include "host/bpf/hook.h"
#include "host/bpf/ipv4.h"
#include "host/bpf/ipv6.h"
#include "host/bpf/key.h"
#include "host/bpf/resolve.h"
#include "host/bpf/route_traits.h"
#include "host/bpf/rule_counters.h"

/* What would not fit the stack. */
struct inquiry {
	struct particulars particulars;
	struct segment_start segment;
	struct upkeep upkeep;
	/* The rest is for decide(), which translates the flow as it goes. */
	struct flow flow;
	/* Only its time, epoch, length, slot and hash. */
	struct packet packet;
	struct way way;
	struct bpf_fib_lookup spare;
	struct descent descent;
	/* The slot of the interface that rules take for the ingress one. */
	__u32 named_in;

	bool plain;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct inquiry);
} inquiries SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct walk);
} walks SEC(".maps");

struct journey {
	struct context *ctx;
	const struct port *in;
	__u32 image;
	const struct filter_header *header;
	struct inquiry *inquiry;
	struct walk *walk;
	struct decision *decision;
};

static __always_inline struct inquiry *own_inquiry(void)
{
	return only_entry(&inquiries);
}

static __always_inline const struct filter_header *header_of(__u32 image, __u8 family)
{
	return image_cell(image, family == AF_INET6);
}

static __noinline enum reason walk_segment(const struct journey *journey, __u32 link)
{
	__u32 wanted = journey->header->traits & ROUTE_TRAITS;
	struct walk *walk = journey->walk;
	__u32 result;

	if (unlikely(wanted)) {
		const struct port *in = port_at(journey->inquiry->named_in);

		if (!in)
			return REASON_CATCHING_UP;
		walk->key[KEY_TRAITS] = (walk->key[KEY_TRAITS] & ~ROUTE_TRAITS) |
					route_traits(journey->ctx, in, &journey->inquiry->flow,
						     wanted, &journey->inquiry->spare);
	}
	for (int i = KEY_MEMO; i < KEY_MEMO_END; i++)
		walk->key[i] = 0;

	result = classify(journey->image, walk, link);
	journey->decision->defers = result == SEGMENT_DEFERS;
	if (result == SEGMENT_ACCEPTS)
		return REASON_FAST;
	if (result == SEGMENT_DROPS)
		return REASON_DROPPED;
	return result == SEGMENT_DEFERS ? REASON_FIREWALL : REASON_RULE_LIMIT;
}

static __always_inline enum reason cross(const struct journey *journey, enum segment segment)
{
	__u32 link = journey->header->segments[segment];

	return link ? walk_segment(journey, link) : REASON_FAST;
}

/* `side` is 0 for the source and 1 for the destination. */
static __always_inline void translate_key(const struct journey *journey, int side)
{
	const struct connection *connection = &journey->decision->connection;
	struct flow *flow = &journey->inquiry->flow;
	const __u32 *from = (const __u32 *)connection->addresses;
	__u32 *to = (__u32 *)flow->addresses;

	if (flow->family == AF_INET)
		to[side] = from[side];
	else
		copy_address(to + 4 * side, from + 4 * side, AF_INET6);
	((__be16 *)&flow->ports)[side] = ((const __be16 *)&connection->ports)[side];
	key_put_addresses(journey->walk->key, flow);
	journey->walk->key[KEY_TRANSPORT] = bpf_ntohl(flow->ports);
}

static __always_inline enum reason why_not_established(const struct connection *connection)
{
	if (connection->standing == STANDING_ESTABLISHED)
		return REASON_FAST;
	return connection->standing == STANDING_EXTENDED ? REASON_CONNTRACK_EXTENSION
							 : REASON_CONNTRACK_STATE;
}

static __always_inline enum reason track(const struct journey *journey)
{
	const struct connection *connection = &journey->decision->connection;
	__u32 *key = journey->walk->key;

	if (!(journey->header->flags & FILTER_TRACKS) || key[KEY_CT_STATE] == CT_STATE_UNTRACKED)
		return REASON_FAST;
	if (connection->standing != STANDING_ESTABLISHED)
		return why_not_established(connection);
	/* Its translation lapsed with the last NAT chain. */
	if (connection->status & (IPS_SRC_NAT | IPS_DST_NAT) &&
	    !(journey->header->flags & FILTER_TRANSLATES))
		return REASON_CONNTRACK_STATE;
	journey->decision->tracked = true;
	key_track(key, &journey->inquiry->flow, connection);
	return REASON_FAST;
}

/* Not inlined, since Linux 6.1 has no stack to spare. */
static __noinline enum reason barred_destination(const struct flow *flow)
{
	const struct route_limit *limit = route_limit_of(flow);

	return limit && !limit->length ? limit->reason : REASON_FAST;
}

static __always_inline enum reason translate_destination(const struct journey *journey)
{
	const struct flow *flow = &journey->inquiry->flow;
	const struct decision *decision = journey->decision;

	if (!decision->tracked || !translates_destination(&decision->connection))
		return REASON_FAST;
	/* __xfrm_policy_check() goes by the address from before. */
	if (port_family(journey->in, flow->family)->flags & ROUTE_HAS_LIMITS) {
		enum reason reason = barred_destination(flow);

		if (reason)
			return reason;
	}
	translate_key(journey, 1);
	if (flow->family == AF_INET ? ipv4_is_special(flow_source(flow)[1])
				    : ipv6_is_special((const void *)&flow->addresses[2]))
		return REASON_SPECIAL_ADDRESS;
	return REASON_FAST;
}

static __always_inline enum reason translate_source(const struct journey *journey, __u32 ifindex)
{
	const struct connection *connection = &journey->decision->connection;

	if (!journey->decision->tracked)
		return REASON_FAST;
	if (connection->masqueraded_on && connection->masqueraded_on != ifindex)
		return REASON_CONNTRACK_STATE;
	if (translates_source(connection))
		translate_key(journey, 0);
	return REASON_FAST;
}

static __always_inline bool has_new_destination(const struct journey *journey)
{
	const struct flow *flow = &journey->inquiry->flow;
	const __u64 *before = journey->decision->route.addresses;

	if (flow->family == AF_INET)
		return flow_source(flow)[1] != ((const __u32 *)before)[1];
	return flow->addresses[2] != before[2] || flow->addresses[3] != before[3];
}

/* br_nf_pre_routing_finish(), up to its route lookup. */
static __noinline enum reason leave_bridge_prerouting(const struct journey *journey)
{
	struct decision *decision = journey->decision;
	const union origin *origin = &decision->origin;
	struct way *way = &journey->inquiry->way;
	__u8 family = journey->inquiry->flow.family;

	if (!is_called(origin, family))
		return REASON_FAST;
	way->rebridges = has_new_destination(journey);
	if (way->rebridges)
		return origin->bridge == origin->device &&
				       port_family(journey->in, family)->flags & ROUTE_FILTERED
			       ? REASON_FAST
			       : REASON_FIREWALL;
	if (origin->flags & ORIGIN_BRIDGED) {
		decision->departure.flags = DEPARTURE_AS_BRIDGED;
		way->slot = origin->bridge;
	}
	return REASON_FAST;
}

static __noinline enum reason route_marked(const struct journey *journey)
{
	struct inquiry *inquiry = journey->inquiry;
	bool marks = port_family(journey->in, inquiry->flow.family)->flags & ROUTE_MARK_RULES;

	return find_way(journey->ctx, journey->in, &inquiry->flow, inquiry->plain,
			marks ? journey->decision->mark : 0, &inquiry->way, &inquiry->spare);
}

/* What Linux does between its prerouting and forward hooks. */
static __always_inline enum reason choose_way(const struct journey *journey)
{
	struct decision *decision = journey->decision;
	struct way *way = &journey->inquiry->way;
	enum reason reason;

	*way = (struct way){.stacked = KNOB(KNOB_STACKED)};
	decision->departure.flags = 0;
	if (!KNOB(KNOB_BRIDGE) || !journey->header)
		return route_marked(journey);
	reason = leave_bridge_prerouting(journey);
	if (reason || decision->departure.flags)
		return reason;
	reason = route_marked(journey);
	if (reason || !way->rebridges)
		return reason;
	if (way->slot != decision->origin.bridge)
		return decision->origin.flags & ORIGIN_BRIDGED ? REASON_FIREWALL : REASON_FAST;
	/* It would also pass a copy up, which IP then routes. */
	if (journey->in->layer.flags & LAYER_PROMISCUOUS)
		return REASON_FIREWALL;
	decision->departure.flags = DEPARTURE_REBRIDGED;
	return REASON_FAST;
}

static __always_inline enum reason cross_all(const struct journey *journey)
{
	const struct way *way = &journey->inquiry->way;
	struct decision *decision = journey->decision;
	const struct port *out;
	enum reason reason;

	decision->progress = PROGRESS_BEFORE_ROUTING;
	reason = cross(journey, SEGMENT_BEFORE_TRACKING) ?: track(journey) ?:
		 cross(journey, SEGMENT_BEFORE_DNAT) ?: translate_destination(journey) ?:
		 cross(journey, SEGMENT_BEFORE_ROUTING);
	if (reason)
		return reason;

	decision->progress = PROGRESS_UNKNOWN;
	decision->mark = journey->walk->key[KEY_MARK];
	reason = choose_way(journey);
	out = reason ? NULL : port_at(way->slot);
	if (!out)
		return reason ?: REASON_EGRESS_DEVICE;

	decision->progress = PROGRESS_ROUTED;
	decision->egress_slot = way->slot;
	journey->inquiry->named_in = decision->origin.device;
	key_put_port(&journey->walk->key[KEY_IN], journey->in);
	key_put_port(&journey->walk->key[KEY_OUT], out);
	if (decision->departure.flags)
		journey->walk->key[KEY_TRAITS] |= TRAIT_BRIDGED;
	else
		key_take_hop(journey->walk->key, journey->inquiry->flow.family);
	return cross(journey, SEGMENT_BEFORE_SNAT) ?: translate_source(journey, out->ifindex) ?:
	       cross(journey, SEGMENT_LAST);
}

static __always_inline bool is_dhcp(const struct cached_route *route, const struct flow *flow)
{
	return flow->family == AF_INET && flow->protocol == IPPROTO_UDP &&
	       is_dhcp_port(((const __be16 *)&route->ports)[1]);
}

static __always_inline void apply_rules(const struct journey *journey)
{
	struct inquiry *inquiry = journey->inquiry;
	struct decision *decision = journey->decision;
	bool called = KNOB(KNOB_BRIDGE) && is_called(&decision->origin, inquiry->flow.family);
	struct walk *walk = journey->walk;
	const struct port *in;
	enum reason reason;

	decision->tracked = decision->defers = false;
	walk->counted = walk->labelled = 0;
	/* br_netfilter runs prerouting before a VLAN device on the bridge gets the frame. */
	inquiry->named_in = called ? decision->origin.bridge : decision->origin.device;
	in = port_at(inquiry->named_in) ?: journey->in;
	key_start(walk->key, &inquiry->flow, &decision->details, in, inquiry->packet.length);
	if (called)
		walk->key[KEY_TRAITS] |= TRAIT_FROM_BRIDGE;
	reason = cross_all(journey);
	/* Fetched again, since keeping them across the calls would take stack. */
	walk = READ_ONCE(journey->walk);
	decision = READ_ONCE(journey->decision);
	inquiry = READ_ONCE(journey->inquiry);
	keep_counters(walk, journey->header->first_counter_cell, decision);

	/* A rule has changed the connection's mark, which only Linux can store. */
	if ((reason == REASON_FAST || reason == REASON_DROPPED) && decision->tracked &&
	    walk->key[KEY_CT_MARK] != decision->connection.mark)
		reason = REASON_CONNECTION_MARK;
	if (reason == REASON_DROPPED && is_dhcp(&decision->route, &inquiry->flow))
		reason = REASON_FIREWALL;
	/* The bridge may drop it, or wait for its neighbour, before a rule counts it. */
	if (reason == REASON_DROPPED && decision->progress == PROGRESS_ROUTED &&
	    decision->departure.flags & DEPARTURE_REBRIDGED)
		reason = REASON_FIREWALL;
	decision->last_mark = walk->key[KEY_MARK];
	decision->ruling = reason;
}

/* If not, the flow is as it was. If so, the way is filled in for a packet that gets that far. */
static __always_inline bool ruling_stands(const struct journey *journey, __u32 era)
{
	const struct decision *decision = journey->decision;
	struct flow *flow = &journey->inquiry->flow;

	if (decision->progress == PROGRESS_UNKNOWN || decision->era != era ||
	    journey->header->traits & ROUTE_TRAITS)
		return false;
	if (decision->progress == PROGRESS_BEFORE_ROUTING ||
	    (!translate_destination(journey) && !choose_way(journey) &&
	     journey->inquiry->way.slot == decision->egress_slot))
		return true;
	__builtin_memcpy(flow->addresses, decision->route.addresses, sizeof(flow->addresses));
	flow->ports = decision->route.ports;
	return false;
}

static __always_inline enum reason conclude(const struct journey *journey)
{
	const struct inquiry *inquiry = journey->inquiry;

	struct decision *decision = journey->decision;

	if (journey->header) {
		__u32 era = inquiry->packet.epoch + journey->header->serial;

		if (!ruling_stands(journey, era))
			apply_rules(journey);
		decision->era = era;
	} else {
		decision->ruling = choose_way(journey);
	}
	if (decision->ruling != REASON_FAST && decision->ruling != REASON_DROPPED)
		return decision->ruling;
	if (decision->progress == PROGRESS_BEFORE_ROUTING ||
	    decision->departure.flags & DEPARTURE_AS_BRIDGED) {
		decision->route.hop.mtu = ANY_LENGTH;
		return REASON_TOO_BIG;
	}
	if (decision->ruling == REASON_FAST)
		return take_way(&inquiry->way, &inquiry->packet, &decision->route.hop);
	decision->route.hop.mtu = inquiry->way.mtu;
	return inquiry->way.too_long;
}

/*
 * Completes the decision at `index`, whose key is filled in, and returns the reason to count for
 * packets above its MTU. Global, so that the verifier goes through it once.
 */
__noinline int decide(struct context *ctx, __u32 image, __u32 index)
{
	struct journey journey = {
		.ctx = ctx,

		.image = image,
		.inquiry = own_inquiry(),
		.walk = only_entry(&walks),
		.decision = decision_at(index),
	};

	if (!journey.decision)
		return REASON_CATCHING_UP;
	journey.decision->route.hop.mtu = 0;
	journey.in = port_at(journey.decision->origin.device);
	if (journey.in && journey.inquiry && journey.walk) {
		bool filters = KNOB(KNOB_FILTER);

		journey.header = filters ? header_of(image, journey.inquiry->flow.family) : NULL;
		if (journey.header || !filters)
			return conclude(&journey);
	}
	journey.decision->progress = PROGRESS_UNKNOWN;
	journey.decision->defers = false;
	return REASON_CATCHING_UP;
}
