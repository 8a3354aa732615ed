/* The stages that see every frame, whichever way it goes. */
#pragma once

#include "nic/bpf/count.h"
#include "nic/bpf/custom.h"
#include "nic/bpf/hash.h"
#include "monitor-primitive/bpf/dispatch.h"
#include "monitor-primitive/bpf/sketch.h"
#include "host/bpf/hook.h"

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, CLASS_COUNT);
	__type(key, __u32);
	__type(value, struct counter);
} host_counters SEC(".maps");

/* By TC, Linux has taken the first tag out of the frame. */
static __always_inline __u64 received_length(struct context *ctx)
{
	bool tagged = HOOK == HOOK_TC && ((struct __sk_buff *)ctx)->vlan_present;

	return whole_length(ctx) + (tagged ? sizeof(struct vlan_tag) : 0);
}

/* Not inlined, so that its stack is free again for the applications. */
static __noinline void make_record(struct context *ctx, __u64 headers, __u32 policies,
				   __u32 searched, struct workspace *space)
{
	struct prefix prefix = {.hash = headers >> 32,
				.l4_offset = headers >> 24,
				.l3_offset = headers >> 16,
				.protocol = headers >> 8,
				.flags = headers};

	space->record.bytes = received_length(ctx);
	space->record.ifindex = ingress_of(ctx);
	receive(frame_start(ctx), frame_end(ctx), &prefix, (struct selection){policies, searched},
		space);
}

/* Global, so that the verifier goes through it and the applications once. */
__noinline int dispatch_record(struct context *ctx, __u64 headers, __u32 policies, __u32 searched)
{
	struct workspace *space = KNOB(KNOB_APP_COUNT) ? only_entry(&workspaces) : NULL;

	if (!space)
		return SHUNT_PASS;
	make_record(ctx, headers, policies, searched, space);
	return visit_apps(frame_start(ctx), frame_end(ctx), space);
}

/* Returns whether the frame ends here. */
static __always_inline bool observe(struct context *ctx, struct packet *packet,
				    struct selection by_nic)
{
	struct prefix *prefix = &packet->prefix;

	if (KNOB(KNOB_HOST_TELEMETRY))
		unwrap_telemetry(frame_start(ctx), frame_end(ctx), prefix);
	if (KNOB(KNOB_HOST_HASH))
		packet->rest_of_sum = hash_flow(frame_start(ctx), frame_end(ctx), prefix);
	if (KNOB(KNOB_HOST_COUNT))
		count(&host_counters, false, frame_start(ctx), frame_end(ctx), prefix,
		      original_length(received_length(ctx)));
	if (KNOB(KNOB_APP_COUNT) && may_be_selected(by_nic) &&
	    dispatch_record(ctx, pack_headers(prefix), by_nic.policies, by_nic.searched))
		return true;
	return KNOB(KNOB_MIRROR) || is_telemetry(prefix);
}

static __always_inline void sketch_flow(struct packet *packet)
{
	if (likely(packet->is_cached) || !KNOB(KNOB_SKETCH))
		return;
	if (!KNOB(KNOB_HOST_HASH))
		sketch_add(&packet->prefix);
	else if (packet->prefix.flags & (PREFIX_IPV4 | PREFIX_IPV6))
		sketch_add_hashed(packet->prefix.hash, packet->rest_of_sum);
}
