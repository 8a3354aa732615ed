/*
 * The blocklist stage: drops packets by their exact source. It takes only those that are sure to
 * reach the rule in Linux, so that the rule's counter stays right too.
 */
#pragma once

#include "nic/bpf/checksum.h"
#include "nic/bpf/parse.h"

/* The value is a place in block_counters, and perhaps BLOCK_COUNTS_PADDING. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, BLOCKLIST_ENTRIES);
	__type(key, struct block_key);
	__type(value, __u32);
} blocklist SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, BLOCK_COUNTERS);
	__type(key, __u32);
	__type(value, struct counter);
} block_counters SEC(".maps");

/* Fills in the source and returns the packet's length, or 0 unless ip_rcv_core() is sure to pass
 * it. */
static __always_inline __u32 plain_ipv4(const struct iphdr *ip, void *end, struct block_key *key)
{
	const __be16 *ports = (const __be16 *)(ip + 1);

	if ((void *)(ports + 2) > end || ip->ihl != 5 || !ipv4_checksum_is_right(ip) ||
	    bpf_ntohs(ip->tot_len) < sizeof(*ip) ||
	    (ip->protocol == IPPROTO_UDP && is_dhcp_port(ports[1])))
		return 0;
	key->source[0] = ip->saddr;
	return bpf_ntohs(ip->tot_len);
}

/* The same for ip6_rcv_core(). */
static __always_inline __u32 plain_ipv6(const struct ipv6hdr *ip, void *end, struct block_key *key)
{
	if ((void *)(ip + 1) > end || is_extension_header(ip->nexthdr) ||
	    ip->nexthdr == IPPROTO_AH || !ip->payload_len ||
	    (__u8)(ip->daddr.in6_u.u6_addr8[0] + 1) < 2)
		return 0;
	for (int i = 0; i < 4; i++)
		key->source[i] = ip->saddr.in6_u.u6_addr32[i];
	return sizeof(*ip) + bpf_ntohs(ip->payload_len);
}

static __always_inline bool is_blocked(void *data, void *end, const struct prefix *prefix)
{
	struct block_key key = {.version = prefix->flags & (PREFIX_IPV4 | PREFIX_IPV6)};
	__u64 padded_length = end - data;
	struct counter *counter;
	const __u32 *found;
	__u32 length, slot;

	if (!key.version || prefix->flags & PREFIX_FRAGMENT || prefix->l3_offset != ETH_HLEN ||
	    data + ETH_HLEN > end)
		return false;
	for (int i = 0; i < ETH_ALEN / 2; i++)
		key.port_mac[i] = ((const __u16 *)data)[i];
	length = key.version == PREFIX_IPV4 ? plain_ipv4(data + ETH_HLEN, end, &key)
					    : plain_ipv6(data + ETH_HLEN, end, &key);
	barrier_var(padded_length);
	padded_length -= ETH_HLEN;
	if (!length || length > padded_length)
		return false;
	found = bpf_map_lookup_elem(&blocklist, &key);
	if (!found)
		return false;

	slot = *found;
	if (slot & BLOCK_COUNTS_PADDING)
		length = padded_length;
	slot &= ~BLOCK_COUNTS_PADDING;
	counter = bpf_map_lookup_elem(&block_counters, &slot);
	if (counter) {
		__sync_fetch_and_add(&counter->packets, 1);
		__sync_fetch_and_add(&counter->bytes, length);
	}
	return true;
}
