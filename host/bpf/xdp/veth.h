/*
 * A frame from a veth can be a local sender's skb, with its checksum left to the device or its
 * VLAN tag held aside. XDP shows neither, and a redirect loses both.
 */
#pragma once

#include "nic/bpf/parse.h"
#include "helpers/bpf/route.h"
#include "nic/bpf/checksum.h"
#include "host/bpf/kernel.h"
#include "host/bpf/packet.h"

static __always_inline enum reason veth_skb_state(struct xdp_md *ctx)
{
	struct sk_buff *skb = skb_from_veth(ctx);

	if (likely(!skb))
		return REASON_FAST;
	if (skb->vlan_all)
		return REASON_VLAN;
	if (BPF_CORE_READ_BITFIELD(skb, ip_summed) == CHECKSUM_PARTIAL)
		return REASON_CHECKSUM_OFFLOAD;
	return REASON_FAST;
}

/* VXLAN under both its numbers, and Geneve: the unfinished checksum may be the inner packet's. */
static __always_inline bool is_tunnel_port(__be16 port)
{
	return port == bpf_htons(4789) || port == bpf_htons(8472) || port == bpf_htons(6081);
}

/* Tunnels, and SCTP, whose unfinished checksum is not a sum. */
static __always_inline bool hides_checksum(__u8 protocol)
{
	return protocol == IPPROTO_IPIP || protocol == IPPROTO_IPV6 || protocol == IPPROTO_GRE ||
	       protocol == IPPROTO_SCTP;
}

/* Where the skb is out of reach: an unfinished checksum is just the sum of the pseudo-header. */
static __always_inline bool
checksum_may_be_unfinished(struct xdp_md *ctx, const struct packet *packet, const struct flow *flow)
{
	const struct prefix *prefix = &packet->prefix;
	const __be16 *ports = (const __be16 *)&flow->ports;
	const __u32 *words = flow_source(flow);
	bool tcp = prefix->protocol == IPPROTO_TCP;
	__u16 *field;
	__u64 sum;

	if (prefix->flags & PREFIX_FRAGMENT)
		return false;
	if (!has_ports(prefix))
		return hides_checksum(prefix->protocol);
	if (!tcp && is_tunnel_port(ports[1]))
		return true;
	/* A routing header with segments left changes the pseudo-header. */
	if (flow->protocol == IPPROTO_ROUTING) {
		__u8 *segments_left = frame_start(ctx) + ETH_HLEN + sizeof(struct ipv6hdr) + 3;

		if ((void *)(segments_left + 1) > frame_end(ctx) || *segments_left)
			return true;
	}

	field = frame_start(ctx) + prefix->l4_offset +
		(tcp ? TCP_CHECKSUM_OFFSET : UDP_CHECKSUM_OFFSET);
	if ((void *)(field + 1) > frame_end(ctx))
		return false;
	sum = bpf_htons(prefix->protocol) +
	      bpf_htons(ETH_HLEN + packet->length - prefix->l4_offset);
	for (int i = 0; i < (flow->family == AF_INET ? 2 : 8); i++)
		sum += words[i];
	return *field == fold_checksum(sum);
}

static __always_inline enum reason veth_check(struct xdp_md *ctx, const struct packet *packet,
					      const struct flow *flow)
{
	if (shows_veth_skb())
		return KNOB(KNOB_DRY_RUN) ? REASON_FAST : veth_skb_state(ctx);
	return flow && checksum_may_be_unfinished(ctx, packet, flow) ? REASON_CHECKSUM_OFFLOAD
								     : REASON_FAST;
}
