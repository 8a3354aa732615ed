/* Tells which frames a server on AF_XDP has asked for. The server owns these maps. */
#pragma once

#include "nic/bpf/parse.h"
#include "host/bpf/kernel.h"
#include "host/bpf/port.h"

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct claims);
} claims SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct claimed_ports);
} claimed_ports SEC(".maps");

enum claim {
	CLAIM_NONE,
	CLAIM_SEGMENT,
	/* An ICMP error about a segment of the server's. */
	CLAIM_ERROR,
	CLAIM_FILTERED,
};

/* Its bit, or 0. */
static __always_inline __u64 claimed_address(const struct claims *known, __u64 high, __u64 low)
{
	__u64 used = READ_ONCE(known->used);

#pragma unroll
	for (int i = 0; i < CLAIMED_ADDRESSES; i++) {
		if (used >> i & 1 && known->addresses[i][1] == low &&
		    known->addresses[i][0] == high)
			return 1 << i;
	}
	return 0;
}

static __always_inline bool is_claimed_port(const __be16 *port, const void *end, __u64 address)
{
	const struct claimed_ports *known = only_entry(&claimed_ports);
	__u64 number;

	if (!known || (const void *)(port + 1) > end)
		return false;
	/* Older verifiers lose the bounds at a byte swap. */
	number = bpf_ntohs(*port);
	barrier_var(number);
	return known->addresses[number & 0xffff] & address;
}

static __always_inline bool is_icmp_error_for_tcp(__u8 type, bool of_ipv4)
{
	return of_ipv4 ? type == 3 || type == 11 || type == 12 : type >= 1 && type <= 4;
}

/* `protocol` is 0 where the transport header is not right behind the fixed one. */
static __always_inline enum claim claim_of_packet(const struct claims *known, __u64 address,
						  __u8 protocol, const __u8 *body, const void *end,
						  bool of_ipv4)
{
	const __u32 size = of_ipv4 ? sizeof(struct iphdr) : sizeof(struct ipv6hdr);
	const __u8 *quote = body + 8;

	if (likely(protocol == IPPROTO_TCP) &&
	    is_claimed_port((const __be16 *)body + 1, end, address))
		return CLAIM_SEGMENT;
	if (protocol == (of_ipv4 ? IPPROTO_ICMP : IPPROTO_ICMPV6) && (const void *)quote <= end) {
		/* Neighbour discovery, without which nothing would arrive. */
		if (!of_ipv4 && body[0] >= 133 && body[0] <= 137)
			return CLAIM_NONE;
		if (is_icmp_error_for_tcp(body[0], of_ipv4) && (const void *)quote + size <= end &&
		    (of_ipv4 ? quote[0] == 0x45 &&
				       ((const struct iphdr *)quote)->protocol == IPPROTO_TCP
			     : ((const struct ipv6hdr *)quote)->nexthdr == IPPROTO_TCP) &&
		    is_claimed_port((const void *)quote + size, end, address))
			return CLAIM_ERROR;
	}
	return READ_ONCE(known->filtered) & address ? CLAIM_FILTERED : CLAIM_NONE;
}

/* For the moments after a change of address, in which Linux would reset the connection. */
static __always_inline bool is_newly_addressed(struct xdp_md *ctx, const void *frame)
{
	const unsigned char *own;

	if (!KNOB(KNOB_KERNEL_CASTS))
		return false;
	own = ((struct xdp_buff *)bpf_cast_to_kern_ctx(ctx))->rxq->dev->dev_addr;
	return cast_kernel_word(own) == *(const __u32 *)frame &&
	       cast_kernel_word(own + 2) == *(const __u32 *)(frame + 2);
}

/* It reads the frame itself, which the middlebox may have changed since the parse stage. */
static __always_inline enum claim claim_of(struct xdp_md *ctx)
{
	const struct claims *known = only_entry(&claims);
	const struct ethhdr *eth = frame_start(ctx);
	const struct ipv6hdr *six = (const void *)(eth + 1);
	const struct iphdr *four = (const void *)(eth + 1);
	const void *end = frame_end(ctx);
	__u64 address;

	if (!known || (const void *)(four + 1) > end)
		return CLAIM_NONE;
	if (unlikely(!port_is_addressed(&known->port, eth)) && !is_newly_addressed(ctx, eth))
		return CLAIM_NONE;
	if (eth->h_proto == bpf_htons(ETH_P_IP) && four->version == 4) {
		/* A first fragment counts, since Linux would answer the whole with a reset. */
		bool is_plain =
			four->ihl == 5 && !(four->frag_off & bpf_htons(IPV4_FRAGMENT_OFFSET));

		address = claimed_address(known, 0, joined(bpf_htonl(0xffff), four->daddr));
		return address ? claim_of_packet(known, address, is_plain ? four->protocol : 0,
						 (const void *)(four + 1), end, true)
			       : CLAIM_NONE;
	}
	if (eth->h_proto != bpf_htons(ETH_P_IPV6) || (const void *)(six + 1) > end ||
	    six->version != 6)
		return CLAIM_NONE;
	address = claimed_address(known, ((const __u64 *)&six->daddr)[0],
				  ((const __u64 *)&six->daddr)[1]);
	return address ? claim_of_packet(known, address, six->nexthdr, (const void *)(six + 1), end,
					 false)
		       : CLAIM_NONE;
}
