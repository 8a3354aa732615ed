/* VXLAN over IPv4. Only XDP needs it: TC hands packets to Linux's own device. */
#pragma once

#include <linux/udp.h>

#include "host/bpf/arrival.h"
#include "host/bpf/decide.h"
#include "host/bpf/xdp/frame.h"
#include "nic/bpf/hash.h"

#define VXLAN_HAS_VNI 0x08000000
#define ECN_ECT0 2
#define ECN_CE 3
#define UDP_OFFSET (ETH_HLEN + sizeof(struct iphdr))
#define SUM_BLOCK 64
/* An XDP frame fits a page. */
#define MAX_SUM_BLOCKS 63

struct outer_headers {
	struct iphdr ip;
	struct udphdr udp;
	__be32 flags;
	__be32 vni;
};

/* Of all from the UDP header on. Global, so that it is verified once. */
__noinline int sum_datagram(struct xdp_md *ctx)
{
	void *at = frame_start(ctx) + UDP_OFFSET, *end = frame_end(ctx);
	__u64 whole = (frame_length(ctx) - UDP_OFFSET) & (MAX_SUM_BLOCKS * SUM_BLOCK), sum = 0;

#pragma nounroll
	for (int block = 0; block < MAX_SUM_BLOCKS && at + SUM_BLOCK <= end; block++) {
#pragma unroll
		for (int i = 0; i < SUM_BLOCK / 4; i++)
			sum += ((__u32 *)at)[i];
		at += SUM_BLOCK;
	}
	at = frame_start(ctx) + UDP_OFFSET + whole;
#pragma nounroll
	for (int i = 0; i < SUM_BLOCK / 4 && at + 4 <= end; i++, at += 4)
		sum += *(__u32 *)at;
	if (at + 2 <= end) {
		sum += *(__u16 *)at;
		at += 2;
	}
	if (at + 1 <= end)
		sum += bpf_htons(*(__u8 *)at << 8);
	return fold_checksum(sum);
}

static __always_inline __u64 pseudo_header_sum(const struct outer_headers *outer)
{
	return (__u64)outer->ip.saddr + outer->ip.daddr + bpf_htons(IPPROTO_UDP) + outer->udp.len;
}

static __always_inline enum reason find_tunnel(struct xdp_md *ctx, struct arrival *arrival,
					       struct inquiry *inquiry)
{
	const struct port *in = port_at(arrival->key[1] >> 48 & ~ARRIVAL_OF_TUNNEL), *device;
	const struct vlan_use *use = vlan_find(0, arrival->key[1]);
	const struct tunnel *tunnel = use ? tunnel_find(use->upper) : NULL;
	struct flow *flow = &inquiry->flow;
	__u32 slot;

	if (!in || !tunnel || (in->ipv4.ingress_hold && !(in->ipv4.flags & ROUTE_FILTERED)) ||
	    in->ipv4.flags & ROUTE_PORT_RULES)
		return REASON_TUNNEL;
	*flow = (struct flow){
		.addresses = {arrival->key[0]},
		.flowinfo = (__u8)(arrival->key[1] >> 32),
		.family = AF_INET,
		.protocol = IPPROTO_UDP,
	};
	inquiry->spare = (struct bpf_fib_lookup){};
	if (flow_source(flow)[1] != tunnel->local || tunnel->port != KNOB(KNOB_TUNNEL_PORT) ||
	    route_lookup(ctx, flow, in->ifindex, 0, &inquiry->spare) !=
		    BPF_FIB_LKUP_RET_NOT_FWDED ||
	    !source_is_valid(ctx, flow, in->ifindex, LOOPBACK_IFINDEX, 0, in->ipv4.source_check,
			     &inquiry->spare))
		return REASON_TUNNEL;
	device = port_find(use->upper, &slot);
	if (!device || !port_exists(slot))
		return REASON_TUNNEL;
	arrival->origin.device = slot;
	return REASON_FAST;
}

/* ip_route_input() and vxlan_vs_find_vni(). Global, so that it is verified once. */
__noinline int follow_tunnel(struct xdp_md *ctx, struct arrival *arrival)
{
	struct inquiry *inquiry = own_inquiry();

	if (arrival)
		arrival->reason = inquiry ? find_tunnel(ctx, arrival, inquiry) : REASON_TUNNEL;
	return 0;
}

/* What ip_rcv(), udp_rcv() and vxlan_rcv() pass on unchanged. */
static __always_inline bool is_plain_vxlan(const struct outer_headers *outer, __u32 length)
{
	return outer->ip.ihl == 5 && outer->flags == bpf_htonl(VXLAN_HAS_VNI) &&
	       !(outer->ip.tos & 1) && bpf_ntohs(outer->ip.tot_len) == length &&
	       bpf_ntohs(outer->udp.len) == length - sizeof(outer->ip) &&
	       ipv4_checksum_is_right(&outer->ip) && !ipv4_is_special(outer->ip.saddr);
}

/* If the packet is for a tunnel here, makes it the inner one, and moves `origin` to that device. */
static __always_inline bool decapsulate(struct xdp_md *ctx, struct packet *packet,
					union origin *origin)
{
	struct outer_headers *outer = frame_start(ctx) + ETH_HLEN;
	const struct port *in = port_at(origin->device), *device;
	struct arrival *arrival;
	__u32 *inner = (__u32 *)(outer + 1);
	__u16 slot;

	if ((packet->prefix.flags & ~PREFIX_REWRITTEN) != (PREFIX_IPV4 | PREFIX_TRANSPORT) ||
	    packet->prefix.protocol != IPPROTO_UDP || (void *)inner + ETH_HLEN > frame_end(ctx) ||
	    outer->udp.dest != KNOB(KNOB_TUNNEL_PORT) || !in || !is_for(ctx, in) ||
	    !is_plain_vxlan(outer, frame_length(ctx) - ETH_HLEN))
		return false;
	if (!arrival_find(packet, *(__u64 *)&outer->ip.saddr, outer->vni,
			  outer->ip.tos & ~IPV4_ECN_MASK, origin->device | ARRIVAL_OF_TUNNEL,
			  &arrival))
		follow_tunnel(ctx, arrival);
	if (!arrival || arrival->reason)
		return false;
	slot = arrival->origin.device;
	device = port_at(slot);
	/* vxlan_set_mac() takes that for a loop. */
	if (!device || port_is_addressed(device, (void *)inner + ETH_ALEN))
		return false;
	if (outer->udp.check &&
	    fold_checksum(pseudo_header_sum(outer) + (__u16)sum_datagram(ctx)) != 0xffff)
		return false;
	if (bpf_xdp_adjust_head(ctx, TUNNEL_OVERHEAD))
		return false;

	*origin = (union origin){.device = slot};
	packet->prefix = (struct prefix){};
	parse(frame_start(ctx), frame_end(ctx), &packet->prefix);
	packet->rest_of_sum = hash_flow(frame_start(ctx), frame_end(ctx), &packet->prefix);
	if (!KNOB(KNOB_HOST_HASH))
		place_in_sketch(&packet->prefix, packet->rest_of_sum);
	return true;
}

/* The outer headers are still there, in front of the frame. */
static __always_inline void restore_wrapping(struct xdp_md *ctx)
{
	bpf_xdp_adjust_head(ctx, -TUNNEL_OVERHEAD);
}

/* vxlan_xmit_one() */
static __always_inline void encapsulate(struct xdp_md *ctx, const struct packet *packet,
					const struct wrapping *wrapping, __u8 family)
{
	struct outer_headers *outer;
	__u8 ecn, *inner;
	__u32 *macs;
	__u64 sum;

	bpf_xdp_adjust_head(ctx, -TUNNEL_OVERHEAD);
	macs = frame_start(ctx);
	outer = (void *)macs + ETH_HLEN;
	inner = (void *)(outer + 1) + ETH_HLEN;
	if ((void *)inner + 2 > frame_end(ctx))
		return;
	for (int i = 0; i < 3; i++)
		macs[i] = wrapping->macs[i];
	*(__be16 *)&macs[3] = bpf_htons(ETH_P_IP);
	ecn = inner[1] >> (family == AF_INET ? 0 : 4) & IPV4_ECN_MASK;
	*(__be16 *)outer = bpf_htons(0x4500 | (ecn == ECN_CE ? ECN_ECT0 : ecn));
	outer->ip.tot_len = bpf_htons(packet->length + TUNNEL_OVERHEAD);
	/* Each port and CPU counts up, from a start of its own. */
	outer->ip.id =
		bpf_htons(packet->stats->packets[REASON_FAST] +
			  (packet->slot * KNOB(KNOB_CPUS) + bpf_get_smp_processor_id()) * 40503);
	outer->ip.frag_off = 0;
	outer->ip.ttl = wrapping->ttl;
	outer->ip.protocol = IPPROTO_UDP;
	outer->ip.check = 0;
	outer->ip.saddr = wrapping->addresses[0];
	outer->ip.daddr = wrapping->addresses[1];
	outer->ip.check = ~ipv4_header_sum(&outer->ip);
	*(__u32 *)&outer->udp = *(const __u32 *)wrapping->ports;
	outer->udp.len = bpf_htons(packet->length + TUNNEL_OVERHEAD - sizeof(outer->ip));
	outer->udp.check = 0;
	outer->flags = bpf_htonl(VXLAN_HAS_VNI);
	outer->vni = wrapping->vni;
	if (wrapping->checksums) {
		sum = pseudo_header_sum(outer) + (__u16)sum_datagram(ctx);
		outer->udp.check = (__u16)~fold_checksum(sum) ?: 0xffff;
	}
}
