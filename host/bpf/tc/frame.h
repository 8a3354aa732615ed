/* What hook.h asks for, on TC. The skb keeps its segmentation and its unfinished checksum. */
#pragma once

#include <linux/if_packet.h>
#include <linux/pkt_sched.h>

#include "host/bpf/admit.h"
#include "nic/bpf/checksum.h"

static __always_inline __u64 whole_length(struct __sk_buff *skb)
{
	return skb->len;
}

static __always_inline bool is_segmented(struct __sk_buff *skb)
{
	return skb->gso_size;
}

/* skb_gso_network_seglen(). UDP may be a tunnel's, whose inner headers count too. */
static __always_inline __u32 wire_length(struct __sk_buff *skb, const struct packet *packet)
{
	const struct prefix *prefix = &packet->prefix;
	__u8 *data_offset = frame_start(skb) + prefix->l4_offset + 12;

	if (!is_segmented(skb))
		return packet->length;
	if (prefix->protocol != IPPROTO_TCP || !has_ports(prefix) ||
	    (void *)(data_offset + 1) > frame_end(skb))
		return ANY_LENGTH + 1;
	return prefix->l4_offset - ETH_HLEN + (*data_offset >> 4) * 4 + skb->gso_size;
}

static __always_inline bool is_at_home(struct __sk_buff *skb)
{
	return (__u64)BPF_CORE_READ((struct sk_buff *)skb, dev, nd_net.net) == KNOB(KNOB_NAMESPACE);
}

static __always_inline enum reason check_hidden_state(struct __sk_buff *skb,
						      const struct packet *packet UNUSED,
						      const struct flow *flow UNUSED)
{
	return unlikely(skb->mark) ? REASON_MARKED : REASON_FAST;
}

/* Linux has taken the first tag out by now, if the NIC has not. */
static __always_inline enum reason take_tag(struct __sk_buff *skb, struct packet *packet)
{
	if (likely(!skb->vlan_present))
		return REASON_FAST;
	packet->tag = skb->vlan_tci;
	return skb->vlan_proto == bpf_htons(ETH_P_8021Q) && packet->tag & VID_MASK ? REASON_FAST
										   : REASON_VLAN;
}

static __always_inline void restore_tag(struct __sk_buff *skb UNUSED,
					const struct packet *packet UNUSED)
{
}

static __always_inline enum reason start_departure(struct __sk_buff *skb, struct packet *packet,
						   const struct departure *departure, __u32 used)
{
	const struct port *out = port_at(departure->slot);

	if (unlikely(!out || !port_exists(departure->slot)))
		return REASON_EGRESS_DEVICE;
	if (unlikely(used != skb->len) && (is_segmented(skb) || bpf_skb_change_tail(skb, used, 0)))
		return REASON_PADDING;
	note_egress(departure->slot);
	packet->verdict = departure->flags & DEPARTURE_INTO_PEER
				  ? bpf_redirect_peer(out->ifindex, 0)
				  : bpf_redirect(out->ifindex, 0);
	return REASON_FAST;
}

/* rt_tos2priority() */
static __always_inline __u32 priority_of(__u8 tos)
{
	const __u32 table = TC_PRIO_BESTEFFORT | TC_PRIO_BULK << 4 | TC_PRIO_INTERACTIVE << 8 |
			    TC_PRIO_INTERACTIVE_BULK << 12;

	return table >> (tos >> 3 & 3) * 4 & 0xf;
}

static __always_inline void finish_departure(struct __sk_buff *skb, struct packet *packet,
					     const struct departure *departure, __u32 mark)
{
	struct iphdr *ip = frame_start(skb) + ETH_HLEN;

	if (departure->flags & DEPARTURE_INTO_PEER) {
		/* Linux before 6.15 leaves a bridged frame marked as for another host. */
		if (skb->pkt_type != PACKET_HOST)
			bpf_skb_change_type(skb, PACKET_HOST);
		/* As the veth would, which also drops the mark. */
		skb->priority = 0;
	} else {
		skb->mark = mark;
		if (departure->flags & DEPARTURE_SETS_PRIORITY &&
		    (void *)(ip + 1) <= frame_end(skb))
			skb->priority = priority_of(ip->tos);
	}
	if (likely(departure->tag == packet->tag))
		return;
	if ((packet->tag && bpf_skb_vlan_pop(skb)) ||
	    (departure->tag && bpf_skb_vlan_push(skb, bpf_htons(ETH_P_8021Q), departure->tag)))
		packet->verdict = TC_ACT_SHOT;
}

/* For the sum that a NIC has taken over the whole packet, which a container will check. */
static __always_inline void mend_frame_sum(struct __sk_buff *skb, __u64 change)
{
	bpf_csum_update(skb, fold_checksum(change));
}

/* eth_type_trans() */
static __always_inline void follow_destination(struct __sk_buff *skb)
{
	__u32 slot, type;
	const struct port *port = port_find(skb->ifindex, &slot);
	const __u16 *mac = frame_start(skb);

	if (!port || (void *)mac + ETH_ALEN > frame_end(skb))
		return;
	if (*(const __u8 *)mac & 1)
		type = (mac[0] & mac[1] & mac[2]) == 0xffff ? PACKET_BROADCAST : PACKET_MULTICAST;
	else
		type = port_is_addressed(port, mac) ? PACKET_HOST : PACKET_OTHERHOST;
	bpf_skb_change_type(skb, type);
}

/* No helper does only this. __skb_grow_rcsum() drops the sum, and segmented frames have none. */
static __always_inline void forget_frame_sum(struct __sk_buff *skb)
{
	if (bpf_csum_update(skb, 0) >= 0 && !is_segmented(skb) &&
	    !bpf_skb_change_tail(skb, skb->len + 1, 0))
		bpf_skb_change_tail(skb, skb->len - 1, 0);
}

static __always_inline void mend_transport_checksum(struct __sk_buff *skb, __u32 offset,
						    __u8 protocol, __u64 of_addresses,
						    __u64 of_ports)
{
	__u64 flags = protocol == IPPROTO_UDP ? BPF_F_MARK_MANGLED_0 : 0;

	bpf_l4_csum_replace(skb, offset, 0, fold_checksum(of_addresses), flags | BPF_F_PSEUDO_HDR);
	bpf_l4_csum_replace(skb, offset, 0, fold_checksum(of_ports), flags);
}

/* Linux's own VXLAN device does these, and shunt runs on that too. */
static __always_inline bool decapsulate(struct __sk_buff *skb UNUSED, struct packet *packet UNUSED,
					union origin *origin UNUSED)
{
	return false;
}

static __always_inline void restore_wrapping(struct __sk_buff *skb UNUSED)
{
}

static __always_inline void encapsulate(struct __sk_buff *skb UNUSED,
					const struct packet *packet UNUSED,
					const struct wrapping *wrapping UNUSED, __u8 family UNUSED)
{
}
