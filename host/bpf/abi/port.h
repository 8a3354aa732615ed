/* The table of ports, and their statistics. */
#pragma once

#include <linux/types.h>

#include "host/bpf/abi/reason.h"

/* How hard a port presses on this CPU's cache. Kept with its statistics, to spare a lookup. */
struct cache_pressure {
	__u64 shrunk_until;
	/* How many entries were filled in which lifetime. */
	__u32 lifetime;
	__u32 fills;
};

struct port_stats {
	struct cache_pressure pressure;
	__u64 packets[OUTCOME_COUNT];
};

/* A port's slot is its ifindex plus fewer than PORT_PROBES strides, modulo PORT_SLOTS. */
#define PORT_SLOTS 1024
#define PORT_PROBES 8
#define PORT_STRIDE 129

enum route_flag {
	/* Policy rules look at the protocol or the ports. */
	ROUTE_PORT_RULES = 1,
	/* Linux picks among next hops with a hash that bpf_fib_lookup() cannot repeat. */
	ROUTE_OPAQUE_MULTIPATH = 2,
	/* Linux may answer a packet that leaves by its own ingress port with a redirect. */
	ROUTE_SENDS_REDIRECTS = 4,
	/* route_limits has entries of this family. */
	ROUTE_HAS_LIMITS = 8,
	/* The filter stage takes these packets. The ingress hold is then for programs without it.
	 */
	ROUTE_FILTERED = 16,
	ROUTE_MARK_RULES = 32,
	/* A firewall rule that asks for a route gets the one that bpf_fib_lookup() gives. */
	ROUTE_UNAMBIGUOUS = 64,
	/* As ROUTE_FILTERED, for the bridging hold. */
	ROUTE_BRIDGING_FILTERED = 128,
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
	/* The egress hold for programs that follow stacks, which check each layer's as well. */
	__u8 stacked_egress_hold;
	/* For the frames that br_netfilter takes from this bridge. */
	__u8 bridging_hold;
};

enum hook {
	HOOK_XDP,
	HOOK_TC,
	HOOK_COUNT,
};

enum layer_kind {
	LAYER_PORT,
	LAYER_BRIDGE,
	LAYER_VLAN,
	LAYER_VXLAN,
};

enum layer_flag {
	/* Of a bridge's port. The first is for one that learns or is locked. */
	LAYER_CHECKS_SOURCES = 1,
	LAYER_HAIRPIN = 2,
	LAYER_ISOLATED = 4,
	/* Of a bridge. br_netfilter takes its IPv4, its IPv6, and those with a tag too. */
	LAYER_FILTERS_VLANS = 8,
	LAYER_CALLS_IPV4 = 0x10,
	LAYER_CALLS_IPV6 = 0x20,
	LAYER_CALLS_TAGGED = 0x40,
	/* It has a qdisc or filters, so TC hands frames to it and not to what lies below. */
	LAYER_SHAPES = 0x80,
	/* Nothing would meet a frame between this veth and its peer's stack. */
	LAYER_OPEN_PEER = 0x100,
	/* ip_forward_update_priority */
	LAYER_SETS_PRIORITY = 0x200,
	/* A device in another namespace may take its tagged frames. */
	LAYER_HIDES_VLANS = 0x400,
	LAYER_PROMISCUOUS = 0x800,
	/* An egress filter may ask by which device a packet came. */
	LAYER_ASKS_ORIGIN = 0x1000,
};

/* A device's place in a stack of them. */
struct layer {
	/* The ifindex of its bridge, or 0. */
	__u32 master;
	__u16 flags;
	__u16 pvid;
	/* Of a VLAN device. */
	__u32 lower;
	__u16 vid;
	/* Of what follows the Ethernet header and a tag. */
	__u16 mtu;
	__u8 kind;
	/* The reason to leave to Linux all frames that enter, or by hook that leave; or 0. */
	__u8 entry_hold;
	__u8 exit_holds[HOOK_COUNT];
	/* Of a bridge: how often Linux must see a busy station. */
	__u32 refresh_jiffies;
	__u16 peer_mac[3];
	__u16 unused;
};

/* What the driver does, rather than drop them, with frames that it receives. */
enum port_verdict {
	PORT_REDIRECTS = 1,
	PORT_TRANSMITS = 2,
};

/* The daemon stores one 64-bit word at a time, in order, so ifindex publishes the rest. */
struct port {
	struct layer layer;
	struct port_family ipv4;
	struct port_family ipv6;
	__u8 mac[6];
	/* Whether frames leave here with at least Ethernet's minimum length. */
	__u16 padded;
	__u8 name[16];
	__u32 ifindex;
	__u32 verdicts;
};

#define SUSPECT_BITS 4096
