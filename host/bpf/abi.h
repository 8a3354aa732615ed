/* What the host programs share with Rust. */
#pragma once

#include <linux/types.h>

/* Which way a packet went, and for the slow path why. host/src/reason.rs describes each. */
enum reason {
	REASON_FAST,
	REASON_LEASE_EXPIRED,
	REASON_GENERATION,
	REASON_CATCHING_UP,
	REASON_NO_PREFIX,
	REASON_NOT_IP,
	REASON_VLAN,
	REASON_OTHER_MAC,
	REASON_FORWARDING_OFF,
	REASON_INGRESS_DEVICE,
	REASON_FIREWALL,
	REASON_IPVS,
	REASON_IPSEC,
	REASON_TC_FILTER,
	REASON_QDISC,
	REASON_BAD_HEADER,
	REASON_IP_OPTIONS,
	REASON_TTL,
	REASON_SPECIAL_ADDRESS,
	REASON_ICMP_CONTROL,
	REASON_CHECKSUM_OFFLOAD,
	REASON_POLICY_RULE,
	REASON_LOCAL_OR_NO_ROUTE,
	REASON_REJECT_ROUTE,
	REASON_SPECIAL_ROUTE,
	REASON_MULTIPATH_HASH,
	REASON_SOURCE_CHECK,
	REASON_ICMP_REDIRECT,
	REASON_TOO_BIG,
	REASON_NO_NEIGHBOUR,
	REASON_STALE_NEIGHBOUR,
	REASON_EGRESS_DEVICE,
	REASON_EGRESS_NO_XDP,
	REASON_PADDING,
	REASON_COUNT,
};

struct port_stats {
	__u64 packets[REASON_COUNT];
};

/* A port lies in one of the PORT_PROBES slots from its ifindex modulo PORT_SLOTS on. */
#define PORT_SLOTS 1024
#define PORT_PROBES 8

enum route_flag {
	/* Policy rules look at the protocol or the ports. */
	ROUTE_PORT_RULES = 1,
	/* Linux picks among next hops with a hash that bpf_fib_lookup() cannot repeat. */
	ROUTE_OPAQUE_MULTIPATH = 2,
	/* Linux may answer a packet that leaves by its own ingress port with a redirect. */
	ROUTE_SENDS_REDIRECTS = 4,
	/* route_limits has entries of this family. */
	ROUTE_HAS_LIMITS = 8,
};

/* How one port routes one address family. */
struct port_family {
	__u16 mtu;
	/* The reason to leave to Linux all that enters, or would leave, by this port; or 0. */
	__u8 ingress_hold;
	__u8 egress_hold;
	__u8 flags;
	/* An enum source_check. */
	__u8 source_check;
	__u16 unused;
};

/* What the driver does, rather than drop them, with frames that it receives. */
enum port_verdict {
	PORT_REDIRECTS = 1,
	PORT_TRANSMITS = 2,
};

/* The daemon stores one 64-bit word at a time, in order, so ifindex publishes the rest. */
struct port {
	struct port_family ipv4;
	struct port_family ipv6;
	__u8 mac[6];
	/* Whether frames leave here with at least Ethernet's minimum length. */
	__u16 padded;
	__u32 ifindex;
	__u32 verdicts;
};

struct control {
	/* The jiffy at which acceleration stops unless the daemon renews it. */
	__u64 lease_end;
	/* The nftables generation that the tables were built from. */
	__u32 generation;
	/* Raised to forget every cached route. */
	__u32 epoch;
};

/*
 * The prefixes that a card may be making: this deployment's first, then those of the deployments
 * that it took over from. A later shunt reads this table, so its layout never changes.
 */
#define KNOWN_PREFIXES 8

struct known_prefix {
	__u32 tag;
	/* 0 for an empty entry. */
	__u32 size;
};

enum host_knob {
	KNOB_EMULATE_NIC = 0x300,
	KNOB_EXPECT_PREFIX,
	/* The card may still run, or have queued frames from, an earlier program. */
	KNOB_STRIP_FORMER,
	KNOB_HOST_HASH,
	KNOB_HOST_COUNT,
	KNOB_ROUTE_IPV4,
	KNOB_ROUTE_IPV6,
	/* The port is a veth, whose frames can have state that XDP does not show. */
	KNOB_VETH,
	/* The kernel has bpf_rdonly_cast() and bpf_cast_to_kern_ctx(). */
	KNOB_KERNEL_CASTS,
	KNOB_GENERATION_ADDRESS,
	KNOB_GENERATION_MASK,
	/* Cache entries for each CPU, as a power of two. */
	KNOB_CACHE_BITS,
	/* A cached route lives until these low bits of jiffies overflow. */
	KNOB_CACHE_JIFFY_BITS,
	/* The frame comes from `shunt explain`, and must leave no trace. */
	KNOB_DRY_RUN,
};

#define SURVEY_MAX_HOOKS 32
#define SURVEY_NAME_SIZE 48

/* Prerouting, forward and postrouting. */
#define SURVEY_HOOK_POINTS 3

struct survey_hooks {
	/* May exceed SURVEY_MAX_HOOKS. */
	__u64 count;
	__u8 names[SURVEY_MAX_HOOKS][SURVEY_NAME_SIZE];
};

/* State of the caller's network namespace that netlink does not tell. */
struct survey {
	__u64 jiffies;
	__u64 generation_address;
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
};
