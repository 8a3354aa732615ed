/* One frame on its way through the host stages. */
#pragma once

#include "toolchain/include/base.h"
#include "nic/bpf/abi.h"
#include "host/bpf/abi.h"

/* One has been looked for, and none can be kept. */
#define NO_SHORTCUT (-1)

struct packet {
	struct prefix prefix;
	/* The ingress port's, on this CPU. */
	struct port_stats *stats;
	__u64 now;
	__u32 epoch;
	/* The ingress port's slot, until the frame has departed. */
	__u32 slot;
	/* Of the IP packet, without the frame's padding. */
	__u32 length;
	__u32 rest_of_sum;
	/* One more than the index of the shortcut that waits for its fate; or 0, or NO_SHORTCUT. */
	int shortcut;
	/* The control word of its VLAN tag, or 0. */
	__u16 tag;
	__s8 verdict;
	/* A cache has its flow, so the sketch has too. */
	bool is_cached;
};

static __always_inline __u32 packet_stamp(const struct packet *packet)
{
	return (packet->now >> KNOB(KNOB_CACHE_JIFFY_BITS)) + packet->epoch;
}
