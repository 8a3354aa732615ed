/* The program for the card. In emulation the host program calls nic_stages() in this same object.
 */
#include "nic/bpf/blocklist.h"
#include "nic/bpf/count.h"
#include "nic/bpf/custom.h"
#include "nic/bpf/hash.h"
#include "nic/bpf/parse.h"
#include "nic/bpf/rules.h"
#include "nic/bpf/select.h"
#include "nic/bpf/shield.h"

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, CLASS_COUNT);
	__type(key, __u32);
	__type(value, struct counter);
} nic_counters SEC(".maps");

EACH_SLOT(EMPTY_SLOT)

/* Only the host parses again, so a change leaves the later stages to it. */
#define RUN_ON_NIC(slot)                                                                           \
	if (KNOB(KNOB_NIC_STAGES) > slot && !(staged.verdict & ~STAGE_TO_LINUX)) {                 \
		front = frame_start(ctx);                                                          \
		if ((void *)(front + 1) > frame_end(ctx))                                          \
			return XDP_ABORTED;                                                        \
		staged.verdict |= shunt_stage_##slot(front + 1, frame_end(ctx),                    \
						     pack_headers(&front->headers), 0, ctx);       \
		staged.done |= KNOB(KNOB_STAGE_BIT + slot);                                        \
	}

/*
 * Those that run once the prefix is there, and so take neither registers nor stack from the others.
 * A frame that could get no prefix meets them on the host.
 */
__hidden __noinline int nic_late_stages(struct xdp_md *ctx)
{
	struct whole_prefix *front = frame_start(ctx);
	struct staged staged = {};

	if ((void *)(front + 1) > frame_end(ctx) ||
	    front->headers.tag != (__u32)KNOB(KNOB_PREFIX_TAG))
		return XDP_PASS;
	if (KNOB(KNOB_NIC_SHIELD))
		return is_shielded(front + 1, frame_end(ctx)) ? XDP_DROP : XDP_PASS;
	EACH_SLOT(RUN_ON_NIC)
	front = frame_start(ctx);
	if (staged.verdict & STAGE_DROP || (void *)(front + 1) > frame_end(ctx))
		return XDP_DROP;
	front->headers.flags |= PREFIX_STAGED;
	front->selection = (struct selection){staged.done, staged.verdict};
	return XDP_PASS;
}

/* Hidden, so that the verifier follows calls into it and drops it where there are none. */
__hidden __noinline int nic_stages(struct xdp_md *ctx)
{
	struct prefix prefix = {.tag = KNOB(KNOB_PREFIX_TAG), .version = PREFIX_VERSION};
	void *data = frame_start(ctx), *end = frame_end(ctx);
	struct whole_prefix *front;
	__u32 policies = 0;

	/* Kept in memory: spilling its fields costs the card some 300 instructions. */
	asm volatile("" : : "r"(&prefix) : "memory");
	parse(data, end, &prefix);
	if (KNOB(KNOB_NIC_TELEMETRY))
		unwrap_telemetry(data, end, &prefix);
	if (KNOB(KNOB_NIC_HASH))
		place_in_sketch(&prefix, hash_flow(data, end, &prefix));
	/* The prefix may hide the headers from the card's own RSS. */
	if (KNOB(KNOB_NIC_QUEUES))
		ctx->rx_queue_index = (__u64)prefix.hash * (__u32)KNOB(KNOB_NIC_QUEUES) >> 32;
	if (KNOB(KNOB_NIC_COUNT))
		count(&nic_counters, true, data, end, &prefix, end - data);
	if (KNOB(KNOB_NIC_BLOCKLIST) && is_blocked(data, end, &prefix))
		return XDP_DROP;
	/* Tables are for applications, and while there are any the rules stay on the host. */
	if (KNOB(KNOB_NIC_TABLES))
		policies = search_exact_tables(data, end, &prefix);
	else if (KNOB(KNOB_NIC_RULES) && apply_exact_rules(data, end, &prefix))
		return XDP_DROP;

	/* The host leaves a frame that has no prefix to Linux, but would rewrite it again. */
	if (bpf_xdp_adjust_head(ctx, -(int)sizeof(*front)))
		return prefix.flags & PREFIX_REWRITTEN ? XDP_DROP : XDP_PASS;
	front = frame_start(ctx);
	if ((void *)(front + 1) > frame_end(ctx))
		return XDP_ABORTED;
	front->headers = prefix;
	front->selection = (struct selection){policies, KNOB(KNOB_NIC_SEARCHED)};
	return XDP_PASS;
}

SEC("xdp")
int shunt_nic(struct xdp_md *ctx)
{
	return run_nic(ctx);
}

char nic_license[] SEC("license") = "Dual MIT/GPL";
