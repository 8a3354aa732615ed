/*
 * An application: counts packets by their TTL or hop limit, where forged ones often stand out.
 *
 *	shunt monitor attach ttl.bpf.c
 */
#include "shunt_app.h"

#define IPV4_TTL_OFFSET 8
#define IPV6_HOP_LIMIT_OFFSET 7

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 256);
	__type(key, __u32);
	__type(value, __u64);
} packets_by_ttl SEC(".maps");

SHUNT_APP(record, packet, packet_end)
{
	const __u8 *ttl = packet + record->network_offset +
			  (record->flow.version == 4 ? IPV4_TTL_OFFSET : IPV6_HOP_LIMIT_OFFSET);
	__u64 *packets;
	__u32 key;

	if (!record->network_offset || (const void *)(ttl + 1) > packet_end)
		return SHUNT_PASS;
	key = *ttl;
	packets = bpf_map_lookup_elem(&packets_by_ttl, &key);
	if (packets)
		__sync_fetch_and_add(packets, 1);
	return SHUNT_PASS;
}
