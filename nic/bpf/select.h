/* The select stage: finds the policies that want a record, in tables over parts of its 5-tuple. */
#pragma once

#include "nic/bpf/flow_key.h"
#include "nic/bpf/parse.h"

/* All tables, told apart by `kind`. Weak, so that an emulated card shares the host's. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, SELECTION_ENTRIES);
	__type(key, struct flow_key);
	__type(value, __u32);
} selections __weak SEC(".maps");

/*
 * Unlike the hash it takes a first fragment's ports. It stores whole words, since a processor
 * stalls on reading a word that it has just written in parts.
 */
static __always_inline void read_flow_key(void *data, void *end, const struct prefix *prefix,
					  struct flow_key *key)
{
	const struct ipv6hdr *six = data + prefix->l3_offset;
	const struct iphdr *four = data + prefix->l3_offset;
	const __u32 *ports = data + prefix->l4_offset;
	__u64 *words = (__u64 *)key;
	__u32 version = 0;
	bool ported;

	if (prefix->flags & PREFIX_IPV6 && (void *)(six + 1) <= end) {
		const __u32 *addresses = six->saddr.in6_u.u6_addr32;

		version = 6;
		for (int i = 0; i < 4; i++)
			words[i] = joined(addresses[2 * i], addresses[2 * i + 1]);
	} else {
		words[0] = words[1] = words[2] = words[3] = 0;
		if (prefix->flags & PREFIX_IPV4 && (void *)(four + 1) <= end) {
			version = 4;
			words[0] = joined(four->saddr, 0);
			words[2] = joined(four->daddr, 0);
		}
	}
	ported = prefix->flags & PREFIX_TRANSPORT &&
		 (prefix->protocol == IPPROTO_TCP || prefix->protocol == IPPROTO_UDP);
	words[4] = joined(ported && (void *)(ports + 1) <= end ? *ports : 0,
			  bpf_htonl(prefix->protocol << 24 | version << 16));
}

static __always_inline __u32 find_policies(const struct flow_key *key)
{
	const __u32 *policies = bpf_map_lookup_elem(&selections, key);

	return policies ? *policies : 0;
}

/* One key, read anew for each table: the card reaches only 64 bytes of its stack cheaply. */
static __always_inline __u32 search_exact_tables(void *data, void *end, const struct prefix *prefix)
{
	__u32 policies = 0;

#pragma nounroll
	for (__u32 fields = KNOB(KNOB_NIC_TABLES); fields; fields >>= 8) {
		struct flow_key key;

		asm volatile("" : : "r"(&key) : "memory");
		read_flow_key(data, end, prefix, &key);
		barrier();
		if (!(fields & FIELD_SOURCE))
			__builtin_memset(key.source, 0, sizeof(key.source));
		if (!(fields & FIELD_DESTINATION))
			__builtin_memset(key.destination, 0, sizeof(key.destination));
		if (!(fields & (FIELD_SOURCE | FIELD_DESTINATION)))
			key.version = 0;
		if (!(fields & FIELD_PROTOCOL))
			key.protocol = 0;
		if (!(fields & FIELD_SOURCE_PORT))
			key.source_port = 0;
		if (!(fields & FIELD_DESTINATION_PORT))
			key.destination_port = 0;
		key.kind = fields & 0xff;
		policies |= find_policies(&key);
	}
	return policies;
}
