/* One direction's 5-tuple, as tables and applications see it. */
#pragma once

#include <linux/types.h>

struct flow_key {
	/* An IPv4 address is the first word, and the others are 0. */
	__be32 source[4];
	__be32 destination[4];
	/* 0 unless it is TCP or UDP, and for a later fragment. */
	__be16 source_port;
	__be16 destination_port;
	__u8 protocol;
	/* 4 or 6; 0 for a frame that is not IP. */
	__u8 version;
	/* Tells apart the kinds of key that share a map. 0 in a record. */
	__u16 kind;
} __attribute__((aligned(8)));

#define FLOW_KEY_WORDS 5
