/* Takes the NIC's prefix off a frame, so that Linux never sees it. */
#pragma once

#include "toolchain/include/base.h"
#include "nic/bpf/custom.h"
#include "host/bpf/abi.h"

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, KNOWN_PREFIXES);
	__type(key, __u32);
	__type(value, struct known_prefix);
} shunt_prefixes SEC(".maps");

static __always_inline struct whole_prefix *own_prefix(struct xdp_md *ctx)
{
	struct whole_prefix *front = frame_start(ctx);

	if ((void *)(front + 1) > frame_end(ctx) ||
	    front->headers.tag != (__u32)KNOB(KNOB_PREFIX_TAG) ||
	    front->headers.version != PREFIX_VERSION)
		return NULL;
	return front;
}

static __always_inline bool is_from_own_card(struct xdp_md *ctx)
{
	return KNOB(KNOB_EXPECT_PREFIX) && !KNOB(KNOB_EMULATE_NIC) && likely(own_prefix(ctx));
}

static __always_inline bool strip_prefix(struct xdp_md *ctx, struct prefix *prefix,
					 struct selection *selection, struct staged *staged)
{
	struct whole_prefix *front = own_prefix(ctx);

	if (!front)
		return false;
	*prefix = front->headers;
	if (unlikely(prefix->flags & PREFIX_STAGED))
		*staged = as_staged(front->selection);
	else
		*selection = front->selection;
	return !bpf_xdp_adjust_head(ctx, sizeof(*front));
}

/* Of any version: only its tag, its size and what has run matter. The frame then goes to Linux. */
static __always_inline bool strip_former_prefix(struct xdp_md *ctx, struct prefix *prefix,
						struct staged *staged)
{
	const struct whole_prefix *front = frame_start(ctx);
	__u32 tag;

	if ((void *)(front + 1) > frame_end(ctx))
		return false;
	tag = front->headers.tag;
#pragma nounroll
	for (__u32 i = 0; i < KNOWN_PREFIXES; i++) {
		__u32 index = i;
		const struct known_prefix *known = bpf_map_lookup_elem(&shunt_prefixes, &index);

		if (!known || !known->size || known->tag != tag)
			continue;
		prefix->flags = front->headers.flags & PREFIX_REWRITTEN;
		if (front->headers.flags & PREFIX_STAGED)
			*staged = as_staged(front->selection);
		return !bpf_xdp_adjust_head(ctx, known->size);
	}
	return false;
}
