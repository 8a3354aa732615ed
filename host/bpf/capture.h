/*
 * For `shunt capture`: copies a frame as it arrives, and sends that up together with its fate and
 * the frame as it leaves. Both functions are global, so that they cost the pipeline no stack.
 */
#pragma once

#include "nic/bpf/select.h"
#include "host/bpf/hook.h"
#include "host/bpf/port.h"

/* The loader sets the size while someone captures. */
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 16);
} capture_ring SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct capture_work);
} capture_work SEC(".maps");

#define WORD_DIFFERS(entry, word)                                                                  \
	((flow[word] & KNOB(KNOB_CAPTURE_MASKS + entry * FLOW_KEY_WORDS + word)) !=                \
	 KNOB(KNOB_CAPTURE_VALUES + entry * FLOW_KEY_WORDS + word))
#define MEETS(entry)                                                                               \
	!(WORD_DIFFERS(entry, 0) || WORD_DIFFERS(entry, 1) || WORD_DIFFERS(entry, 2) ||            \
	  WORD_DIFFERS(entry, 3) || WORD_DIFFERS(entry, 4))

static __always_inline bool meets_filter(struct context *ctx)
{
	struct prefix prefix = {};
	struct flow_key key;
	const __u64 *flow = (const __u64 *)&key;

	parse(frame_start(ctx), frame_end(ctx), &prefix);
	read_flow_key(frame_start(ctx), frame_end(ctx), &prefix, &key);
	return MEETS(0) || MEETS(1) || MEETS(2) || MEETS(3);
}

static __always_inline void copy_frame(struct context *ctx, struct captured_frame *frame, __u8 *to)
{
	const struct __sk_buff *skb = (const void *)ctx;
	__u64 kept = frame->length = whole_length(ctx);
	bool is_tagged = HOOK == HOOK_TC && skb->vlan_present;

	frame->tag_type = is_tagged ? skb->vlan_proto : 0;
	frame->tag = is_tagged ? skb->vlan_tci : 0;
	frame->kept = 0;
	if (kept > CAPTURED_BYTES)
		kept = CAPTURED_BYTES;
	barrier_var(kept);
	if (kept >= ETH_HLEN && !(HOOK == HOOK_TC ? bpf_skb_load_bytes(ctx, 0, to, kept)
						  : bpf_xdp_load_bytes((void *)ctx, 0, to, kept)))
		frame->kept = kept;
}

__noinline int capture_arrival(struct context *ctx)
{
	struct capture_work *work = KNOB(KNOB_CAPTURE) ? only_entry(&capture_work) : NULL;
	struct captured_frame *frame;

	if (!work)
		return 0;
	frame = &work->head.frames[0];
	frame->kept = 0;
	frame->ifindex = ingress_of(ctx);
	if (meets_filter(ctx))
		copy_frame(ctx, frame, work->bytes);
	return 0;
}

/* `slot` is that of the port by which the frame leaves, if it does. */
__noinline int capture_fate(struct context *ctx, __u32 outcome, __u32 slot)
{
	struct capture_work *work = KNOB(KNOB_CAPTURE) ? only_entry(&capture_work) : NULL;
	bool is_slow = outcome != REASON_FAST && outcome < REASON_COUNT;
	struct captured_frame *leaving;
	const struct port *out;
	__u64 size;

	if (!work || (is_slow && !KNOB(KNOB_CAPTURE_SLOW)))
		return 0;
	size = work->head.frames[0].kept;
	if (!size || size > CAPTURED_BYTES)
		return 0;
	work->head.time = bpf_ktime_get_ns();
	work->head.outcome = outcome;
	leaving = &work->head.frames[1];
	leaving->kept = 0;
	if (outcome == REASON_FAST && (out = port_at(slot))) {
		leaving->ifindex = out->ifindex;
		copy_frame(ctx, leaving, work->bytes + size);
	}
	size += READ_ONCE(leaving->kept);
	barrier_var(size);
	if (size > sizeof(work->bytes) ||
	    bpf_ringbuf_output(&capture_ring, &work->head, sizeof(work->head) + size, 0))
		work->lost++;
	return 0;
}
