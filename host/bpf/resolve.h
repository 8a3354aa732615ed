/* Decides where a flow goes when the cache does not know. */
#pragma once

#include "helpers/bpf/neighbour.h"
#include "helpers/bpf/route.h"
#include "host/bpf/port.h"
#include "host/bpf/route_cache.h"

static __always_inline enum reason lookup_failure(long result)
{
	switch (result) {
	case BPF_FIB_LKUP_RET_NOT_FWDED:
		return REASON_LOCAL_OR_NO_ROUTE;
	case BPF_FIB_LKUP_RET_BLACKHOLE:
	case BPF_FIB_LKUP_RET_UNREACHABLE:
	case BPF_FIB_LKUP_RET_PROHIBIT:
		return REASON_REJECT_ROUTE;
	case BPF_FIB_LKUP_RET_FWD_DISABLED:
		return REASON_FORWARDING_OFF;
	default:
		return REASON_SPECIAL_ROUTE;
	}
}

/* A route, before its neighbour is looked at. */
struct way {
	struct bpf_fib_lookup fib;
	struct hop_key neighbour;
	__u32 slot;
	__u32 mtu;
	/* What to count longer packets as. */
	enum reason too_long;
	bool has_neighbour;
	bool padded;
	/* Set by the caller: the program follows stacks; no redirect is sent; this host sends. */
	bool stacked;
	bool rebridges;
	bool is_output;
};

/* Whether a packet that came in by `in` may leave by `out`. */
static __always_inline enum reason egress_check(const struct port *in, const struct port *out,
						__u8 family, const struct way *way)
{
	if (in == out && port_family(in, family)->flags & ROUTE_SENDS_REDIRECTS && !way->rebridges)
		return REASON_ICMP_REDIRECT;
	return way->stacked ? port_family(out, family)->stacked_egress_hold
			    : xdp_exit_check(in, out, port_family(out, family)->egress_hold);
}

#define LOOPBACK_IFINDEX 1

/* The helper tells no MTU without a neighbour. Linux learns no path MTU below this one. */
#define LEAST_PATH_MTU 552

/* All that Linux does between its prerouting and forward hooks. `way` starts zeroed. */
static __always_inline enum reason find_way(struct context *ctx, const struct port *in,
					    const struct flow *flow, bool plain, __u32 mark,
					    struct way *way, struct bpf_fib_lookup *spare)
{
	const struct port_family *ingress = port_family(in, flow->family);
	struct bpf_fib_lookup *fib = &way->fib;
	const struct port *out;
	enum reason reason;
	__u32 slot;
	long result;

	if (ingress->flags & ROUTE_PORT_RULES && !plain)
		return REASON_POLICY_RULE;

	result =
		route_lookup(ctx, flow, way->is_output ? LOOPBACK_IFINDEX : in->ifindex, mark, fib);
	if (!route_is_found(result))
		return mark && result < 0 ? REASON_POLICY_RULE : lookup_failure(result);
	way->has_neighbour = result == BPF_FIB_LKUP_RET_SUCCESS;
	out = port_find(fib->ifindex, &slot);
	if (!out)
		return REASON_EGRESS_DEVICE;
	way->slot = slot;
	way->padded = out->padded;
	reason = egress_check(in, out, flow->family, way);
	if (reason)
		return reason;

	route_next_hop(fib, &way->neighbour);
	if (ingress->flags & ROUTE_OPAQUE_MULTIPATH && hop_is_multipath(&way->neighbour))
		return REASON_MULTIPATH_HASH;
	if (flow->family == AF_INET && !way->is_output) {
		enum source_check check = ingress->source_check;

		/* The way back takes the mark only under src_valid_mark, so both must do. */
		if (!source_is_valid(ctx, flow, in->ifindex, fib->ifindex, 0, check, spare) ||
		    (mark &&
		     !source_is_valid(ctx, flow, in->ifindex, fib->ifindex, mark, check, spare)))
			return REASON_SOURCE_CHECK;
	}

	way->too_long = way->has_neighbour ? REASON_TOO_BIG : REASON_NO_NEIGHBOUR;
	way->mtu = way->has_neighbour ? fib->mtu_result : LEAST_PATH_MTU;
	if (port_family(out, flow->family)->mtu < way->mtu)
		way->mtu = port_family(out, flow->family)->mtu;
	if (ingress->flags & ROUTE_HAS_LIMITS) {
		const struct route_limit *limit = route_limit_of(flow);

		if (limit && limit->length <= way->mtu) {
			way->mtu = limit->length;
			way->too_long = limit->reason;
		}
	}
	return REASON_FAST;
}

/* Fills in `hop` if the neighbour can be used. Returns the reason for packets above its MTU. */
static __always_inline enum reason take_way(const struct way *way, const struct packet *packet,
					    struct next_hop *hop)
{
	struct neighbour_use *use = neighbour_find(&way->neighbour);

	if (!way->has_neighbour || !use)
		return REASON_NO_NEIGHBOUR;
	if (neighbour_needs_nudge(use, packet->now)) {
		/* A packet that is too long might never reach the neighbour. */
		if (packet->length <= way->mtu && (!KNOB(KNOB_DRY_RUN) || KNOB(KNOB_SHADOW)))
			neighbour_nudged(use, packet->now);
		return REASON_STALE_NEIGHBOUR;
	}

	__builtin_memcpy((void *)hop->macs, __builtin_assume_aligned(way->fib.dmac, 2), ETH_ALEN);
	__builtin_memcpy((void *)hop->macs + ETH_ALEN, __builtin_assume_aligned(way->fib.smac, 2),
			 ETH_ALEN);
	hop->slot = way->slot;
	hop->padded = way->padded;
	hop->mtu = way->mtu;
	return way->too_long;
}
