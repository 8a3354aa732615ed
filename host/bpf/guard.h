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
	__u32 word = 0;

	if (!address)
		return 0;
	if (KNOB(KNOB_KERNEL_CASTS))
		word = kernel_cast(address, struct in_addr___word)->s_addr;
	else
		bpf_probe_read_kernel(&word, sizeof(word), (void *)address);
	return word & KNOB(KNOB_GENERATION_MASK);
}

/* Comes before any other table is read: the daemon fills those first and publishes here last. */
static __always_inline enum reason guard(__u64 now, __u32 *epoch)
{
	__u32 zero = 0;
	struct control *control = bpf_map_lookup_elem(&shunt_control, &zero);

	if (unlikely(!control || now >= READ_ONCE(control->lease_end)))
		return REASON_LEASE_EXPIRED;
	if (unlikely(nftables_generation() != READ_ONCE(control->generation)))
		return REASON_GENERATION;
	*epoch = READ_ONCE(control->epoch);
	return REASON_FAST;
}
