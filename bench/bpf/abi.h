/* What the tester shares with Rust. */
#pragma once

#include <linux/types.h>

#define FRAMES_IN_LOOP 128
/* The shortest frame, and the part of a longer one that the tester writes. The rest is zeros. */
#define HEAD_SIZE 64
#define MAX_SIZES 3
#define MAX_LANES 64
#define HOSTS_IN_PREFIX 250

struct head {
	__u8 bytes[HEAD_SIZE];
	/* Of the whole frame, and how many of that length a loop has. */
	__u32 length;
	__u32 copies;
};

/* Written by Rust. */
struct orders {
	/* The tester takes frames out of a loop once it has seen this many there. */
	__u64 budget;
	/* The first flow's frame in each size. It goes to host 1 of the first prefix. */
	struct head heads[MAX_SIZES];
	__u32 flows;
	__u32 prefixes;
	/* How many routes lie from one of those prefixes to the next. */
	__u32 stride;
	/* These bits of a flow's number are added to its source address. */
	__u32 source_bits;
	__u32 lanes;
	__u32 has_one_host;
	/* What a frame that comes back must have. */
	__u8 expected_mac[6];
	__u16 expected_ttl;
};

/* Written by the tester, for each queue. */
struct tally {
	__u64 seen;
	__u64 wrong;
	__u64 removed;
	__u64 to_cache_line[5];
};

#define PACED_BURST 64
#define MAX_DELAYS (1 << 20)
/* Where a paced frame says when it was due: in the payload of UDP over IPv4. */
#define STAMP_OFFSET 48

/* Times are those of CLOCK_MONOTONIC, in nanoseconds. */
struct schedule {
	__u64 due;
	__u64 gap;
	__u64 end;
	__u64 sent;
	__u64 arrived;
};

enum tester_knob {
	KNOB_INJECT_IFINDEX = 1,
	KNOB_REPLY_IFINDEX,
	/* The tester plays the card, and sends frames that have a prefix. */
	KNOB_PLAY_NIC,
	KNOB_ACCESSES,
};
