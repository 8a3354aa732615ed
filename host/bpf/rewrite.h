/* What routing changes in a frame. */
#pragma once

#include "host/bpf/hook.h"
#include "host/bpf/ipv4.h"
#include "host/bpf/route_cache.h"

/* For a packet that admit() has accepted. */
static __always_inline void take_hop(struct context *ctx, const __u32 *new_macs, __u8 family)
{
	__u32 *macs = frame_start(ctx);

	if (unlikely((void *)macs + ETH_HLEN + sizeof(struct iphdr) > frame_end(ctx)))
		return;
	for (int i = 0; i < 3; i++)
		macs[i] = new_macs[i];
	if (family == AF_INET) {
		ipv4_take_hop((void *)macs + ETH_HLEN);
	} else {
		((struct ipv6hdr *)((void *)macs + ETH_HLEN))->hop_limit--;
		mend_frame_sum(ctx, (__u16)~bpf_htons(1));
	}
}

/* neigh_hh_bridge() */
static __always_inline void readdress(struct context *ctx, const struct next_hop *hop)
{
	__u16 *destination = frame_start(ctx);

	if ((void *)destination + ETH_ALEN > frame_end(ctx))
		return;
	for (int i = 0; i < ETH_ALEN / 2; i++)
		destination[i] = ((const __u16 *)hop->macs)[i];
}
