/* What the survey reads from the kernel's memory. */
#pragma once

#include <linux/types.h>

#define SURVEY_MAX_HOOKS 32
#define SURVEY_NAME_SIZE 48

/* From prerouting to postrouting, by their numbers. */
#define SURVEY_HOOK_POINTS 5

struct survey_hook {
	__u8 function[SURVEY_NAME_SIZE];
	/* Meaningful only for an nftables chain; 0 if the kernel has no BTF for those. */
	__u64 table_handle;
	__u64 chain_handle;
	__s64 priority;
};

struct survey_hooks {
	/* May exceed SURVEY_MAX_HOOKS. */
	__u64 count;
	struct survey_hook hooks[SURVEY_MAX_HOOKS];
};

/* State of the caller's network namespace that netlink does not tell. */
struct survey {
	__u64 jiffies;
	__u64 generation_address;
	__u64 namespace_address;
	__u64 route_generation;
	/* Policies for local delivery exist, or the default is to block it. */
	__u64 ipsec_inbound;
	__u32 generation_mask;
	__u32 generation;
	__u32 ipsec_policies;
	__u8 ipsec_blocks_by_default;
	__u8 flow_dissector;
	__u8 veth_shows_skb;
	/* 0 if the kernel's memory could not be read. */
	__u8 valid;
	struct survey_hooks ipv4[SURVEY_HOOK_POINTS];
	struct survey_hooks ipv6[SURVEY_HOOK_POINTS];
	struct survey_hooks bridge[SURVEY_HOOK_POINTS];
};

struct sibling_mtu {
	__u8 address[16];
	__u32 prefix_length;
	__u32 mtu;
};

enum device_fact {
	DEVICE_FOUND = 1,
	/* A bridge, macvlan, DSA switch or the like takes frames before IP sees them. */
	DEVICE_RX_HANDLER = 2,
	DEVICE_NETFILTER_INGRESS = 4,
	DEVICE_NETFILTER_EGRESS = 8,
	/* A device in another namespace is stacked on it. */
	DEVICE_FOREIGN_UPPER = 16,
};
