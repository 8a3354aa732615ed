/* The stages that see every frame, whichever way it goes. */
#pragma once

#include "nic/bpf/count.h"
#include "nic/bpf/hash.h"
#include "monitor-primitive/bpf/sketch.h"
#include "host/bpf/hook.h"

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, CLASS_COUNT);
	__type(key, __u32);
	__type(value, struct counter);
} host_counters SEC(".maps");

static __always_inline void hash_and_count(struct context *ctx, struct packet *packet)
{
	if (KNOB(KNOB_HOST_HASH))
		packet->rest_of_sum = hash_flow(frame_start(ctx), frame_end(ctx), &packet->prefix);
	if (KNOB(KNOB_HOST_COUNT))
		count(&host_counters, false, &packet->prefix, whole_length(ctx));
}

static __always_inline void sketch_flow(struct packet *packet)
{
	if (likely(packet->is_cached))
		return;
	if (KNOB(KNOB_HOST_HASH))
		place_in_sketch(&packet->prefix, packet->rest_of_sum);
	sketch_add(&packet->prefix);
}
