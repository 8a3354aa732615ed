/* The place of the operator's stages and rules: behind the monitor, and before all of Linux's. */
#pragma once

#include "host/bpf/custom.h"
#include "host/middlebox/bpf/stage.h"

/* Returns what to count the frame under, unless it goes on to the other stages. */
static __always_inline enum reason pass_middlebox(struct context *ctx, struct packet *packet)
{
	int outcome;

	if (!KNOB(KNOB_MIDDLEBOX) || packet->prefix.flags & PREFIX_REWRITTEN)
		return REASON_FAST;
	outcome = box_stage(ctx, packet->prefix.hash);
	if (likely(outcome == BOX_PASSED))
		return REASON_FAST;
	if (outcome != BOX_DROPPED)
		return REASON_RESHAPED;
	packet->verdict = VERDICT_DROP;
	return REASON_DROPPED;
}

static __always_inline enum reason police(struct context *ctx, struct packet *packet,
					  struct staged by_nic)
{
	enum reason reason = pass_start(ctx, packet, by_nic);

	if (unlikely(reason >= REASON_DROPPED))
		return reason;
	return pass_middlebox(ctx, packet) ?: reason;
}
