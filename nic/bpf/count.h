/* The count stage: packets and bytes for each traffic class. */
#pragma once

#include "nic/bpf/telemetry.h"

static __always_inline __u32 traffic_class(void *data, void *end, const struct prefix *prefix)
{
	if (prefix->protocol == IPPROTO_TCP)
		return (read_tcp_flags(data, end, prefix) & (TCP_SYN | TCP_ACK)) == TCP_SYN
			       ? CLASS_SYN
			       : CLASS_TCP;
	if (prefix->protocol == IPPROTO_UDP)
		return CLASS_UDP;
	if (prefix->protocol == (prefix->flags & PREFIX_IPV4 ? IPPROTO_ICMP : IPPROTO_ICMPV6))
		return CLASS_ICMP;
	return CLASS_OTHER;
}

/* The size of the packet that a frame of `length` stands for. */
static __always_inline __u64 record_size(void *data, void *end, const struct prefix *prefix,
					 __u64 length)
{
	const struct telemetry *record = telemetry_of(data, end, prefix);

	return record ? bpf_ntohs(record->size) : length;
}

/* A NIC has one `shared` table and may only add to it atomically; the host has one for each CPU. */
static __always_inline void count(void *counters, bool shared, void *data, void *end,
				  const struct prefix *prefix, __u64 length)
{
	__u64 bytes = record_size(data, end, prefix, length);
	__u32 class = traffic_class(data, end, prefix);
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
