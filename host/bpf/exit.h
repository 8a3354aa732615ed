/* Completes a decision with the way down from the device that its route has chosen. */
#pragma once

#include "host/bpf/decide.h"
#include "host/bpf/descent.h"

static __always_inline void aim(struct descent *descent, const struct next_hop *hop)
{
	descent->departure.slot = hop->slot;
	descent->departure.mtu = hop->mtu;
	for (int i = 0; i < ETH_ALEN / 2; i++)
		descent->destination[i] = ((const __u16 *)hop->macs)[i];
}

/* The second pass through br_handle_frame_finish(). */
static __always_inline enum reason rebridge(const union origin *origin, struct descent *descent)
{
	const struct port *bridge = port_at(origin->bridge), *member = port_at(origin->member);
	__u16 vid = origin->flags & VID_MASK;
	enum reason reason;

	if (!bridge || !member)
		return REASON_CATCHING_UP;
	descent->departure.tag = vid;
	reason = choose_member(bridge, member,
			       station_find(bridge->ifindex, descent->destination, vid), vid,
			       &descent->departure);
	/* br_netfilter would skip the later hooks. */
	return !reason && descent->departure.tag ? REASON_FIREWALL : reason;
}

/* vxlan_xmit(): fills in `wrapping`, and aims `descent` at the outer packet's next hop. */
static __always_inline enum reason wrap(struct context *ctx, struct inquiry *inquiry,
					struct wrapping *wrapping, struct descent *descent)
{
	const struct port *device = port_at(descent->departure.slot);
	const struct tunnel *tunnel = device ? tunnel_find(device->ifindex) : NULL;
	const struct station *remote;
	struct next_hop hop = {};
	enum reason reason;

	if (!tunnel || descent->departure.tag)
		return REASON_TUNNEL;
	remote = station_find(device->ifindex, descent->destination, 0);
	if (!remote)
		return REASON_UNKNOWN_STATION;
	wrapping->addresses[0] = tunnel->local;
	wrapping->addresses[1] = remote->place;
	wrapping->ports[0] =
		bpf_htons(tunnel->first_source_port +
			  ((__u64)inquiry->packet.prefix.hash * tunnel->source_ports >> 32));
	wrapping->ports[1] = tunnel->port;
	wrapping->vni = tunnel->vni;
	wrapping->ttl = tunnel->ttl;
	wrapping->checksums = tunnel->checksums;
	if (ipv4_is_special(remote->place))
		return REASON_TUNNEL;

	inquiry->flow = (struct flow){.family = AF_INET, .protocol = IPPROTO_UDP};
	__builtin_memcpy(inquiry->flow.addresses, wrapping->addresses, sizeof(wrapping->addresses));
	inquiry->way = (struct way){.stacked = true, .is_output = true};
	reason = find_way(ctx, device, &inquiry->flow, false, 0, &inquiry->way, &inquiry->spare)
			 ?: take_way(&inquiry->way, &inquiry->packet, &hop);
	if (hop.mtu <= TUNNEL_OVERHEAD)
		return reason ?: REASON_TOO_BIG;
	for (int i = 0; i < 3; i++)
		wrapping->macs[i] = hop.macs[i];
	aim(descent, &hop);
	descent->departure.flags |= DEPARTURE_TUNNEL;
	return REASON_FAST;
}

/* Follows decide(). Global, so that the verifier goes through it once. */
__noinline int find_exit(struct context *ctx, __u32 index)
{
	struct decision *decision = decision_at(index);
	struct inquiry *inquiry = own_inquiry();
	enum reason reason = REASON_FAST;
	struct descent *descent;
	struct next_hop *hop;
	__u16 mtu;

	/* TC has no use for it, and the compiler would not pass it. */
	barrier_var(ctx);
	if (!decision || !inquiry)
		return 0;
	hop = &decision->route.hop;
	if (!hop->mtu || decision->ruling || decision->departure.flags & DEPARTURE_AS_BRIDGED)
		return 0;
	descent = &inquiry->descent;
	*descent = (struct descent){.departure.flags = decision->departure.flags,
				    .ingress_slot = inquiry->packet.slot};
	aim(descent, hop);
	descent->climbed = decision->origin.device != descent->ingress_slot;
	if (descent->departure.flags & DEPARTURE_REBRIDGED) {
		descent->climbed = decision->origin.member != descent->ingress_slot;
		reason = rebridge(&decision->origin, descent);
	} else if (inquiry->flow.family == AF_INET) {
		const struct port *in = port_at(decision->origin.device);

		if (in && in->layer.flags & LAYER_SETS_PRIORITY)
			descent->departure.flags |= DEPARTURE_SETS_PRIORITY;
	}
	reason = reason ?: descend(descent);
	mtu = descent->departure.mtu;

	/* A mark could steer the outer packet. */
	if (HOOK == HOOK_XDP && KNOB(KNOB_ENCAPSULATE) && reason == REASON_TUNNEL &&
	    !decision->last_mark) {
		reason = wrap(ctx, inquiry, &decision->wrapping, descent) ?: descend(descent);
		if (descent->departure.mtu < mtu + TUNNEL_OVERHEAD)
			mtu = descent->departure.mtu > TUNNEL_OVERHEAD
				      ? descent->departure.mtu - TUNNEL_OVERHEAD
				      : 0;
	}
	decision->departure = descent->departure;
	hop->mtu = reason ? 0 : mtu;
	if (reason)
		decision->route.identity = (decision->route.identity & ~0xffull) | (__u8)reason;
	return 0;
}
