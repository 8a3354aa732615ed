/* What Linux checks in an IPv6 header before it forwards. */
#pragma once

#include "nic/bpf/parse.h"
#include "helpers/bpf/route.h"
#include "host/bpf/packet.h"

/* The first word without its version and its ECN bits. */
#define IPV6_ROUTED_FLOWINFO 0x0fcfffff
#define ICMPV6_ECHO_REQUEST 128
#define ICMPV6_ECHO_REPLY 129

/* Multicast, link-local, and ::/64 with the unspecified, loopback and mapped addresses. */
static __always_inline bool ipv6_is_special(const struct in6_addr *address)
{
	__u16 first = bpf_ntohs(address->in6_u.u6_addr16[0]);

	return first >= 0xff00 || (first & 0xffc0) == 0xfe80 || !*(const __u64 *)address;
}

/* ip6_rcv_core(), and the parts of ip6_forward() that need no route. */
static __always_inline enum reason ipv6_admit(void *data, void *end, __u64 frame_size,
					      bool only_bridged, struct packet *packet,
					      struct flow *flow)
{
	const struct prefix *prefix = &packet->prefix;
	struct ipv6hdr *ip = data + ETH_HLEN;
	const __u64 *addresses = (const __u64 *)&ip->saddr;

	if (unlikely((void *)(ip + 1) > end))
		return REASON_BAD_HEADER;
	/* Of the extension headers a router reads only this one. */
	if (unlikely(ip->nexthdr == IPPROTO_HOPOPTS))
		return REASON_IP_OPTIONS;
	packet->length = sizeof(*ip) + bpf_ntohs(ip->payload_len);
	if (unlikely(!ip->payload_len || ETH_HLEN + packet->length > frame_size))
		return REASON_BAD_HEADER;
	if (unlikely(ipv6_is_special(&ip->saddr) || ipv6_is_special(&ip->daddr)) && !only_bridged)
		return REASON_SPECIAL_ADDRESS;
	if (unlikely(ip->hop_limit <= 1) && !only_bridged)
		return REASON_TTL;

	/*
	 * ip6_multipath_l3_keys() routes an error by the packet that it quotes, and
	 * ip6_forward_proxy_check() keeps neighbour discovery, behind any chain of headers.
	 */
	if (unlikely(is_extension_header(prefix->protocol) || prefix->protocol == IPPROTO_AH))
		return REASON_IP_OPTIONS;
	if (unlikely(prefix->protocol == IPPROTO_ICMPV6)) {
		__u8 *type = data + prefix->l4_offset;

		if (!(prefix->flags & PREFIX_TRANSPORT) || (void *)(type + 1) > end ||
		    (*type != ICMPV6_ECHO_REQUEST && *type != ICMPV6_ECHO_REPLY))
			return REASON_ICMP_CONTROL;
	}

	for (int i = 0; i < 4; i++)
		flow->addresses[i] = addresses[i];
	flow->flowinfo = *(__be32 *)ip & bpf_htonl(IPV6_ROUTED_FLOWINFO);
	flow->protocol = ip->nexthdr;
	return REASON_FAST;
}
