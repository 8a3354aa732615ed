/* What the tester shares with Rust. */
#pragma once

#include <linux/types.h>

#define FRAMES_IN_LOOP 128
#define FRAME_SIZE 64
#define HOSTS_IN_PREFIX 250

/* Written by Rust. */
struct orders {
	/* The tester takes frames out of the loop once it has seen this many. */
	__u64 budget;
	/* The frame of the first flow, which goes to host 1 of the first prefix. */
	__u8 frame[FRAME_SIZE];
	__u32 flows;
	__u32 prefixes;
	/* What a frame that comes back must have. */
	__u8 expected_mac[6];
	__u16 expected_ttl;
};

/* Written by the tester. */
struct tally {
	__u64 seen;
	__u64 wrong;
	__u64 removed;
};

/* A frame as the tester took it out of the loop. */
struct specimen {
	__u8 frame[FRAME_SIZE];
};

enum tester_knob {
	KNOB_INJECT_IFINDEX = 1,
	KNOB_REPLY_IFINDEX,
	/* The tester plays the card, and sends frames that have a prefix. */
	KNOB_PLAY_NIC,
	KNOB_ACCESSES,
};
