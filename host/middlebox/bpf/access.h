/* A frame's bytes, on either hook. On TC they may lie in pages, and a NIC may have summed them. */
#pragma once

#include "host/bpf/hook.h"
#include "host/middlebox/bpf/work.h"

#define AS_XDP(ctx) ((struct xdp_md *)(ctx))
#define AS_SKB(ctx) ((struct __sk_buff *)(ctx))

/* Frames are read in place up to here. */
#define NEAR_BYTES 0x800

/* These two take from 1 to `most` bytes, and return whether they did. */
static __always_inline bool load_some(struct context *ctx, __u32 offset, void *to, __u64 length,
				      __u32 most)
{
	length--;
	barrier_var(length);
	if (length >= most)
		return false;
	barrier_var(length);
	return !(HOOK == HOOK_XDP ? bpf_xdp_load_bytes(AS_XDP(ctx), offset, to, length + 1)
				  : bpf_skb_load_bytes(ctx, offset, to, length + 1));
}

static __always_inline bool store_some(struct context *ctx, __u32 offset, void *from, __u64 length,
				       __u32 most)
{
	const __u64 flags = BPF_F_RECOMPUTE_CSUM | BPF_F_INVALIDATE_HASH;

	length--;
	barrier_var(length);
	if (length >= most)
		return false;
	barrier_var(length);
	return !(HOOK == HOOK_XDP
			 ? bpf_xdp_store_bytes(AS_XDP(ctx), offset, from, length + 1)
			 : bpf_skb_store_bytes(AS_SKB(ctx), offset, from, length + 1, flags));
}

/*
 * `length` is a constant multiple of four. Whole words are stored, since a processor stalls on
 * reading a word that it has just written in parts.
 */
static __always_inline bool load_fixed(struct context *ctx, __u64 offset, __u64 *to, __u32 length)
{
	const __u64 *from = frame_start(ctx) + below(offset, NEAR_BYTES);

	if (unlikely(offset >= NEAR_BYTES || (void *)from + length > frame_end(ctx)))
		return load_some(ctx, offset, to, length, length);
#pragma unroll
	for (__u32 i = 0; i < length / 8; i++)
		to[i] = from[i];
	if (length % 8)
		to[length / 8] = joined(*(const __u32 *)&from[length / 8], 0);
	return true;
}

static __always_inline bool store_fixed(struct context *ctx, __u64 offset, void *from, __u32 length)
{
	__u32 *to = frame_start(ctx) + below(offset, NEAR_BYTES);

	if (HOOK == HOOK_TC ||
	    unlikely(offset >= NEAR_BYTES || (void *)to + length > frame_end(ctx)))
		return store_some(ctx, offset, from, length, length);
#pragma unroll
	for (__u32 i = 0; i < length / 8; i++)
		((__u64 *)to)[i] = ((const __u64 *)from)[i];
	if (length % 8)
		to[length / 4 - 1] = ((const __u32 *)from)[length / 4 - 1];
	return true;
}

/* Copies the body's first `length` bytes, or as many as it has. */
static __always_inline bool reach(struct context *ctx, struct work *work, __u32 length)
{
	if (length > work->body_length)
		length = work->body_length;
	if (length <= work->loaded)
		return true;
	work->loaded = length;
	return load_some(ctx, work->body_offset, work->body, length, BODY_BYTES);
}

static __always_inline bool resize_frame(struct context *ctx, __u32 length)
{
	return !(HOOK == HOOK_XDP ? bpf_xdp_adjust_tail(AS_XDP(ctx), length - whole_length(ctx))
				  : bpf_skb_change_tail(AS_SKB(ctx), length, 0));
}

/*
 * Whether the transport's checksum is left to the device. `looks_so` is for a field that holds just
 * the sum of the pseudo-header. In a tunnel's packet it may be the inner one that is unfinished.
 */
static __always_inline bool is_left_to_device(struct context *ctx, bool looks_so)
{
	struct sk_buff *skb;

	if (KNOB(KNOB_DRY_RUN) || (HOOK == HOOK_XDP && !KNOB(KNOB_VETH)))
		return false;
	if (HOOK == HOOK_TC && !KNOB(KNOB_KERNEL_CASTS)) {
		skb = (struct sk_buff *)ctx;
		return BPF_CORE_READ_BITFIELD_PROBED(skb, ip_summed) == CHECKSUM_PARTIAL &&
		       (looks_so || !BPF_CORE_READ_BITFIELD_PROBED(skb, encapsulation));
	}
	if (HOOK == HOOK_XDP && !shows_veth_skb())
		return looks_so;
	skb = HOOK == HOOK_XDP ? skb_from_veth(ctx) : bpf_cast_to_kern_ctx(ctx);
	return skb && BPF_CORE_READ_BITFIELD(skb, ip_summed) == CHECKSUM_PARTIAL &&
	       (looks_so || !BPF_CORE_READ_BITFIELD(skb, encapsulation));
}
