/* The ports that shunt knows, with their settings, their statistics and the way out of each. */
#pragma once

#include "toolchain/include/base.h"
#include "host/bpf/abi.h"

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, PORT_SLOTS);
	__type(key, __u32);
	__type(value, struct port);
} ports SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, PORT_SLOTS);
	__type(key, __u32);
	__type(value, struct port_stats);
} port_stats SEC(".maps");

/* By slot. The kernel empties the slot of a device that goes, so its ifindex can be reused.
 * Programs of two types cannot share such a map. */
struct {
	__uint(type, BPF_MAP_TYPE_DEVMAP);
	__uint(max_entries, PORT_SLOTS);
	__type(key, __u32);
	__type(value, __u32);
} egress SEC(".maps"), tc_egress SEC(".maps");

/* The slot by which a dry run's frame would have left. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} dry_run_egress SEC(".maps");

static __always_inline void note_egress(__u32 slot)
{
	__u32 zero = 0;

	if (KNOB(KNOB_DRY_RUN))
		bpf_map_update_elem(&dry_run_egress, &zero, &slot, BPF_ANY);
}

/* False once the device has gone, even if another has taken its ifindex. */
static __always_inline bool port_exists(__u32 slot)
{
	return bpf_map_lookup_elem(HOOK == HOOK_XDP ? &egress : &tc_egress, &slot);
}

static __always_inline const struct port *port_at(__u32 slot)
{
	return bpf_map_lookup_elem(&ports, &slot);
}

static __always_inline const struct port *port_find(__u32 ifindex, __u32 *slot)
{
#pragma nounroll
	for (__u32 probe = 0; probe < PORT_PROBES; probe++) {
		const struct port *port;

		*slot = (ifindex + probe * PORT_STRIDE) % PORT_SLOTS;
		port = bpf_map_lookup_elem(&ports, slot);
		if (likely(port && READ_ONCE(port->ifindex) == ifindex))
			return port;
	}
	return NULL;
}

static __always_inline const struct port_family *port_family(const struct port *port, __u8 family)
{
	return family == AF_INET ? &port->ipv4 : &port->ipv6;
}

/* PACKET_HOST, as eth_type_trans() decides it. */
static __always_inline bool port_is_addressed(const struct port *port, const void *frame)
{
	return *(const __u32 *)frame == *(const __u32 *)port->mac &&
	       *(const __u16 *)(frame + 4) == *(const __u16 *)&port->mac[4];
}

/* Whether XDP can send what came in by `in` out of `out`, which has `hold`. */
static __always_inline enum reason xdp_exit_check(const struct port *in, const struct port *out,
						  enum reason hold)
{
	/* XDP_TX can work where redirects do not; the daemon puts this hold last. */
	if (in == out)
		return hold == REASON_EGRESS_NO_XDP && in->verdicts & PORT_TRANSMITS ? REASON_FAST
										     : hold;
	return !hold && !(in->verdicts & PORT_REDIRECTS) ? REASON_EGRESS_NO_XDP : hold;
}

static __always_inline struct port_stats *port_stats_at(__u32 slot)
{
	return bpf_map_lookup_elem(&port_stats, &slot);
}

static __always_inline void port_count(struct port_stats *stats, __u64 reason)
{
	barrier_var(reason);
	if (reason < OUTCOME_COUNT)
		stats->packets[reason]++;
}
