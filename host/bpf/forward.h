/* The route stage. It decides first and changes the frame last, so Linux gets the rest untouched.
 */
#pragma once

#include "host/bpf/ipv4.h"
#include "host/bpf/ipv6.h"
#include "host/bpf/resolve.h"
#include "host/bpf/veth.h"

/* The slot by which a dry run's frame would have left. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} dry_run_egress SEC(".maps");

/*
 * Cuts off what follows the packet, as ip_rcv_core() does. If `padded`, a short frame is filled up
 * with zeros instead, since some drivers pad only what comes from Linux.
 */
static __always_inline bool fit_frame(struct xdp_md *ctx, __u64 used, bool padded)
{
	__u64 wanted = padded && used < ETH_ZLEN ? ETH_ZLEN : used;
	int change = wanted - frame_length(ctx);
	__u8 *frame;

	if (unlikely(change) && bpf_xdp_adjust_tail(ctx, change))
		return false;
	frame = frame_start(ctx);
	if (likely(wanted == used) || (void *)frame + ETH_ZLEN > frame_end(ctx))
		return true;
#pragma nounroll
	for (__u64 at = ETH_ZLEN - 1; at >= ETH_HLEN + sizeof(struct iphdr); at--) {
		barrier_var(used);
		if (at < used)
			break;
		frame[at] = 0;
	}
	return true;
}

static __always_inline enum reason transmit(struct xdp_md *ctx, struct packet *packet,
					    const struct next_hop *hop, __u8 family)
{
	__u32 verdict = XDP_TX;
	__u32 *macs;

	if (KNOB(KNOB_DRY_RUN)) {
		__u32 zero = 0, slot = hop->slot;

		bpf_map_update_elem(&dry_run_egress, &zero, &slot, BPF_ANY);
	}
	if (likely(hop->slot != packet->slot)) {
		verdict = bpf_redirect_map(&egress, hop->slot, XDP_PASS);
		if (unlikely(verdict != XDP_REDIRECT))
			return REASON_EGRESS_DEVICE;
	}

	if (unlikely(!fit_frame(ctx, ETH_HLEN + packet->length, hop->padded)))
		return REASON_PADDING;

	macs = frame_start(ctx);
	if (unlikely((void *)macs + ETH_HLEN + sizeof(struct iphdr) > frame_end(ctx)))
		return REASON_BAD_HEADER;
	for (int i = 0; i < 3; i++)
		macs[i] = hop->macs[i];
	if (family == AF_INET)
		ipv4_take_hop((void *)macs + ETH_HLEN);
	else
		((struct ipv6hdr *)((void *)macs + ETH_HLEN))->hop_limit--;
	packet->verdict = verdict;
	return REASON_FAST;
}

/* The checks that need no table. Fills in `flow`, and says whether the packet is `plain`. */
static __always_inline enum reason admit(struct xdp_md *ctx, const struct port *port,
					 struct packet *packet, __u8 family, struct flow *flow,
					 bool *plain)
{
	void *data = frame_start(ctx), *end = frame_end(ctx);
	const struct prefix *prefix = &packet->prefix;
	enum reason reason;
	__u64 offset;

	if (unlikely(data + ETH_HLEN > end || !port_is_addressed(port, data)))
		return REASON_OTHER_MAC;

	flow->family = family;
	reason = family == AF_INET ? ipv4_admit(data, end, packet, flow)
				   : ipv6_admit(data, end, packet, flow);
	if (unlikely(reason))
		return reason;
	flow->ports = 0;
	*plain = false;
	/* IPv4 has no options by now, which spares loading the offset. */
	offset = family == AF_INET ? ETH_HLEN + sizeof(struct iphdr) : prefix->l4_offset;
	if (likely(has_ports(prefix) && data + offset + sizeof(flow->ports) <= end)) {
		flow->ports = *(__u32 *)(data + offset);
		*plain = (family == AF_INET || flow->protocol == prefix->protocol) &&
			 offset + sizeof(flow->ports) <= ETH_HLEN + packet->length;
	}
	return KNOB(KNOB_VETH) ? veth_check(ctx, packet, flow) : REASON_FAST;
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
	reason = admit(ctx, port, packet, family, &flow, &plain);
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
	return transmit(ctx, packet, &route->hop, family);
}
