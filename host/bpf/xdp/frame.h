/* What hook.h asks for, on XDP. */
#pragma once

#include "host/bpf/admit.h"
#include "host/bpf/nat.h"
#include "host/bpf/xdp/veth.h"

#define TAG_SIZE ((int)sizeof(struct vlan_tag))

static __always_inline __u64 whole_length(struct xdp_md *ctx)
{
	return frame_length(ctx);
}

static __always_inline bool is_segmented(struct xdp_md *ctx UNUSED)
{
	return false;
}

static __always_inline __u32 wire_length(struct xdp_md *ctx UNUSED, const struct packet *packet)
{
	return packet->length;
}

static __always_inline bool is_at_home(struct xdp_md *ctx)
{
	return (__u64)BPF_CORE_READ((struct xdp_buff *)ctx, rxq, dev, nd_net.net) ==
	       KNOB(KNOB_NAMESPACE);
}

static __always_inline enum reason
check_hidden_state(struct xdp_md *ctx, const struct packet *packet, const struct flow *flow)
{
	return KNOB(KNOB_VETH) ? veth_check(ctx, packet, flow) : REASON_FAST;
}

/* Into a frame whose addresses lie four bytes too far in. */
static __always_inline void write_tag(struct xdp_md *ctx, __u16 tag)
{
	__u32 *words = frame_start(ctx);

	if ((void *)(words + 4) > frame_end(ctx))
		return;
	for (int i = 0; i < 3; i++)
		words[i] = words[i + 1];
	words[3] = bpf_htonl((__u32)ETH_P_8021Q << 16 | tag);
}

static __always_inline void insert_tag(struct xdp_md *ctx, __u16 tag)
{
	if (tag && !bpf_xdp_adjust_head(ctx, -TAG_SIZE))
		write_tag(ctx, tag);
}

static __always_inline enum reason take_tag(struct xdp_md *ctx, struct packet *packet)
{
	struct prefix *prefix = &packet->prefix;
	__u32 *words = frame_start(ctx);
	__u16 tag;

	if (likely(prefix->l3_offset == ETH_HLEN))
		return REASON_FAST;
	if (!(KNOB(KNOB_BRIDGE) | KNOB(KNOB_VLAN)) || prefix->l3_offset != ETH_HLEN + TAG_SIZE ||
	    (void *)(words + 4) > frame_end(ctx) || bpf_ntohl(words[3]) >> 16 != ETH_P_8021Q)
		return why_not_routable(ctx);
	tag = bpf_ntohl(words[3]);
	if (!(tag & VID_MASK))
		return REASON_VLAN;

	for (int i = 3; i > 0; i--)
		words[i] = words[i - 1];
	if (unlikely(bpf_xdp_adjust_head(ctx, TAG_SIZE))) {
		write_tag(ctx, tag);
		return REASON_PADDING;
	}
	packet->tag = tag;
	prefix->l3_offset = ETH_HLEN;
	if (prefix->flags & PREFIX_TRANSPORT)
		prefix->l4_offset -= TAG_SIZE;
	return REASON_FAST;
}

static __always_inline void restore_tag(struct xdp_md *ctx, const struct packet *packet)
{
	insert_tag(ctx, packet->tag);
}

/* Global, so that the verifier goes through the loop once. */
__noinline int zero_padding(struct xdp_md *ctx, __u64 used)
{
	__u8 *frame = frame_start(ctx);

	if ((void *)frame + ETH_ZLEN > frame_end(ctx))
		return 0;
#pragma nounroll
	for (__u64 at = ETH_ZLEN - 1; at >= ETH_HLEN + sizeof(struct iphdr); at--) {
		barrier_var(used);
		if (at < used)
			break;
		frame[at] = 0;
	}
	return 0;
}

/*
 * Cuts off what follows the packet, as ip_rcv_core() does. If `padded`, a short frame is filled up
 * with zeros instead, since some drivers pad only what comes from Linux.
 */
static __always_inline bool fit_frame(struct xdp_md *ctx, __u64 used, bool padded)
{
	__u64 wanted = padded && used < ETH_ZLEN ? ETH_ZLEN : used;
	int change = wanted - frame_length(ctx);

	if (unlikely(change) && bpf_xdp_adjust_tail(ctx, change))
		return false;
	if (unlikely(wanted != used))
		zero_padding(ctx, used);
	return true;
}

static __always_inline bool has_headroom(struct xdp_md *ctx, int size)
{
	return !bpf_xdp_adjust_head(ctx, -size) && !bpf_xdp_adjust_head(ctx, size);
}

static __always_inline enum reason start_departure(struct xdp_md *ctx, struct packet *packet,
						   const struct departure *departure, __u32 used)
{
	int growth = (departure->tag ? TAG_SIZE : 0) +
		     (departure->flags & DEPARTURE_TUNNEL ? TUNNEL_OVERHEAD : 0);
	__u32 verdict = XDP_TX;

	note_egress(departure->slot);
	if (likely(departure->slot != packet->slot)) {
		verdict = bpf_redirect_map(&egress, departure->slot, XDP_PASS);
		if (unlikely(verdict != XDP_REDIRECT))
			return REASON_EGRESS_DEVICE;
	}
	if (unlikely(growth > (packet->tag ? TAG_SIZE : 0) && !has_headroom(ctx, growth)) ||
	    unlikely(!fit_frame(ctx, used, departure->flags & DEPARTURE_PADDED)))
		return REASON_PADDING;
	packet->verdict = verdict;
	return REASON_FAST;
}

static __always_inline void finish_departure(struct xdp_md *ctx, struct packet *packet UNUSED,
					     const struct departure *departure, __u32 mark UNUSED)
{
	insert_tag(ctx, departure->tag);
}

static __always_inline void mend_frame_sum(struct xdp_md *ctx UNUSED, __u64 change UNUSED)
{
}

static __always_inline void follow_destination(struct xdp_md *ctx UNUSED)
{
}

static __always_inline void forget_frame_sum(struct xdp_md *ctx UNUSED)
{
}

static __always_inline void mend_transport_checksum(struct xdp_md *ctx, __u32 offset, __u8 protocol,
						    __u64 of_addresses, __u64 of_ports)
{
	__u16 *checksum = frame_start(ctx) + offset;

	if ((void *)(checksum + 1) > frame_end(ctx))
		return;
	if (protocol != IPPROTO_UDP)
		*checksum = changed_checksum(*checksum, of_addresses + of_ports);
	else if (*checksum)
		*checksum = changed_checksum(*checksum, of_addresses + of_ports) ?: 0xffff;
}
