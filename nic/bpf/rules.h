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

/* Moves the bytes of a word by one place in memory. */
#define TO_NEXT_BYTE(word) (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? (word) << 8 : (word) >> 8)
#define TO_PREVIOUS_BYTE(word)                                                                     \
	(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? (word) >> 8 : (word) << 8)

/* Returns what the change adds to a ones' complement sum. */
static __always_inline __u64 set_word(__u32 *place, __u32 mask, __u32 value)
{
	__u32 old = *place, new = (old & ~mask) | value;

	*place = new;
	return (__u64)(__u32)~old + new;
}

/* Returns whether it did. In emulation a veth can bring a checksum that is left to the device. */
static __always_inline bool rewrite_plain(struct iphdr *ip, __u16 *checksum,
					  const struct nic_action *action)
{
	__u32 *words = (__u32 *)ip, mask = action->mask.rest, value = action->value.rest;
	__u64 change = (__u64)ip->saddr + ip->daddr + bpf_htons(ip->protocol) +
		       bpf_htons(bpf_ntohs(ip->tot_len) - sizeof(*ip));
	const __u32 first = bpf_htonl(0xff000000), second = bpf_htonl(0x00ff0000);
	__u64 of_header;

	if (*checksum == fold_checksum(change))
		return false;
	change = set_word(&ip->saddr, action->mask.source, action->value.source) +
		 set_word(&ip->daddr, action->mask.destination, action->value.destination);
	of_header = set_word(&words[0], TO_NEXT_BYTE(mask & first), TO_NEXT_BYTE(value & first)) +
		    set_word(&words[2], TO_PREVIOUS_BYTE(mask & second),
			     TO_PREVIOUS_BYTE(value & second));
	ip->check = changed_checksum(ip->check, change + of_header);
	change += set_word(&words[5], action->mask.ports, action->value.ports);
	if (ip->protocol == IPPROTO_TCP)
		*checksum = changed_checksum(*checksum, change);
	else if (*checksum)
		*checksum = changed_checksum(*checksum, change) ?: 0xffff;
	return true;
}

/* Returns whether to drop it. */
static __always_inline bool apply_exact_rules(void *data, void *end, struct prefix *prefix)
{
	bool is_tcp = prefix->protocol == IPPROTO_TCP;
	struct iphdr *ip = data + ETH_HLEN;
	const struct nic_key *mask;
	struct nic_action *action;
	struct nic_key key;
	__u16 *checksum;

	if (prefix->flags != (PREFIX_IPV4 | PREFIX_TRANSPORT) || !has_ports(prefix) ||
	    prefix->l4_offset != ETH_HLEN + sizeof(*ip) || (void *)(ip + 1) + 8 > end ||
	    bpf_ntohs(ip->tot_len) < sizeof(*ip) + (is_tcp ? 20 : 8))
		return false;
	mask = only_entry(&nic_rule_mask);
	if (!mask)
		return false;
	key.source = ip->saddr & mask->source;
	key.destination = ip->daddr & mask->destination;
	key.ports = *(__be32 *)(ip + 1) & mask->ports;
	key.rest = bpf_htonl(ip->protocol << 24 | 0xffffff) & mask->rest;
	action = bpf_map_lookup_elem(&nic_rules, &key);
	if (!action)
		return false;
	checksum = (void *)(ip + 1) + (is_tcp ? TCP_CHECKSUM_OFFSET : UDP_CHECKSUM_OFFSET);
	if (is_tcp && (void *)(checksum + 2) > end)
		return false;
	if (!action->drops) {
		if ((void *)(checksum + 1) > end || !rewrite_plain(ip, checksum, action))
			return false;
		prefix->flags |= PREFIX_REWRITTEN;
	}
	__sync_fetch_and_add(&action->hits, 1);
	return action->drops;
}
