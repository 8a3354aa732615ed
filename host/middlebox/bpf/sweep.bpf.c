/* What the daemon test-runs to turn the connection table's queue. Its maps are the middlebox's. */
#include "host/middlebox/bpf/fragment.h"
#include "host/middlebox/bpf/memo.h"
#include "host/middlebox/bpf/table.h"

/* The frame has a byte for each entry to look at. */
SEC("xdp")
int shunt_sweep(struct xdp_md *ctx)
{
	const struct box_state *state = only_entry(&box_state);
	struct work *work = own_work();

	if (!state || !work)
		return XDP_ABORTED;
	work->bank = state->bank;
#pragma nounroll
	for (__u32 i = 0; i < SWEEP_RUN && i < frame_length(ctx); i++) {
		if (!box_sweep_one())
			break;
	}
	return XDP_PASS;
}

char sweep_license[] SEC("license") = "Dual MIT/GPL";
