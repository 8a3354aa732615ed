/* The program for the card. In emulation the host program calls nic_stages() in this same object.
 */
#include "nic/bpf/blocklist.h"
#include "nic/bpf/count.h"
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
	if (KNOB(KNOB_NIC_SHIELD) && is_shielded(data, end))
		return XDP_DROP;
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
	return nic_stages(ctx);
}

char nic_license[] SEC("license") = "Dual MIT/GPL";
