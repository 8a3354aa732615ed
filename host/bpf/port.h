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

/* By slot. The kernel empties the slot of a device that goes, so its ifindex can be reused. */
struct {
	__uint(type, BPF_MAP_TYPE_DEVMAP);
	__uint(max_entries, PORT_SLOTS);
	__type(key, __u32);
	__type(value, __u32);
} egress SEC(".maps");

static __always_inline const struct port *port_at(__u32 slot)
{
	return bpf_map_lookup_elem(&ports, &slot);
}

static __always_inline const struct port *port_find(__u32 ifindex, __u32 *slot)
{
#pragma nounroll
	for (__u32 probe = 0; probe < PORT_PROBES; probe++) {
		const struct port *port;

		*slot = (ifindex + probe) % PORT_SLOTS;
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
