/* Runs the operator's own stages, at the start, in the middle and at the end of the pipeline. */
#pragma once

#include "nic/bpf/custom.h"
#include "host/bpf/hook.h"
#include "host/bpf/port.h"

#define ALL_STAGES                                                                                 \
	(KNOB(KNOB_STAGES_AT_START) | KNOB(KNOB_STAGES_AT_MIDDLE) | KNOB(KNOB_STAGES_AT_END))

/* Returns the lower half of pack_headers(). Global, so that the verifier goes through it once. */
__noinline int parse_again(struct context *ctx)
{
	struct prefix prefix = {};

	if (ALL_STAGES)
		parse(frame_start(ctx), frame_end(ctx), &prefix);
	return pack_headers(&prefix);
}

static __always_inline __u64 destination_of(struct context *ctx)
{
	const void *frame = frame_start(ctx);

	if (HOOK == HOOK_XDP || frame + ETH_ALEN > frame_end(ctx))
		return 0;
	return joined(*(const __u32 *)frame, *(const __u16 *)(frame + 4));
}

#define RUN_ON_HOST(slot)                                                                          \
	if (ALL_STAGES >> slot & 1 && slots >> slot & 1) {                                         \
		if (verdict & STAGE_CHANGED || !(__u32)headers)                                    \
			headers = headers >> 32 << 32 | (__u32)parse_again(ctx);                   \
		verdict |= shunt_stage_##slot(frame_start(ctx), frame_end(ctx), headers, egress,   \
					      ctx);                                                \
		if (verdict & (STAGE_DROP | STAGE_TAKEN))                                          \
			return verdict;                                                            \
	}

/* `headers` may have the hash alone. Global, so that each stage is verified once. */
__noinline int run_stages(struct context *ctx, __u64 headers, __u32 egress, __u32 slots)
{
	__u64 destination = destination_of(ctx);
	__u32 verdict = 0;

	EACH_SLOT(RUN_ON_HOST)
	if (ALL_STAGES && verdict & STAGE_CHANGED) {
		if (!egress && destination_of(ctx) != destination)
			follow_destination(ctx);
		forget_frame_sum(ctx);
	}
	return verdict;
}

/*
 * Room for the loader to copy a small stage into, since two calls cost a router several percent
 * where the kernel guards returns. The verifier removes what stays empty.
 */
static __always_inline int run_gap(struct context *ctx, __u64 headers, __u32 egress)
{
	register void *data asm("r1") = frame_start(ctx);
	register void *end asm("r2") = frame_end(ctx);
	register __u64 packed asm("r3") = headers;
	register __u64 way_out asm("r4") = egress;
	register struct context *copy asm("r5") = ctx;
	register __u64 verdict asm("r0");

	asm volatile("r0 = 0\n .rept %[length]\n goto +0\n .endr"
		     : "=&r"(verdict), "+r"(data), "+r"(end), "+r"(packed), "+r"(way_out),
		       "+r"(copy)
		     : [length] "i"(GAP_INSTRUCTIONS));
	return verdict;
}

/* Returns what to count the frame under, unless it goes on. */
static __always_inline enum reason obey_stages(struct packet *packet, __u32 verdict)
{
	if (HOOK == HOOK_XDP && (verdict & (STAGE_DROP | STAGE_TAKEN)) == STAGE_TAKEN) {
		packet->verdict = XDP_REDIRECT;
		return REASON_SERVED;
	}
	if (verdict & (STAGE_DROP | STAGE_TAKEN)) {
		packet->verdict = VERDICT_DROP;
		return REASON_DROPPED;
	}
	return verdict & STAGE_TO_LINUX ? REASON_STAGE : REASON_FAST;
}

#define IF_DONE(slot) | (KNOB(KNOB_STAGE_BIT + slot) & done ? 1 << slot : 0)

/* Those that the NIC has not run. Not inlined, since a packet seldom comes here. */
__noinline int slots_left(__u32 done)
{
	return KNOB(KNOB_STAGES_AT_START) & ~(0 EACH_SLOT(IF_DONE));
}

static __always_inline enum reason pass_start(struct context *ctx, struct packet *packet,
					      struct staged by_nic)
{
	struct prefix *prefix = &packet->prefix;
	__u32 verdict = by_nic.verdict, slots = KNOB(KNOB_STAGES_AT_START);
	__u64 headers;

	/* A card may still run a stage that has just been removed. */
	if (likely(!slots))
		return unlikely(verdict) ? REASON_STAGE : REASON_FAST;
	headers = pack_headers(prefix);
	if (KNOB(KNOB_STAGE_IN_GAP) && likely(!(by_nic.done | verdict) && (__u32)headers)) {
		verdict = run_gap(ctx, headers, 0);
	} else {
		if (by_nic.done)
			slots = by_nic.done == KNOB(KNOB_START_BITS) ? 0 : slots_left(by_nic.done);
		if (slots)
			verdict |=
				run_stages(ctx, verdict ? headers >> 32 << 32 : headers, 0, slots);
	}
	if (likely(!verdict))
		return REASON_FAST;
	if (verdict & STAGE_CHANGED) {
		__u32 found = parse_again(ctx);

		prefix->flags = (prefix->flags & PREFIX_REWRITTEN) | found;
		prefix->protocol = found >> 8;
		prefix->l3_offset = found >> 16;
		prefix->l4_offset = found >> 24;
	}
	return obey_stages(packet, verdict);
}

/* `slot` is that of the device by which the frame is to leave. */
static __always_inline __u32 run_later(struct context *ctx, const struct packet *packet, __u32 slot,
				       __u32 slots, bool is_reshaped)
{
	const struct port *out = port_at(slot);
	__u64 headers;

	if (!out)
		return 0;
	headers = is_reshaped ? (__u64)packet->prefix.hash << 32 : pack_headers(&packet->prefix);
	if (!is_reshaped && KNOB(KNOB_STAGE_IN_GAP))
		return run_gap(ctx, headers, out->ifindex);
	return run_stages(ctx, headers, out->ifindex, slots);
}

/* What rules have said of a frame that `is_judged` does not hold once it has changed. */
static __always_inline enum reason pass_middle(struct context *ctx, struct packet *packet,
					       __u32 slot, bool is_judged)
{
	__u32 verdict, slots = KNOB(KNOB_STAGES_AT_MIDDLE);

	if (likely(!slots))
		return REASON_FAST;
	verdict = run_later(ctx, packet, slot, slots, false);
	if (is_judged && verdict & STAGE_CHANGED)
		verdict |= STAGE_TO_LINUX;
	return obey_stages(packet, verdict);
}

/* For a frame that has departed, so that its slot is the egress port's. */
static __always_inline enum reason pass_end(struct context *ctx, struct packet *packet)
{
	__u32 verdict, slots = KNOB(KNOB_STAGES_AT_END);

	if (likely(!slots))
		return REASON_FAST;
	/* It may have got a tag or outer headers. */
	verdict =
		run_later(ctx, packet, packet->slot, slots,
			  (HOOK == HOOK_XDP && KNOB(KNOB_STACKED)) || KNOB(KNOB_STAGES_AT_MIDDLE));
	return obey_stages(packet, verdict & ~STAGE_TO_LINUX);
}
