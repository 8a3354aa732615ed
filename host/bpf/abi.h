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
	REASON_RULE_LIMIT,
	REASON_CONNTRACK_STATE,
	REASON_CONNTRACK_HANDOVER,
	REASON_CONNTRACK_EXTENSION,
	REASON_CONNECTION_MARK,
	REASON_UNKNOWN_STATION,
	REASON_STATION_REFRESH,
	REASON_BRIDGE_PORT,
	REASON_TUNNEL,
	REASON_MARKED,
	REASON_RESHAPED,
	REASON_STAGE,
	REASON_COUNT,
	/* On the fast path, by a rule. */
	REASON_DROPPED = REASON_COUNT,
	/* By the monitor: mirrored, telemetry, or dropped by an application. */
	REASON_CONSUMED,
	/* Handed to a server's own program, or by a custom stage to a socket. */
	REASON_SERVED,
	/* Forwarded as REASON_FAST, in one step. */
	REASON_SHORTCUT,
	OUTCOME_COUNT,
};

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

/* What a shortcut's key may leave out where there are no firewall rules. */
struct wildcards {
	/* By the lowest bits of an IPv4 source address: set if that can make a difference. */
	__u8 suspects[SUSPECT_BITS / 8];
	/* The bits of the ports that can. */
	__u32 ports;
	/* The kernel's route generation that these hold for. */
	__u32 routes;
};

struct control {
	/* The jiffy at which acceleration stops unless the daemon renews it. */
	__u64 lease_end;
	/* The nftables generation that the tables were built from. */
	__u32 generation;
	/* Raised to forget every cached route. */
	__u32 epoch;
	struct wildcards wildcards;
};

/*
 * The prefixes that a card may be making: this deployment's first, then those of the deployments
 * that it took over from. A later shunt reads this table, so its layout never changes.
 */
#define KNOWN_PREFIXES 8
/* The size of the `arrivals` map. */
#define ARRIVAL_BITS 13

struct known_prefix {
	__u32 tag;
	/* 0 for an empty entry. */
	__u32 size;
};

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

enum host_knob {
	KNOB_EMULATE_NIC = 0x300,
	KNOB_EXPECT_PREFIX,
	/* The card may still run, or have queued frames from, an earlier program. */
	KNOB_STRIP_FORMER,
	KNOB_HOST_TELEMETRY,
	KNOB_HOST_HASH,
	KNOB_HOST_COUNT,
	KNOB_ROUTE_IPV4,
	KNOB_ROUTE_IPV6,
	/* The port is a veth, whose frames can have state that XDP does not show. */
	KNOB_VETH,
	KNOB_GENERATION_ADDRESS,
	KNOB_GENERATION_MASK,
	/* Cache entries for each CPU, as a power of two. */
	KNOB_CACHE_BITS,
	/* A cached route lives until these low bits of jiffies overflow. */
	KNOB_CACHE_JIFFY_BITS,
	/* The kernel tracks connections, so their types and kfuncs may be there. */
	KNOB_TRACK,
	KNOB_CPUS,
	/* The program follows stacks of devices. The next five choose its stages. */
	KNOB_STACKED,
	KNOB_FILTER,
	KNOB_BRIDGE,
	KNOB_VLAN,
	/* The UDP port to decapsulate, as on the wire; or 0. */
	KNOB_TUNNEL_PORT,
	KNOB_ENCAPSULATE,
	/* The address of the kernel's struct net. */
	KNOB_NAMESPACE,
	/* A server has claims on the port. */
	KNOB_STEER,
	/* For the server's own program: a SYN must pass the firewall. */
	KNOB_JUDGE_SYNS,
	/* Each has a bit for the slots of the custom stages at that position. */
	KNOB_STAGES_AT_START,
	KNOB_STAGES_AT_MIDDLE,
	KNOB_STAGES_AT_END,
	/* The KNOB_STAGE_BIT of all those at the start. */
	KNOB_START_BITS,
	/* There is one stage, and it has been copied into the program's gaps. */
	KNOB_STAGE_IN_GAP,
	/* It may read the argument that has the flow hash. */
	KNOB_GAP_READS_HASH,
	/* As those of the cache. With 0 bits there are no shortcuts. */
	KNOB_SHORTCUT_BITS,
	KNOB_SHORTCUT_JIFFY_BITS,
	/* No prefix, telemetry, middlebox, server or called stage comes before a shortcut. */
	KNOB_SHORTCUT_FIRST,
	KNOB_CAPTURE,
	/* It takes what goes to Linux too. */
	KNOB_CAPTURE_SLOW,
	/* Each is the first for CAPTURE_ENTRIES flow keys. */
	KNOB_CAPTURE_MASKS = 0x380,
	KNOB_CAPTURE_VALUES = 0x3a0,
};

#define CLAIMED_ADDRESSES 8

/* The addresses that a server takes packets for. An IPv4 one is mapped into IPv6. */
struct claims {
	__u64 addresses[CLAIMED_ADDRESSES][2];
	/* A bit for each place that is in use, and for each whose other traffic is dropped. */
	__u64 used;
	__u64 filtered;
	/* The nftables generation that the rules for SYNs were built from. */
	__u64 generation;
	/* Linux does NAT, which picks ports whoever has bound them. */
	__u64 translates;
	struct port port;
};

/* By TCP port, a bit for each of those addresses. */
struct claimed_ports {
	__u8 addresses[0x10000];
};

enum steering_counter {
	STEERING_TAKEN,
	STEERING_REFUSED,
	STEERING_FILTERED,
	STEERING_COUNTERS,
};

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
