/* The records of `shunt capture`. */
#pragma once

#include <linux/types.h>

/* Of a frame. */
#define CAPTURED_BYTES 9728
/* A filter has an entry for each direction of its addresses and of its ports. */
#define CAPTURE_ENTRIES 4

struct captured_frame {
	__u32 ifindex;
	__u32 length;
	__u32 kept;
	/* Of the tag that TC holds beside the frame; the type is 0 without one. */
	__be16 tag_type;
	__u16 tag;
};

/* The kept bytes of both frames follow. */
struct captured {
	__u64 time;
	/* An enum reason. */
	__u64 outcome;
	/* As it arrived, and as it left. */
	struct captured_frame frames[2];
};

struct capture_work {
	__u64 lost;
	struct captured head;
	__u8 bytes[2 * CAPTURED_BYTES];
};
