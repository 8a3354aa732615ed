/*
 * The shield stage: a server's filter, for one address of each version. The host has the filter
 * too, and judges TCP and ICMP.
 */
#pragma once

#include "nic/bpf/parse.h"

static __always_inline bool is_shielded(const void *data, const void *end)
{
	const struct ethhdr *eth = data;
	const struct ipv6hdr *six = (const void *)(eth + 1);
	const struct iphdr *four = (const void *)(eth + 1);
	const __u32 *address = six->daddr.in6_u.u6_addr32;
	__u32 versions = KNOB(KNOB_NIC_SHIELD);

	if ((const void *)(four + 1) > end)
		return false;
	if (versions & PREFIX_IPV4 && eth->h_proto == bpf_htons(ETH_P_IP))
		return four->daddr == (__u32)KNOB(KNOB_SHIELD_IPV4) &&
		       four->protocol != IPPROTO_TCP && four->protocol != IPPROTO_ICMP;
	return versions & PREFIX_IPV6 && eth->h_proto == bpf_htons(ETH_P_IPV6) &&
	       (const void *)(six + 1) <= end && six->nexthdr != IPPROTO_TCP &&
	       six->nexthdr != IPPROTO_ICMPV6 && address[3] == (__u32)KNOB(KNOB_SHIELD_IPV6 + 3) &&
	       address[2] == (__u32)KNOB(KNOB_SHIELD_IPV6 + 2) &&
	       address[1] == (__u32)KNOB(KNOB_SHIELD_IPV6 + 1) &&
	       address[0] == (__u32)KNOB(KNOB_SHIELD_IPV6);
}
