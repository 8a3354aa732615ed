/* Takes a packet that the cache does not know through Linux's hooks, without touching it. */
#pragma once

#include "helpers/bpf/classifier.h"
#include "host/bpf/ipv4.h"
#include "host/bpf/ipv6.h"
#include "host/bpf/key.h"
#include "host/bpf/resolve.h"
#include "host/bpf/route_traits.h"

#define ROUTE_TRAITS (TRAIT_SPECIAL_SOURCE | TRAIT_SPECIAL_DESTINATION | TRAIT_OTHER_WAY_BACK)
#define DHCP_SERVER_PORT 67
#define DHCP_CLIENT_PORT 68
#define ANY_LENGTH 0xffff

/* What would not fit the stack. decide() translates the flow in it as it goes. */
struct inquiry {
	struct question question;
	/* The rest is for decide(). */
	struct packet packet;
	struct way way;
	struct bpf_fib_lookup spare;
	__u32 serial;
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
	struct xdp_md *ctx;
	const struct port *in;
	void *image;
	const struct filter_header *header;
	struct inquiry *inquiry;
	struct walk *walk;
	struct decision *decision;
};

static __always_inline struct inquiry *own_inquiry(void)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(&inquiries, &zero);
}

static __always_inline const struct filter_header *header_of(void *image, __u8 family)
{
	return image_cell(image, family == AF_INET6);
}

static __noinline enum reason walk_segment(const struct journey *journey, __u32 link)
{
	__u32 wanted = journey->header->traits & ROUTE_TRAITS;
	struct walk *walk = journey->walk;
	__u32 result;

	if (unlikely(wanted))
		walk->key[KEY_TRAITS] =
			(walk->key[KEY_TRAITS] & ~ROUTE_TRAITS) |
			route_traits(journey->ctx, journey->in, &journey->inquiry->question.flow,
				     wanted, &journey->inquiry->spare);
	for (int i = KEY_MEMO; i < KEY_MEMO_END; i++)
		walk->key[i] = 0;

	result = classify(journey->image, walk, link);
	journey->decision->defers = result == SEGMENT_DEFERS;
	if (result == SEGMENT_ACCEPTS)
		return REASON_FAST;
	return result == SEGMENT_DROPS ? REASON_DROPPED : REASON_FIREWALL;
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
	struct flow *flow = &journey->inquiry->question.flow;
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
	key_track(key, &journey->inquiry->question.flow, connection);
	return REASON_FAST;
}

static __always_inline enum reason translate_destination(const struct journey *journey)
{
	const struct flow *flow = &journey->inquiry->question.flow;
	const struct decision *decision = journey->decision;

	if (!decision->tracked || !translates_destination(&decision->connection))
		return REASON_FAST;
	/* __xfrm_policy_check() goes by the address from before. */
	if (port_family(journey->in, flow->family)->flags & ROUTE_HAS_LIMITS) {
		const struct route_limit *limit = route_limit_of(flow);

		if (limit && !limit->length)
			return limit->reason;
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

static __noinline enum reason route_marked(const struct journey *journey, struct way *way)
{
	struct inquiry *inquiry = journey->inquiry;
	bool marks =
		port_family(journey->in, inquiry->question.flow.family)->flags & ROUTE_MARK_RULES;

	return find_way(journey->ctx, journey->in, &inquiry->question.flow, inquiry->question.plain,
			marks ? journey->walk->key[KEY_MARK] : 0, way, &inquiry->spare);
}

static __always_inline enum reason cross_all(const struct journey *journey, struct way *way)
{
	enum reason reason = cross(journey, SEGMENT_BEFORE_TRACKING) ?:
			     track(journey) ?:
			     cross(journey, SEGMENT_BEFORE_DNAT) ?:
			     translate_destination(journey) ?:
			     cross(journey, SEGMENT_BEFORE_ROUTING) ?:
			     route_marked(journey, way);
	const struct port *out = reason ? NULL : port_at(way->slot);

	if (!out)
		return reason ?: REASON_EGRESS_DEVICE;
	key_route(journey->walk->key, journey->inquiry->question.flow.family, out);
	return cross(journey, SEGMENT_BEFORE_SNAT) ?:
	       translate_source(journey, way->fib.ifindex) ?:
	       cross(journey, SEGMENT_LAST);
}

/* DHCP programs read from packet sockets, which get a packet whatever the rules say. */
static __always_inline bool is_dhcp(const struct cached_route *route, const struct flow *flow)
{
	__be16 port = ((const __be16 *)&route->ports)[1];

	return flow->family == AF_INET && flow->protocol == IPPROTO_UDP &&
	       (port == bpf_htons(DHCP_SERVER_PORT) || port == bpf_htons(DHCP_CLIENT_PORT));
}

static __noinline void keep_counters(const struct walk *walk, struct decision *decision)
{
	__u64 counted = walk->counted, last = counted - 1;

	barrier_var(last);
	if (last >= WALK_COUNTERS)
		return;
	decision->counted = decision->defers ? 1 : counted;
	decision->counters[0] = walk->counters[decision->defers ? last : 0];
	if (counted > 1)
		__builtin_memcpy(decision->counters + 1, walk->counters + 1, 7 * sizeof(__u32));
	if (counted > 8)
		__builtin_memcpy(decision->counters + 8, walk->counters + 8,
				 (WALK_COUNTERS - 8) * sizeof(__u32));
}

static __always_inline enum reason conclude(const struct journey *journey)
{
	struct decision *decision = journey->decision;
	struct way *way = &journey->inquiry->way;
	enum reason reason;

	*way = (struct way){.mtu = ANY_LENGTH, .too_long = REASON_TOO_BIG};
	reason = cross_all(journey, way);
	keep_counters(journey->walk, decision);
	if (reason != REASON_FAST && reason != REASON_DROPPED)
		return reason;
	/* A rule has changed the connection's mark, which only Linux can store. */
	if (decision->tracked && journey->walk->key[KEY_CT_MARK] != decision->connection.mark)
		return REASON_FIREWALL;
	if (reason == REASON_FAST)
		return take_way(way, &journey->inquiry->packet, &decision->route.hop);
	if (is_dhcp(&decision->route, &journey->inquiry->question.flow))
		return REASON_FIREWALL;
	decision->drops = true;
	decision->route.hop.mtu = way->mtu;
	return way->too_long;
}

/*
 * Completes the decision at `index`, whose key is filled in, and returns the reason to count for
 * packets above its MTU. Global, so that the verifier goes through it once.
 */
__noinline int decide(struct xdp_md *ctx, __u32 index)
{
	__u32 zero = 0, slot;
	struct journey journey = {
		.ctx = ctx,
		.in = port_find(ctx->ingress_ifindex, &slot),
		.image = current_image(),
		.inquiry = own_inquiry(),
		.walk = bpf_map_lookup_elem(&walks, &zero),
		.decision = decision_at(index),
	};

	if (!journey.in || !journey.image || !journey.inquiry || !journey.walk || !journey.decision)
		return REASON_CATCHING_UP;
	journey.header = header_of(journey.image, journey.inquiry->question.flow.family);
	if (!journey.header || journey.header->serial != journey.inquiry->serial)
		return REASON_CATCHING_UP;

	journey.walk->counted = journey.walk->labelled = 0;
	key_start(journey.walk->key, &journey.inquiry->question.flow, &journey.decision->details,
		  journey.in, journey.inquiry->packet.length);
	return conclude(&journey);
}
