/*
 * The exact-rules stage: middlebox rules that drop or rewrite by whole fields of an IPv4 5-tuple.
 * The host has them too, and gets whatever is not plain.
 */
#pragma once

#include "nic/bpf/checksum.h"
#include "nic/bpf/parse.h"

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, NIC_RULES);
	__type(key, struct nic_key);
	__type(value, struct nic_action);
} nic_rules SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct nic_key);
} nic_rule_mask SEC(".maps");

/* The card reads two words for the price of one. */
#define ADDRESSES(ip) (*(__u64 *)((void *)(ip) + offsetof(struct iphdr, saddr)))
#define PORTS(ip) (*(__u32 *)((ip) + 1))

/* Sets the action's bits of `field` in `place`, and gives those that were there. */
#define EXCHANGE(place, action, field)                                                             \
	({                                                                                         \
		typeof(place) removed = (place) & (action)->mask.field;                            \
		(place) = ((place) ^ removed) | (action)->value.field;                             \
		removed;                                                                           \
	})

/* Sums stay in 32 bits, since wider arithmetic costs the card twice as much. */
static __always_inline __u32 sum_of_halves(__u32 word)
{
	__u32 upper = word >> 16;

	/* Or the compiler makes a multiplication of it. */
	barrier_var(upper);
	return upper + (word & 0xffff);
}

static __always_inline __u32 sum_of_quarters(__u64 pair)
{
	return sum_of_halves(pair) + sum_of_halves(pair >> 32);
}

/* Gives 1 to 0xffff, as UDP needs, or with a `bias` of 1, 0 to 0xfffe. */
static __always_inline __u16 fold_sum(__u32 sum, __u32 bias)
{
	sum = sum_of_halves(sum + bias);
	return sum + (sum >> 16) - bias;
}

/*
 * Returns whether it did. The host gets a checksum that a veth may have left to the device, and one
 * of 0xffff, which would become 0 here even if nothing that it covers changes.
 */
static __always_inline bool rewrite_plain(struct iphdr *ip, __u16 *checksum, __u32 protocol,
					  __u32 length, const struct nic_action *action)
{
	__u32 pseudo = (protocol + length - (__u32)sizeof(*ip)) * bpf_htons(1);
	__u32 of_transport = *checksum, of_header, addresses;
	/* Of the two protocols, only UDP has an odd number. */
	__u32 is_tcp = ~protocol & 1;
	__u16 *tos = (__u16 *)ip, *ttl = (__u16 *)&ip->ttl;
	__u64 pair = ADDRESSES(ip);
	union {
		__u16 halves[2];
		__u32 word;
	} rest;

	if (ip->check == 0xffff || of_transport == 0xffff ||
	    of_transport == fold_sum(sum_of_quarters(pair) + pseudo, 0))
		return false;
	/* The barriers finish each sum before the next begins. A spill costs the card dearly. */
	barrier_var(pair);
	addresses = sum_of_quarters(EXCHANGE(pair, action, addresses));
	ADDRESSES(ip) = pair;
	barrier_var(addresses);
	rest.halves[0] = *tos;
	rest.halves[1] = *ttl;
	of_header = ip->check + addresses + sum_of_halves(EXCHANGE(rest.word, action, rest));
	barrier_var(of_header);
	*tos = rest.halves[0];
	*ttl = rest.halves[1];
	ip->check = fold_sum(of_header + action->of_header, 1);
	addresses += sum_of_halves(EXCHANGE(PORTS(ip), action, ports));
	if (of_transport | is_tcp)
		*checksum = fold_sum(of_transport + addresses + action->of_transport, is_tcp);
	return true;
}

/* Returns whether to drop it. */
static __always_inline bool apply_exact_rules(void *data, void *end, struct prefix *prefix)
{
	struct iphdr *ip = data + ETH_HLEN;
	void *transport = ip + 1;
	__u32 protocol = prefix->protocol, length;
	const struct nic_key *mask;
	struct nic_action *action;
	struct nic_key key;
	__u16 *checksum;

	if (prefix->flags != (PREFIX_IPV4 | PREFIX_TRANSPORT) ||
	    prefix->l4_offset != ETH_HLEN + sizeof(*ip) || transport + 8 > end)
		return false;
	length = bpf_ntohs(ip->tot_len);
	if (protocol == IPPROTO_UDP && length >= sizeof(*ip) + 8)
		checksum = transport + UDP_CHECKSUM_OFFSET;
	else if (protocol == IPPROTO_TCP && length >= sizeof(*ip) + 20 && transport + 20 <= end)
		checksum = transport + TCP_CHECKSUM_OFFSET;
	else
		return false;
	mask = only_entry(&nic_rule_mask);
	if (!mask)
		return false;
	key.addresses = ADDRESSES(ip) & mask->addresses;
	key.ports = PORTS(ip) & mask->ports;
	key.rest = (protocol * bpf_htonl(1 << 24) | bpf_htonl(0xffffff)) & mask->rest;
	action = bpf_map_lookup_elem(&nic_rules, &key);
	if (!action)
		return false;
	if (!action->drops) {
		if (!rewrite_plain(ip, checksum, protocol, length, action))
			return false;
		prefix->flags = PREFIX_IPV4 | PREFIX_TRANSPORT | PREFIX_REWRITTEN;
	}
	__sync_fetch_and_add(&action->hits, 1);
	return action->drops;
}
