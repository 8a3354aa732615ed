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

/* A caller that `casts` is spared the knobs' tests: a cast of address 0 reads as 0. */
static __always_inline __u32 nftables_generation(bool casts)
{
	void *address = (void *)KNOB(KNOB_GENERATION_ADDRESS);

	if (casts)
		return cast_kernel_word(address) & KNOB(KNOB_GENERATION_MASK);
	return address ? read_kernel_word(address) & KNOB(KNOB_GENERATION_MASK) : 0;
}

/*
 * It rises with a change of an IPv4 route, policy rule or address, but not of a route that was
 * never used, or of a member of a nexthop group. Needs KNOB_KERNEL_CASTS.
 */
static __always_inline __u32 route_generation(void)
{
	return kernel_cast(KNOB(KNOB_NAMESPACE), struct net)->ipv4.rt_genid.counter;
}

/* Comes before any other table is read: the daemon fills those first and publishes here last. */
static __always_inline enum reason why_held(const struct control *control, __u64 now, bool casts)
{
	if (unlikely(!control) || unlikely(now >= READ_ONCE(control->lease_end)))
		return REASON_LEASE_EXPIRED;
	if (unlikely(nftables_generation(casts) != READ_ONCE(control->generation)))
		return REASON_GENERATION;
	return REASON_FAST;
}

static __always_inline enum reason guard(__u64 now, __u32 *epoch)
{
	struct control *control = only_entry(&shunt_control);
	enum reason reason = why_held(control, now, false);

	if (likely(!reason))
		*epoch = READ_ONCE(control->epoch) +
			 (KNOB(KNOB_KERNEL_CASTS) ? route_generation() : 0);
	return reason;
}
