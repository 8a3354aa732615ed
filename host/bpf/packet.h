/* One frame on its way through the host stages. */
#pragma once

#include "nic/bpf/abi.h"
#include "host/bpf/abi.h"

struct packet {
	struct prefix prefix;
	__u64 now;
	__u32 epoch;
	/* The ingress port's slot. */
	__u32 slot;
	/* Of the IP packet, without the frame's padding. */
	__u32 length;
	__u32 verdict;
};
