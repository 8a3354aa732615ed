/* The same application without the primitive: it parses and counts, and calls the next one. */
#include "nic/bpf/count.h"
#include "nic/bpf/select.h"
#include "bench/bpf/abi.h"

#define ACCESSES KNOB(KNOB_ACCESSES)
#include "bench/bpf/app.h"

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, CLASS_COUNT);
	__type(key, __u32);
	__type(value, struct counter);
} counters SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} next SEC(".maps");

SEC("xdp")
int standalone(struct xdp_md *ctx)
{
	void *data = frame_start(ctx), *end = frame_end(ctx);
	struct prefix prefix = {};
	struct flow_key flow = {};

	parse(data, end, &prefix);
	count(&counters, false, data, end, &prefix, frame_length(ctx));
	read_flow_key(data, end, &prefix, &flow);
	work(flow.destination[0], frame_length(ctx));
	bpf_tail_call_static(ctx, &next, 0);
	return XDP_DROP;
}

/* What the kernel's timing of a program costs. */
SEC("xdp")
int bare_drop(void *ctx __attribute__((unused)))
{
	return XDP_DROP;
}

char standalone_license[] SEC("license") = "Dual MIT/GPL";
