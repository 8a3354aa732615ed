/* The parse stage: finds the headers of a frame and writes their places into the prefix. */
#pragma once

#include "toolchain/include/base.h"
#include "nic/bpf/abi.h"

#define MAX_VLAN_TAGS 2
#define MAX_EXTENSION_HEADERS 4

#define IPV4_MORE_FRAGMENTS 0x2000
#define IPV4_FRAGMENT_OFFSET 0x1fff
#define IPV6_FRAGMENT_OFFSET 0xfff8

struct vlan_tag {
	__be16 control;
	__be16 type;
};

/* The eight bytes that every extension header has; the last two fields are a fragment's. */
struct extension_header {
	__u8 next;
	__u8 length;
	__be16 fragment_offset;
	__be32 fragment_id;
};

static __always_inline bool is_vlan(__be16 type)
{
	return type == bpf_htons(ETH_P_8021Q) || type == bpf_htons(ETH_P_8021AD);
}

static __always_inline bool is_extension_header(__u8 protocol)
{
	const __u64 types = 1ull << IPPROTO_HOPOPTS | 1ull << IPPROTO_ROUTING |
			    1ull << IPPROTO_FRAGMENT | 1ull << IPPROTO_DSTOPTS;

	return protocol < 64 && (types >> protocol & 1);
}

static __always_inline void parse_transport(void *data, void *end, __u64 offset, struct prefix *out)
{
	if (offset > 0xff || data + offset + 4 > end)
		return;
	out->flags |= PREFIX_TRANSPORT;
	out->l4_offset = offset;
}

static __always_inline void parse_ipv4(void *data, void *end, __u64 offset, struct prefix *out)
{
	struct iphdr *ip = data + offset;

	if ((void *)(ip + 1) > end || ip->version != 4 || ip->ihl < 5)
		return;
	out->flags = PREFIX_IPV4;
	out->protocol = ip->protocol;
	if (unlikely(ip->frag_off & bpf_htons(IPV4_MORE_FRAGMENTS | IPV4_FRAGMENT_OFFSET))) {
		out->flags |= PREFIX_FRAGMENT;
		if (ip->frag_off & bpf_htons(IPV4_FRAGMENT_OFFSET))
			return;
	}
	parse_transport(data, end, offset + ip->ihl * 4, out);
}

static __always_inline void parse_ipv6(void *data, void *end, __u64 offset, struct prefix *out)
{
	struct ipv6hdr *ip = data + offset;

	if ((void *)(ip + 1) > end || ip->version != 6)
		return;
	out->flags = PREFIX_IPV6;
	out->protocol = ip->nexthdr;
	offset += sizeof(*ip);

#pragma nounroll
	for (int seen = 0; unlikely(is_extension_header(out->protocol)); seen++) {
		struct extension_header *header = data + offset;
		bool fragment = out->protocol == IPPROTO_FRAGMENT;

		/* The bound on the offset is for the card, which refuses deep reads at a large MTU.
		 */
		if (seen == MAX_EXTENSION_HEADERS || offset > 0xff || (void *)(header + 1) > end)
			return;
		out->protocol = header->next;
		offset += sizeof(*header);
		if (fragment) {
			out->flags |= PREFIX_FRAGMENT;
			if (header->fragment_offset & bpf_htons(IPV6_FRAGMENT_OFFSET))
				return;
		} else {
			offset += header->length * 8;
		}
	}
	parse_transport(data, end, offset, out);
}

/* `out` starts zeroed, and says no more than the frame holds. */
static __always_inline void parse(void *data, void *end, struct prefix *out)
{
	__u64 offset = ETH_HLEN;
	__be16 type;

	if (data + ETH_HLEN > end)
		return;
	/* struct ethhdr is packed, and would be read byte by byte. */
	type = *(__be16 *)(data + 2 * ETH_ALEN);

#pragma unroll
	for (int tags = 0; tags < MAX_VLAN_TAGS; tags++) {
		struct vlan_tag *tag = data + offset;

		if (likely(!is_vlan(type)) || (void *)(tag + 1) > end)
			break;
		type = tag->type;
		offset += sizeof(*tag);
	}

	out->l3_offset = offset;
	if (likely(type == bpf_htons(ETH_P_IP)))
		parse_ipv4(data, end, offset, out);
	else if (type == bpf_htons(ETH_P_IPV6))
		parse_ipv6(data, end, offset, out);
}

/* Whether the packet is whole TCP or UDP, so that its ports belong to its flow. */
static __always_inline bool has_ports(const struct prefix *prefix)
{
	return (prefix->flags & (PREFIX_TRANSPORT | PREFIX_FRAGMENT)) == PREFIX_TRANSPORT &&
	       (prefix->protocol == IPPROTO_TCP || prefix->protocol == IPPROTO_UDP);
}

/* DHCP programs read from packet sockets, which get a packet whatever the rules say. */
static __always_inline bool is_dhcp_port(__be16 port)
{
	return port == bpf_htons(67) || port == bpf_htons(68);
}

/* Source and destination port as they lie in the packet, or 0 where has_ports() is false. */
static __always_inline __u32 read_ports(void *data, void *end, const struct prefix *prefix)
{
	__u32 *ports = data + prefix->l4_offset;

	return has_ports(prefix) && (void *)(ports + 1) <= end ? *ports : 0;
}
