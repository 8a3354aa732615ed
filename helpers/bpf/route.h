/* Route lookup in the kernel's own tables, and mirrors of the little that it does not tell. */
#pragma once

#include "toolchain/include/base.h"
#include "helpers/bpf/abi.h"

/* Destinations for which Linux does more than bpf_fib_lookup() reports, such as a route's MTU. */
struct {
	__uint(type, BPF_MAP_TYPE_LPM_TRIE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_PREFIXES);
	__type(key, struct prefix_key);
	__type(value, struct route_limit);
} route_limits SEC(".maps");

/* The helper answers alike for a local address and for no route, but only one is a valid source. */
struct {
	__uint(type, BPF_MAP_TYPE_LPM_TRIE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_PREFIXES);
	__type(key, struct prefix_key);
	__type(value, __u32);
} local_sources SEC(".maps");

/* Next hops of multipath routes; one without a gateway has a zero address. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_MULTIPATH_HOPS);
	__type(key, struct hop_key);
	__type(value, __u32);
} multipath_hops SEC(".maps");

/* Everything in a packet that can choose its route. */
struct flow {
	/* IPv4 has both addresses in the first word, and does not use the others. */
	__u64 addresses[4];
	/* The TOS byte, or IPv6's traffic class and flow label, without ECN. */
	__u32 flowinfo;
	__u32 ports;
	__u8 family;
	__u8 protocol;
};

static __always_inline void copy_address(__u32 *to, const __u32 *from, __u8 family)
{
	to[0] = from[0];
	if (family == AF_INET6) {
		to[1] = from[1];
		to[2] = from[2];
		to[3] = from[3];
	}
}

static __always_inline const __u32 *flow_source(const struct flow *flow)
{
	return (const __u32 *)flow->addresses;
}

static __always_inline const __u32 *flow_destination(const struct flow *flow)
{
	return flow_source(flow) + (flow->family == AF_INET ? 1 : 4);
}

/* Since Linux 6.10; earlier kernels refuse it with a negative result. */
#define FIB_LOOKUP_MARK (1 << 5)

/* The lookup of ip_route_input_slow() or ip6_route_input(). `fib` starts zeroed. */
static __always_inline long route_lookup(void *ctx, const struct flow *flow, __u32 ifindex,
					 __u32 mark, struct bpf_fib_lookup *fib)
{
	const __be16 *ports = (const __be16 *)&flow->ports;

	fib->family = flow->family;
	fib->l4_protocol = flow->protocol;
	fib->sport = ports[0];
	fib->dport = ports[1];
	fib->ifindex = ifindex;
	/* Without a length, TC's helper tells the link's MTU and not the route's. */
	fib->tot_len = 1;
	if (flow->family == AF_INET)
		fib->tos = flow->flowinfo;
	else
		fib->flowinfo = flow->flowinfo;
	copy_address(fib->ipv6_src, flow_source(flow), flow->family);
	copy_address(fib->ipv6_dst, flow_destination(flow), flow->family);
	/* The mark goes in where the source address comes out. */
	if (mark)
		*(__u32 *)fib->smac = mark;
	return bpf_fib_lookup(ctx, fib, sizeof(*fib), mark ? FIB_LOOKUP_MARK : 0);
}

static __always_inline bool route_is_found(long result)
{
	return result == BPF_FIB_LKUP_RET_SUCCESS || result == BPF_FIB_LKUP_RET_NO_NEIGH;
}

/* The neighbour that a lookup chose. Its family can differ from the packet's. `hop` starts zeroed.
 */
static __always_inline void route_next_hop(const struct bpf_fib_lookup *fib, struct hop_key *hop)
{
	hop->ifindex = fib->ifindex;
	hop->address.family = fib->family;
	copy_address(hop->address.words, fib->ipv6_dst, fib->family);
}

static __always_inline void *prefix_lookup(void *trie, const __u32 *address, __u8 family)
{
	struct prefix_key key = {.bits = family == AF_INET ? 64 : 160, .address.family = family};

	copy_address(key.address.words, address, family);
	return bpf_map_lookup_elem(trie, &key);
}

static __always_inline struct route_limit *route_limit_of(const struct flow *flow)
{
	return prefix_lookup(&route_limits, flow_destination(flow), flow->family);
}

static __always_inline bool hop_is_multipath(const struct hop_key *hop)
{
	struct hop_key device = {.ifindex = hop->ifindex};

	return bpf_map_lookup_elem(&multipath_hops, hop) ||
	       bpf_map_lookup_elem(&multipath_hops, &device);
}

/*
 * Whether fib_validate_source() is sure to accept an IPv4 packet that goes from `in` to `out`.
 * `fib` is room to work in.
 */
static __always_inline bool source_is_valid(void *ctx, const struct flow *flow, __u32 in, __u32 out,
					    __u32 mark, enum source_check check,
					    struct bpf_fib_lookup *fib)
{
	const __u32 *kind = prefix_lookup(&local_sources, flow_source(flow), AF_INET);
	struct flow reverse;

	if (kind && *kind >= SOURCE_OWN_ADDRESS)
		return check == SOURCE_CHECK_ANY && *kind == SOURCE_OWN_ADDRESS;
	if (!kind && (check == SOURCE_CHECK_OFF || check == SOURCE_CHECK_ANY))
		return true;

	reverse.addresses[0] = flow->addresses[0] << 32 | flow->addresses[0] >> 32;
	reverse.flowinfo = flow->flowinfo;
	reverse.ports = flow->ports << 16 | flow->ports >> 16;
	reverse.family = AF_INET;
	reverse.protocol = flow->protocol;
	*fib = (struct bpf_fib_lookup){};
	if (!route_is_found(route_lookup(ctx, &reverse, out, mark, fib)))
		return false;
	return check != SOURCE_CHECK_STRICT || fib->ifindex == in;
}
