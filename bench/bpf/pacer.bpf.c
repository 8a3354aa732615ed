/* An open loop: frames leave by a schedule, and their delays count from when they were due. */
#include "toolchain/include/base.h"
#include "bench/bpf/abi.h"

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct schedule);
} schedule SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, MAX_DELAYS);
	__type(key, __u32);
	__type(value, __u64);
} delays SEC(".maps");

/* Test-run on one frame, over and over. Sends the copies that are due. */
SEC("tc")
int release(struct __sk_buff *skb)
{
	struct schedule *plan = only_entry(&schedule);
	__u64 now = bpf_ktime_get_ns();

	for (int i = 0; plan && i < PACED_BURST; i++) {
		__u64 due = plan->due;

		if (due > now || due >= plan->end)
			break;
		bpf_skb_store_bytes(skb, STAMP_OFFSET, &due, sizeof(due), 0);
		bpf_clone_redirect(skb, KNOB(KNOB_INJECT_IFINDEX), 0);
		plan->due = due + plan->gap;
		plan->sent++;
	}
	return 0;
}

SEC("xdp")
int stopwatch(struct xdp_md *ctx)
{
	struct schedule *plan = only_entry(&schedule);
	__u8 *frame = frame_start(ctx);
	__u64 *delay;
	__u32 index;

	/* The router's own chatter goes to group addresses. */
	if (!plan || (void *)frame + HEAD_SIZE > frame_end(ctx) || frame[0] & 1)
		return XDP_DROP;
	index = plan->arrived++;
	delay = bpf_map_lookup_elem(&delays, &index);
	if (delay)
		*delay = bpf_ktime_get_ns() - *(__u64 *)(frame + STAMP_OFFSET);
	return XDP_DROP;
}

char pacer_license[] SEC("license") = "Dual MIT/GPL";
