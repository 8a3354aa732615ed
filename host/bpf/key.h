/* Lays out a packet as rules see it, and follows what Linux changes in it between its hooks. */
#pragma once

#include "nic/bpf/parse.h"
#include "host/bpf/decision_cache.h"
#include "host/bpf/port.h"

#define SCTP_HEADER_SIZE 12

static __always_inline __u32 network_header_size(__u8 family)
{
	return family == AF_INET ? sizeof(struct iphdr) : sizeof(struct ipv6hdr);
}

static __always_inline __u16 transport_traits(const struct iphdr *ip, const struct flow *flow,
					      __u32 length)
{
	__u32 least = flow->protocol == IPPROTO_TCP    ? TCP_HEADER_SIZE
		      : flow->protocol == IPPROTO_SCTP ? SCTP_HEADER_SIZE
						       : UDP_HEADER_SIZE;

	if (flow->family == AF_INET6 && unlikely(is_extension_header(flow->protocol)))
		return TRAIT_EXTENDED | TRAIT_ODD_TRANSPORT | TRAIT_SHORT_TRANSPORT;
	if (unlikely(length < least) ||
	    (flow->family == AF_INET && unlikely(ip->frag_off & bpf_htons(IPV4_FRAGMENT_OFFSET))))
		return TRAIT_ODD_TRANSPORT | TRAIT_SHORT_TRANSPORT;
	return length < 16 ? TRAIT_SHORT_TRANSPORT : 0;
}

/* What lies beyond the end of the frame is left as it was; the traits then say so. */
static __always_inline void read_details(struct context *ctx, const struct packet *packet,
					 const struct flow *flow, union details *details,
					 struct segment_start *segment)
{
	void *data = frame_start(ctx), *end = frame_end(ctx);
	const __u32 *network = data + ETH_HLEN;
	const __u32 *transport = (void *)network + network_header_size(flow->family);
	__be16 *halves = (__be16 *)&details->words[DETAIL_TRAITS];

	if (unlikely((void *)transport > end))
		return;
	details->words[DETAIL_SOURCE_MAC] = *(__u32 *)(data + 4);
	details->words[DETAIL_SOURCE_MAC + 1] = *(__u32 *)(data + 8);
	for (int i = 0; i < 3; i++)
		details->words[DETAIL_NETWORK + i] = network[i];
	segment->length = packet->length - network_header_size(flow->family);
	halves[1] = bpf_htons(transport_traits((void *)network, flow, segment->length));
	if (unlikely((void *)(transport + 2) > end))
		return;
	details->words[DETAIL_TRANSPORT] = transport[0];
	segment->sequence = transport[1];
	halves[0] = segment->udp_length;
	if ((void *)(transport + 4) > end)
		return;
	details->words[DETAIL_TCP_FLAGS] = transport[3];
	segment->acknowledged = transport[2];
	segment->data_offset = ((const __u8 *)transport)[12];
	segment->flags = ((const __u8 *)transport)[13];
}

static __always_inline void key_put(__u32 *to, const __u32 *from, int words)
{
	for (int i = 0; i < words; i++)
		to[i] = bpf_ntohl(from[i]);
}

static __always_inline void key_put_addresses(__u32 *key, const struct flow *flow)
{
	if (flow->family == AF_INET)
		key_put(&key[KEY_NETWORK + 3], flow_source(flow), 2);
	else
		key_put(&key[KEY_NETWORK + 2], flow_source(flow), 8);
}

static __always_inline void key_put_port(__u32 *to, const struct port *port)
{
	to[0] = port->ifindex;
	key_put(to + 1, (const __u32 *)port->name, 4);
}

/* As the first hook sees it. Only the bits of `details` that rules read need be right. */
static __always_inline void key_start(__u32 *key, const struct flow *flow,
				      const union details *details, const struct port *in,
				      __u32 length)
{
	key_put(&key[KEY_NETWORK], &details->words[DETAIL_NETWORK], 3);
	key_put_addresses(key, flow);
	key_put(&key[KEY_TRANSPORT], &details->words[DETAIL_TRANSPORT], 2);
	key_put(&key[KEY_TRANSPORT + 3], &details->words[DETAIL_TCP_FLAGS], 1);
	key_put(&key[KEY_SOURCE_MAC], &details->words[DETAIL_SOURCE_MAC], 2);
	key[KEY_LENGTH] = length;
	key[KEY_PROTOCOL] = flow->protocol;
	key[KEY_FAMILY] = (flow->family == AF_INET ? ETH_P_IP : ETH_P_IPV6) << 16 | flow->family;
	key[KEY_TRAITS] = key[KEY_TRANSPORT + 1] & 0xffff;
	key[KEY_MARK] = 0;
	key_put_port(&key[KEY_IN], in);
	for (int i = KEY_OUT; i < KEY_CT_STATE; i++)
		key[i] = 0;
	key[KEY_CT_STATE] = CT_STATE_INVALID;
}

/* An IPv4 address is followed by zeros, as in union nf_inet_addr. */
static __always_inline void key_put_tuple(__u32 *to, const __u32 *addresses, __u32 ports,
					  __u8 family, bool turned)
{
	__u32 *source = to + (turned ? 4 : 0), *destination = to + (turned ? 0 : 4);

	if (family == AF_INET) {
		for (int i = 0; i < 8; i++)
			to[i] = 0;
		key_put(source, addresses, 1);
		key_put(destination, addresses + 1, 1);
	} else {
		key_put(source, addresses, 4);
		key_put(destination, addresses + 4, 4);
	}
	to[8] = bpf_ntohl(turned ? ports << 16 | ports >> 16 : ports);
}

static __always_inline void key_track(__u32 *key, const struct flow *flow,
				      const struct connection *connection)
{
	bool is_reply = connection->is_reply;

	key[KEY_CT_STATE] = CT_STATE_ESTABLISHED;
	key[KEY_CT_STATUS] = connection->status;
	key[KEY_CT_MARK] = connection->mark;
	key[KEY_CT_IS_REPLY] = is_reply;
	key_put_tuple(&key[is_reply ? KEY_CT_REPLY : KEY_CT_ORIGINAL], flow_source(flow),
		      flow->ports, flow->family, false);
	key_put_tuple(&key[is_reply ? KEY_CT_ORIGINAL : KEY_CT_REPLY],
		      (const __u32 *)connection->addresses, connection->ports, flow->family, true);
}

/* ip_forward() and ip6_forward() take the hop before their hook. */
static __always_inline void key_take_hop(__u32 *key, __u8 family)
{
	/* Unless a rule reads it the byte is 0 here, and must not borrow from the next. */
	if (family == AF_INET)
		key[KEY_NETWORK + 2] -= 1 << 24;
	else
		key[KEY_NETWORK + 1] -= !!(key[KEY_NETWORK + 1] & 0xff);
}
