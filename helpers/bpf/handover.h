/*
 * Asks the daemon to have Linux stop checking a TCP connection's window, which BPF cannot do.
 * Otherwise a FIN that follows accelerated traffic would be out of window, and invalid.
 */
#pragma once

#include "helpers/bpf/conntrack.h"

#define RECENT_HANDOVERS 1024

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 256 << 10);
} handovers SEC(".maps");

struct recent_handover {
	__u32 hash;
	__u32 jiffy;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, RECENT_HANDOVERS);
	__type(key, __u32);
	__type(value, struct recent_handover);
} recent_handovers SEC(".maps");

/*
 * A handover costs more than a short connection saves. So each CPU has a burst of requests, and
 * then one for each jiffy. Beyond those only one packet in many asks, which finds the long flows.
 */
#define REQUEST_BURST 4096
#define PACKETS_PER_REQUEST 32

struct request_budget {
	/* The jiffy by which the requests so far are paid for. */
	__u64 spent_until;
	__u32 refused;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct request_budget);
} request_budget SEC(".maps");

static __always_inline bool may_ask(__u64 now)
{
	struct request_budget *budget = only_entry(&request_budget);

	if (!budget)
		return false;
	if (budget->spent_until >= now + REQUEST_BURST)
		return ++budget->refused % PACKETS_PER_REQUEST == 0;
	budget->spent_until = (budget->spent_until > now ? budget->spent_until : now) + 1;
	return true;
}

/* A flow asks once in a jiffy while it waits, and once a second if it merely went stale. */
static __always_inline void ask_for_handover(const struct flow *flow, __u32 hash, __u64 now,
					     enum window_check window)
{
	__u32 slot = (hash + window) % RECENT_HANDOVERS;
	__u32 rest = window == WINDOW_STALE ? KNOB(KNOB_HZ) : 1;
	struct recent_handover *recent = bpf_map_lookup_elem(&recent_handovers, &slot);
	struct handover *request;

	if (!recent || (recent->hash == hash && (__u32)now - recent->jiffy < rest) || !may_ask(now))
		return;
	*recent = (struct recent_handover){hash, now};
	request = bpf_ringbuf_reserve(&handovers, sizeof(*request), 0);
	if (!request)
		return;
	request->source.family = request->destination.family = flow->family;
	copy_address(request->source.words, flow_source(flow), flow->family);
	copy_address(request->destination.words, flow_destination(flow), flow->family);
	*(__u32 *)request->source_port = flow->ports;
	bpf_ringbuf_submit(request, 0);
}
