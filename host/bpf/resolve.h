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

/* Whether a frame that came in by `in` may leave by `out`. */
static __always_inline enum reason egress_check(const struct port *in, const struct port *out,
						__u8 family)
{
	enum reason hold = port_family(out, family)->egress_hold;

	if (in == out) {
		if (port_family(in, family)->flags & ROUTE_SENDS_REDIRECTS)
			return REASON_ICMP_REDIRECT;
		/* XDP_TX can work where redirects do not; the daemon puts this hold last. */
		if (hold == REASON_EGRESS_NO_XDP && in->verdicts & PORT_TRANSMITS)
			return REASON_FAST;
		return hold;
	}
	return !hold && !(in->verdicts & PORT_REDIRECTS) ? REASON_EGRESS_NO_XDP : hold;
}

/*
 * Fills in `hop`, and returns the reason to count for packets longer than its MTU. That stays 0
 * where the flow is Linux's. A `plain` packet is one whose ports the flow dissector would find.
 */
static __always_inline enum reason resolve(struct xdp_md *ctx, const struct port *in,
					   const struct packet *packet, const struct flow *flow,
					   bool plain, struct next_hop *hop)
{
	const struct port_family *ingress = port_family(in, flow->family);
	struct bpf_fib_lookup fib = {};
	struct hop_key neighbour = {};
	struct neighbour_use *use;
	const struct port *out;
	enum reason reason;
	__u32 slot, mtu;
	long result;

	hop->mtu = 0;
	if (ingress->flags & ROUTE_PORT_RULES && !plain)
		return REASON_POLICY_RULE;

	result = route_lookup(ctx, flow, in->ifindex, &fib);
	if (result != BPF_FIB_LKUP_RET_SUCCESS && result != BPF_FIB_LKUP_RET_NO_NEIGH)
		return lookup_failure(result);
	out = port_find(fib.ifindex, &slot);
	if (!out)
		return REASON_EGRESS_DEVICE;
	reason = egress_check(in, out, flow->family);
	if (reason)
		return reason;

	route_next_hop(&fib, &neighbour);
	if (ingress->flags & ROUTE_OPAQUE_MULTIPATH && hop_is_multipath(&neighbour))
		return REASON_MULTIPATH_HASH;
	if (flow->family == AF_INET &&
	    !source_is_valid(ctx, flow, in->ifindex, fib.ifindex, ingress->source_check))
		return REASON_SOURCE_CHECK;
	use = neighbour_find(&neighbour);
	if (result == BPF_FIB_LKUP_RET_NO_NEIGH || !use)
		return REASON_NO_NEIGHBOUR;

	reason = REASON_TOO_BIG;
	mtu = port_family(out, flow->family)->mtu;
	if (fib.mtu_result < mtu)
		mtu = fib.mtu_result;
	if (ingress->flags & ROUTE_HAS_LIMITS) {
		const struct route_limit *limit = route_limit_of(flow);

		if (limit && limit->length <= mtu) {
			mtu = limit->length;
			reason = limit->reason;
		}
	}

	if (neighbour_needs_nudge(use, packet->now)) {
		/* A packet that is too long might never reach the neighbour. */
		if (packet->length <= mtu && !KNOB(KNOB_DRY_RUN))
			neighbour_nudged(use, packet->now);
		return REASON_STALE_NEIGHBOUR;
	}

	__builtin_memcpy((void *)hop->macs, __builtin_assume_aligned(fib.dmac, 2), ETH_ALEN);
	__builtin_memcpy((void *)hop->macs + ETH_ALEN, __builtin_assume_aligned(fib.smac, 2),
			 ETH_ALEN);
	hop->slot = slot;
	hop->padded = out->padded;
	hop->mtu = mtu;
	return reason;
}
