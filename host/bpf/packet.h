/* One frame on its way through the host stages. */
#pragma once

#include "nic/bpf/abi.h"
#include "host/bpf/abi.h"

struct packet {
	struct prefix prefix;
	/* The ingress port's, on this CPU. */
	struct port_stats *stats;
	__u64 now;
	__u32 epoch;
	/* The ingress port's slot. */
	__u32 slot;
	/* Of the IP packet, without the frame's padding. */
	__u32 length;
	__u32 rest_of_sum;
	__u8 verdict;
	/* A cache has its flow, so the sketch has too. */
	bool is_cached;
};
