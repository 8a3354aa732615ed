/* The packet that an ICMP error quotes. */
#pragma once

#include "nic/bpf/parse.h"
#include "host/middlebox/bpf/access.h"
#include "host/middlebox/bpf/fragment.h"

#define QUOTE_OFFSET 8

static __always_inline bool is_icmp_error(const struct work *work)
{
	const __u32 of_ipv4 = 1 << 3 | 1 << 4 | 1 << 5 | 1 << 11 | 1 << 12;
	__u8 type = work->body[0];

	return work->facts & FACT_ICMP &&
	       (is_ipv4(work) ? type < 32 && of_ipv4 >> type & 1 : type < 128);
}

static __always_inline __u16 echo_kind(__u8 protocol, __u8 type, bool of_ipv4)
{
	if (protocol != (of_ipv4 ? IPPROTO_ICMP : IPPROTO_ICMPV6))
		return 0;
	return type == (of_ipv4 ? 8 : 128)   ? ECHO_REQUEST
	       : type == (of_ipv4 ? 0 : 129) ? ECHO_REPLY
					     : 0;
}

static __always_inline void finish_transport_key(struct flow_key *key, const __u8 *transport,
						 __u8 protocol, bool of_ipv4)
{
	__u32 ports = *(const __u32 *)transport;
	__u16 kind = 0;

	if (unlikely(protocol != IPPROTO_TCP && protocol != IPPROTO_UDP)) {
		kind = echo_kind(protocol, transport[0], of_ipv4);
		ports = kind ? *(const __u16 *)&transport[4] * 0x10001 : 0;
	}
	finish_key(key, ports, protocol, of_ipv4, kind);
}

/* The key of the packets that answer those of `key`. `to` may be `key`. */
static __always_inline void turn_key(struct flow_key *to, const struct flow_key *key)
{
	const __u64 *from = (const __u64 *)key;
	__u32 ports = *(const __u32 *)&key->source_port;
	__u64 *words = (__u64 *)to;

	for (int i = 0; i < 2; i++) {
		__u64 source = from[i];

		words[i] = from[i + 2];
		words[i + 2] = source;
	}
	finish_key(to, ports << 16 | ports >> 16, key->protocol, key->version == 4,
		   key->kind ? ECHO_REQUEST + ECHO_REPLY - key->kind : 0);
}

/* Where in the body the quoted transport header starts; 0 if the quote has no eight bytes of it. */
static __always_inline __u32 find_quoted_transport(const struct work *work, __u8 *protocol)
{
	const struct ipv6hdr *six = (const void *)&work->body[QUOTE_OFFSET];
	const struct extension_header *fragment = (const void *)(six + 1);
	const struct iphdr *four = (const void *)six;
	__u32 offset = QUOTE_OFFSET + sizeof(*six);

	if (is_ipv4(work)) {
		if (four->ihl < 5 || four->frag_off & bpf_htons(IPV4_FRAGMENT_OFFSET))
			return 0;
		*protocol = four->protocol;
		offset = QUOTE_OFFSET + four->ihl * 4;
	} else if (six->nexthdr == IPPROTO_FRAGMENT) {
		if (fragment->fragment_offset & bpf_htons(IPV6_FRAGMENT_OFFSET))
			return 0;
		*protocol = fragment->next;
		offset += sizeof(*fragment);
	} else {
		*protocol = six->nexthdr;
		if (is_extension_header(*protocol)) {
			*protocol = fragment->next;
			offset += (fragment->length + 1) * 8;
		}
	}
	return offset + 8 <= work->loaded ? offset : 0;
}

/* Makes `flow` the key of the direction that the error takes, which must be to the quoted sender.
 */
__noinline int box_key_of_quote(struct context *ctx)
{
	struct work *work = own_work();
	const __u64 *quoted, *outer;
	__u32 offset;
	__u8 protocol;

	if (!work || !reach(ctx, work, BODY_BYTES))
		return false;
	offset = find_quoted_transport(work, &protocol);
	if (!offset)
		return false;
	start_key(&work->flow, &work->body[QUOTE_OFFSET], is_ipv4(work));
	finish_transport_key(&work->flow, &BODY(work, __u8, offset), protocol, is_ipv4(work));
	turn_key(&work->flow, &work->flow);
	start_key(&work->swept, work->network, is_ipv4(work));
	quoted = (const __u64 *)work->flow.destination;
	outer = (const __u64 *)work->swept.destination;
	return quoted[0] == outer[0] && quoted[1] == outer[1];
}
