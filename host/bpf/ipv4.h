/* What Linux checks in an IPv4 header before it forwards, and what it changes. */
#pragma once

#include "nic/bpf/parse.h"
#include "helpers/bpf/route.h"
#include "nic/bpf/checksum.h"
#include "host/bpf/packet.h"

#define IPV4_ECN_MASK 0x03
#define ICMP_ECHO_REPLY 0
#define ICMP_ECHO_REQUEST 8

/* The martians and multicast of ip_route_input_rcu(): 0/8, 127/8, 224/4 and the broadcast. */
static __always_inline bool ipv4_is_special(__be32 address)
{
	__u8 first = bpf_ntohl(address) >> 24;

	/* Most addresses pass this first test. */
	if (likely((__u8)(first - 1) < 223))
		return first == 127;
	return first == 0 || first >> 4 == 0xe || address == 0xffffffff;
}

/* ip_rcv_core(), and the parts of ip_route_input_slow() and ip_forward() that need no route. */
static __always_inline enum reason ipv4_admit(void *data, void *end, __u64 frame_size,
					      bool only_bridged, struct packet *packet,
					      struct flow *flow)
{
	struct iphdr *ip = data + ETH_HLEN;
	__u8 *icmp_type = (__u8 *)(ip + 1);

	if (unlikely((void *)(ip + 1) > end))
		return REASON_BAD_HEADER;
	if (unlikely(ip->ihl != 5))
		return REASON_IP_OPTIONS;
	packet->length = bpf_ntohs(ip->tot_len);
	if (unlikely(packet->length < sizeof(*ip) || ETH_HLEN + packet->length > frame_size ||
		     !ipv4_checksum_is_right(ip)))
		return REASON_BAD_HEADER;
	if (unlikely(ipv4_is_special(ip->saddr) || ipv4_is_special(ip->daddr)) && !only_bridged)
		return REASON_SPECIAL_ADDRESS;
	if (unlikely(ip->ttl <= 1) && !only_bridged)
		return REASON_TTL;
	/* ip_multipath_l3_keys() routes an ICMP error by the packet that it quotes. */
	if (unlikely(ip->protocol == IPPROTO_ICMP) && packet->prefix.flags & PREFIX_TRANSPORT &&
	    (void *)(icmp_type + 1) <= end && *icmp_type != ICMP_ECHO_REQUEST &&
	    *icmp_type != ICMP_ECHO_REPLY && !only_bridged)
		return REASON_ICMP_CONTROL;

	flow->addresses[0] = *(__u64 *)&ip->saddr;
	flow->flowinfo = ip->tos & ~IPV4_ECN_MASK;
	flow->protocol = ip->protocol;
	return REASON_FAST;
}

/* Leaves the same checksum as ip_decrease_ttl(), which never writes 0xffff. */
static __always_inline void ipv4_take_hop(struct iphdr *ip)
{
	__u32 sum = ip->check + bpf_htons(0x0100) + 1;

	ip->check = sum - 1 + (sum >> 16);
	ip->ttl--;
}
