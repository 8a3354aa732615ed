/* The steer stage: hands what a server has claimed to its own program, behind the middlebox. */
#pragma once

#include "host/bpf/claims.h"

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} server_entry SEC(".maps");

/* Global, so that it costs the pipeline no stack. */
__noinline int is_for_server(struct xdp_md *ctx)
{
	return KNOB(KNOB_STEER) && claim_of(ctx) != CLAIM_NONE;
}

/* Returns only if the server is gone. */
static __always_inline void enter_server(struct xdp_md *ctx)
{
	if (!KNOB(KNOB_DRY_RUN))
		bpf_tail_call(ctx, &server_entry, 0);
}
