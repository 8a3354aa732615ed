/* The lease and the generation guard: what stops acceleration when the daemon cannot. */
#pragma once

#include "host/bpf/abi.h"
#include "host/bpf/kernel.h"

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct control);
} shunt_control SEC(".maps");

static __always_inline __u32 nftables_generation(void)
{
	__u64 address = KNOB(KNOB_GENERATION_ADDRESS);

	return address ? read_kernel_word((void *)address) & KNOB(KNOB_GENERATION_MASK) : 0;
}

/* Comes before any other table is read: the daemon fills those first and publishes here last. */
static __always_inline enum reason guard(__u64 now, __u32 *epoch)
{
	struct control *control = only_entry(&shunt_control);

	if (unlikely(!control || now >= READ_ONCE(control->lease_end)))
		return REASON_LEASE_EXPIRED;
	if (unlikely(nftables_generation() != READ_ONCE(control->generation)))
		return REASON_GENERATION;
	*epoch = READ_ONCE(control->epoch);
	return REASON_FAST;
}
