/*
 * For rules that ask the routing table about an address. The fast path knows only the usual answer,
 * so these find the packets that may get another.
 */
#pragma once

#include "helpers/bpf/route.h"
#include "host/bpf/port.h"

#define ROUTE_TRAITS                                                                               \
	(TRAIT_SPECIAL_SOURCE | TRAIT_SPECIAL_DESTINATION | TRAIT_OTHER_WAY_BACK | TRAIT_MARK_RULES)

/* The interface by which `to` is reached, or 0. */
static __always_inline __u32 interface_towards(struct context *ctx, const struct port *in,
					       const struct flow *flow, const __u32 *from,
					       const __u32 *to, struct bpf_fib_lookup *fib)
{
	*fib = (struct bpf_fib_lookup){
		.family = flow->family, .ifindex = in->ifindex, .tot_len = 1};
	if (flow->family == AF_INET)
		fib->tos = flow->flowinfo;
	if (from)
		copy_address(fib->ipv6_src, from, flow->family);
	copy_address(fib->ipv6_dst, to, flow->family);
	return route_is_found(bpf_fib_lookup(ctx, fib, sizeof(*fib), 0)) ? fib->ifindex : 0;
}

/*
 * ipv6_anycast_destination(): the first address of a route's prefix, if that has four or more. Some
 * kernels leave out routes with a gateway.
 */
static __always_inline bool may_be_anycast(const __u32 *address)
{
	return !(address[3] & bpf_htonl(3));
}

/* For IPv6 an address without a route is of type unreachable; xt_addrtype asks without a source. */
static __always_inline bool is_unicast(struct context *ctx, const struct port *in,
				       const struct flow *flow, const __u32 *address,
				       const __u32 *other, bool unambiguous,
				       struct bpf_fib_lookup *fib)
{
	if (flow->family == AF_INET)
		return !prefix_lookup(&local_sources, address, AF_INET);
	return unambiguous && !may_be_anycast(address) &&
	       interface_towards(ctx, in, flow, other, address, fib) &&
	       interface_towards(ctx, in, flow, NULL, address, fib);
}

/* Those among `wanted`. `fib` is room to work in. Global, to be verified once. */
__noinline __u32 route_traits(struct context *ctx, const struct port *in, const struct flow *flow,
			      __u32 wanted, struct bpf_fib_lookup *fib)
{
	const __u32 *source, *destination;
	bool unambiguous;

	if (!in || !flow || !fib)
		return wanted;
	unambiguous = port_family(in, flow->family)->flags & ROUTE_UNAMBIGUOUS;
	source = flow_source(flow);
	destination = flow_destination(flow);
	if (wanted & TRAIT_SPECIAL_SOURCE &&
	    is_unicast(ctx, in, flow, source, destination, unambiguous, fib))
		wanted &= ~TRAIT_SPECIAL_SOURCE;
	if (wanted & TRAIT_SPECIAL_DESTINATION &&
	    is_unicast(ctx, in, flow, destination, source, unambiguous, fib))
		wanted &= ~TRAIT_SPECIAL_DESTINATION;
	if (wanted & TRAIT_OTHER_WAY_BACK && unambiguous &&
	    interface_towards(ctx, in, flow, destination, source, fib) == in->ifindex)
		wanted &= ~TRAIT_OTHER_WAY_BACK;
	if (!(port_family(in, flow->family)->flags & ROUTE_MARK_RULES))
		wanted &= ~TRAIT_MARK_RULES;
	return wanted;
}
