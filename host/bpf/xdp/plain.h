/*
 * The commonest shape of frame, whose fields lie at fixed places: whole TCP or UDP over IPv4, with
 * no tag and no IP option. Sixteen bytes follow the IP header, which is as far as rules can read.
 */
#pragma once

#include "helpers/bpf/conntrack.h"
#include "host/bpf/ipv4.h"

#define PLAIN_L4_OFFSET (ETH_HLEN + sizeof(struct iphdr))
#define PLAIN_SIZE (PLAIN_L4_OFFSET + 16)

/* Each use reads the frame again, which is cheaper than keeping a value across calls. */
#define field(frame, type, offset) (*(const volatile type *)((frame) + (offset)))
#define ip_field(frame, type, name) field(frame, type, ETH_HLEN + offsetof(struct iphdr, name))
#define transport_field(frame, type, offset) field(frame, type, PLAIN_L4_OFFSET + (offset))

/* `frame` is the start of that of `ctx`. */
static __always_inline bool is_plain(struct xdp_md *ctx, const void *frame)
{
	__u8 protocol;

	if (unlikely(frame + PLAIN_SIZE > frame_end(ctx)) ||
	    unlikely((field(frame, __be32, 2 * ETH_ALEN) & bpf_htonl(0xffffff00)) !=
		     bpf_htonl(ETH_P_IP << 16 | 0x4500)) ||
	    unlikely(ip_field(frame, __be16, frag_off) &
		     bpf_htons(IPV4_MORE_FRAGMENTS | IPV4_FRAGMENT_OFFSET)))
		return false;
	protocol = ip_field(frame, __u8, protocol);
	return likely(protocol == IPPROTO_UDP || protocol == IPPROTO_TCP);
}

static __always_inline __u64 plain_length(const void *frame)
{
	return bpf_ntohs(ip_field(frame, __be16, tot_len));
}

/* The checks of ipv4_admit(), but for that of the destination. `room` follows the Ethernet header.
 */
static __always_inline bool is_sound(const void *frame, __u64 room)
{
	__u64 length = plain_length(frame);
	__u8 first = ip_field(frame, __u8, saddr);

	return likely(length >= PLAIN_SIZE - ETH_HLEN) && likely(length <= room) &&
	       likely(ip_field(frame, __u8, ttl) > 1) && likely(first - 1u < 223) &&
	       likely(first != 127) && likely(ipv4_checksum_is_right(frame + ETH_HLEN));
}
