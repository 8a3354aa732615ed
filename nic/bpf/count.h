/* The count stage: packets and bytes for each traffic class. */
#pragma once

#include "nic/bpf/parse.h"

static __always_inline __u32 traffic_class(const struct prefix *prefix)
{
	if (prefix->protocol == IPPROTO_TCP)
		return CLASS_TCP;
	if (prefix->protocol == IPPROTO_UDP)
		return CLASS_UDP;
	if (prefix->protocol == (prefix->flags & PREFIX_IPV4 ? IPPROTO_ICMP : IPPROTO_ICMPV6))
		return CLASS_ICMP;
	return CLASS_OTHER;
}

/* A NIC has one `shared` table and may only add to it atomically; the host has one for each CPU. */
static __always_inline void count(void *counters, bool shared, const struct prefix *prefix,
				  __u64 bytes)
{
	__u32 class = traffic_class(prefix);
	struct counter *counter = bpf_map_lookup_elem(counters, &class);

	if (!counter)
		return;
	if (shared) {
		__sync_fetch_and_add(&counter->packets, 1);
		__sync_fetch_and_add(&counter->bytes, bytes);
	} else {
		counter->packets++;
		counter->bytes += bytes;
	}
}
