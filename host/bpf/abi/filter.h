/* The firewall's key, and the start of its rule image. */
#pragma once

#include <linux/types.h>

/*
 * What rules can read, as words of the classifier's key. Headers and names lie there in network
 * order: their first byte is a word's highest.
 */
enum key_word {
	KEY_NETWORK = 0,
	/* Bytes 0 to 5 and 12 to 15. */
	KEY_TRANSPORT = 10,
	/* Bytes 4 to 11 of the frame. */
	KEY_SOURCE_MAC = 14,
	KEY_LENGTH = 16,
	KEY_PROTOCOL,
	/* The EtherType above the AF_ number. */
	KEY_FAMILY,
	KEY_TRAITS,
	KEY_MARK,
	/* Each an ifindex and four words of name. */
	KEY_IN,
	KEY_OUT = KEY_IN + 5,
	KEY_CT_STATE = KEY_OUT + 5,
	KEY_CT_STATUS,
	KEY_CT_MARK,
	KEY_CT_IS_REPLY,
	/* Each four words of source, four of destination, and the ports. */
	KEY_CT_ORIGINAL,
	KEY_CT_REPLY = KEY_CT_ORIGINAL + 9,
	/* The result of the latest set lookup. */
	KEY_MEMBER = KEY_CT_REPLY + 9,
	/* Results that hold to the end of a segment. */
	KEY_MEMO,
	KEY_MEMO_END = KEY_MEMO + 8,
};

/* nftables' bits, for the states that the fast path knows. */
enum ct_state {
	CT_STATE_INVALID = 1,
	CT_STATE_ESTABLISHED = 2,
	CT_STATE_NEW = 8,
	CT_STATE_UNTRACKED = 64,
};

/* What makes the key an unsafe guide to some matches. */
enum packet_trait {
	/* IPv6 has an extension header. */
	TRAIT_EXTENDED = 1,
	/* That, or the transport header is cut short or lies in another fragment. */
	TRAIT_ODD_TRANSPORT = 2,
	/* Fewer than 16 bytes follow the IP header. */
	TRAIT_SHORT_TRANSPORT = 4,
	/* The address may be of another type than unicast. */
	TRAIT_SPECIAL_SOURCE = 8,
	TRAIT_SPECIAL_DESTINATION = 16,
	/* The route to the source may not leave by the ingress port. */
	TRAIT_OTHER_WAY_BACK = 32,
	/* Policy rules look at the mark. */
	TRAIT_MARK_RULES = 64,
	/* br_netfilter knows the port by which it came, and the one by which it leaves. */
	TRAIT_FROM_BRIDGE = 128,
	TRAIT_BRIDGED = 256,
	/* It is a SYN for a server, so its destination is of type local. */
	TRAIT_DELIVERED = 512,
	/* That address may be on another device than the ingress one. Only the compiler knows this.
	 */
	TRAIT_ELSEWHERE = 1024,
};

/* The chains between two things that the kernel itself does to a forwarded packet. */
enum segment {
	SEGMENT_BEFORE_TRACKING,
	SEGMENT_BEFORE_DNAT,
	SEGMENT_BEFORE_ROUTING,
	SEGMENT_BEFORE_SNAT,
	SEGMENT_LAST,
	SEGMENT_COUNT,
};

/* How a walk through a segment ends, unless it fails. */
enum segment_result {
	SEGMENT_ACCEPTS = 1,
	SEGMENT_DROPS,
	/* The last counter is for such packets. */
	SEGMENT_DEFERS,
};

/* What can differ between packets of one flow, in the order of the wire. */
enum detail {
	DETAIL_NETWORK,
	DETAIL_TRANSPORT = 3,
	/* Bytes 4 and 5, and then the traits. */
	DETAIL_TRAITS,
	DETAIL_TCP_FLAGS,
	DETAIL_SOURCE_MAC,
	DETAIL_COUNT = 8,
};

enum filter_flag {
	FILTER_REASSEMBLES = 1,
	FILTER_TRACKS = 2,
	FILTER_TRANSLATES = 4,
	/* The image is not for this family, and the port table is about to say so. */
	FILTER_ABSENT = 8,
	/* Rules read some of the details. */
	FILTER_DETAILS = 16,
};

/* The rule image starts with one for IPv4 and one for IPv6. */
struct filter_header {
	/* The bits that some rule reads. */
	__u32 details[DETAIL_COUNT];
	/* Links; 0 for a segment without rules. */
	__u32 segments[SEGMENT_COUNT];
	/* Rises with each image. */
	__u32 serial;
	/* From there on, each CPU in turn has a cell for the next four counters. */
	__u32 first_counter_cell;
	__u16 flags;
	/* The traits that some rule reads. */
	__u16 traits;
};

/* Set in the number of a counter at the ingress hook, which counts a frame's padding too. */
#define COUNTS_PADDING 0x40000000
