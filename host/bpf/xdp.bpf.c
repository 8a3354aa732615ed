/* The host programs for XDP. Knobs choose their stages at load time. */
#define context xdp_md
#define HOOK HOOK_XDP

#include "host/bpf/capture.h"
#include "host/bpf/middlebox.h"
#include "host/bpf/observe.h"
#include "host/bpf/stack.h"
#include "host/bpf/xdp/forward.h"
#include "host/bpf/xdp/prefix.h"
#include "host/bpf/xdp/shortcut.h"
#include "host/bpf/xdp/steer.h"
#include "host/bpf/xdp/vxlan.h"

static __always_inline enum reason route_family(struct xdp_md *ctx, const struct port *port,
						struct packet *packet, __u8 family, bool filters)
{
	return filters ? filter_and_forward(ctx, port, packet, family)
		       : forward(ctx, port, packet, family);
}

static __always_inline enum reason route(struct xdp_md *ctx, const struct port *port,
					 struct packet *packet, bool filters)
{
	const struct prefix *prefix = &packet->prefix;
	enum reason reason;

	if (unlikely(prefix->l3_offset != ETH_HLEN ||
		     !(prefix->flags & (PREFIX_IPV4 | PREFIX_IPV6))))
		return why_not_routable(ctx);

	packet->now = bpf_jiffies64();
	reason = guard(packet->now, &packet->epoch);
	if (unlikely(reason))
		return reason;

	if (prefix->flags & PREFIX_IPV4)
		return KNOB(KNOB_ROUTE_IPV4) ? route_family(ctx, port, packet, AF_INET, filters)
					     : REASON_FORWARDING_OFF;
	return KNOB(KNOB_ROUTE_IPV6) ? route_family(ctx, port, packet, AF_INET6, filters)
				     : REASON_FORWARDING_OFF;
}

static __always_inline int pipeline(struct xdp_md *ctx, enum program program, int shortcut)
{
	struct packet packet = {.verdict = XDP_PASS, .shortcut = shortcut};
	enum reason reason = REASON_FAST;
	struct selection by_nic = {};
	struct staged staged = {};
	const struct port *port;

	if (KNOB(KNOB_STRIP_FORMER) && !is_from_own_card(ctx) &&
	    strip_former_prefix(ctx, &packet.prefix, &staged)) {
		if (program == PROGRAM_FRONT)
			return XDP_PASS;
		/* It has not been parsed. */
		staged.verdict |= STAGE_CHANGED;
		if (police(ctx, &packet, staged) < REASON_DROPPED && KNOB(KNOB_STEER))
			enter_server(ctx);
		return packet.verdict;
	}
	if (KNOB(KNOB_EMULATE_NIC)) {
		int verdict = run_nic(ctx);

		if (verdict != XDP_PASS)
			return verdict;
	}

	if (!KNOB(KNOB_EXPECT_PREFIX))
		parse(frame_start(ctx), frame_end(ctx), &packet.prefix);
	else if (unlikely(!strip_prefix(ctx, &packet.prefix, &by_nic, &staged)))
		reason = REASON_NO_PREFIX;
	if (program == PROGRAM_FRONT)
		return XDP_PASS;
	if (unlikely(KNOB(KNOB_CAPTURE)))
		capture_arrival(ctx);
	if (unlikely(observe(ctx, &packet, by_nic))) {
		reason = REASON_CONSUMED;
		packet.verdict = XDP_DROP;
	} else {
		reason = police(ctx, &packet, staged) ?: reason;
	}
	if (KNOB(KNOB_STEER) && packet.verdict == XDP_PASS && is_for_server(ctx))
		reason = REASON_SERVED;
	if (KNOB(KNOB_SHORTCUT_BITS) && !reason && !packet.shortcut &&
	    take_late_shortcut(ctx, &packet, program)) {
		sketch_flow(&packet);
		return packet.verdict;
	}

	port = port_find(ctx->ingress_ifindex, &packet.slot);
	packet.stats = port ? port_stats_at(packet.slot) : NULL;
	if (likely(packet.stats)) {
		if (likely(!reason)) {
			reason = program == PROGRAM_STACK
					 ? pass_stack(ctx, port, &packet)
					 : route(ctx, port, &packet, program == PROGRAM_RULES);
			reason = reason ?: pass_end(ctx, &packet);
		}
		port_count(packet.stats, reason);
		if (unlikely(KNOB(KNOB_CAPTURE)))
			capture_fate(ctx, reason, packet.slot);
	}

	sketch_flow(&packet);
	if (KNOB(KNOB_STEER) && reason == REASON_SERVED && packet.verdict == XDP_PASS)
		enter_server(ctx);
	return packet.verdict;
}

static __always_inline int forward_frame(struct xdp_md *ctx, enum program program)
{
	/* In memory, or each way out of the shortcut would set it. */
	volatile int shortcut = 0;
	int verdict;

	if (likely(take_early_shortcut(ctx, program, &shortcut, &verdict)))
		return verdict;
	return pipeline(ctx, program, shortcut);
}

SEC("xdp")
int shunt_xdp(struct xdp_md *ctx)
{
	return forward_frame(ctx, PROGRAM_ROUTER);
}

SEC("xdp")
int shunt_xdp_rules(struct xdp_md *ctx)
{
	return forward_frame(ctx, PROGRAM_RULES);
}

SEC("xdp")
int shunt_xdp_stack(struct xdp_md *ctx)
{
	return forward_frame(ctx, PROGRAM_STACK);
}

SEC("xdp")
int shunt_xdp_front(struct xdp_md *ctx)
{
	return pipeline(ctx, PROGRAM_FRONT, 0);
}

char host_license[] SEC("license") = "Dual MIT/GPL";
