/*
 * Remembers the last routing decisions of each CPU, in pairs chosen by the flow hash.
 *
 * An entry holds only while its stamp is current. The stamp moves when the daemon sees any change,
 * and by itself every few jiffies, for changes that nothing announces.
 */
#pragma once

#include "helpers/bpf/route.h"
#include "host/bpf/packet.h"

struct next_hop {
	/* Destination and source, as they go into the frame. */
	__u32 macs[3];
	__u16 slot : 15;
	__u16 padded : 1;
	/* The longest IP packet; 0 if every packet goes to Linux. */
	__u16 mtu;
};

struct cached_route {
	__u64 addresses[4];
	__u32 flowinfo;
	__u32 ports;
	/* From cache_identity(), with the reason for packets above the MTU in its low byte. */
	__u64 identity;
	struct next_hop hop;
};

_Static_assert(sizeof(struct cached_route) == 64, "an entry fills one cache line");

struct cache_pair {
	struct cached_route ways[2];
};

/* Mappable only to align it; the loader sets the size. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct cache_pair);
} route_cache SEC(".maps");

/*
 * With more flows than entries nearly every packet misses, and fetching the pair from memory costs
 * as much as the lookup. The cache then shrinks for a while to what stays near the CPU.
 */
#define SHRUNK_PAIRS 128
#define SHRUNK_LIFETIMES 16

/* In a cache that has 1 << `entry_bits` entries for each CPU. */
static __always_inline __u32 cache_pair_index(const struct packet *packet, __u32 hash,
					      __u32 entry_bits)
{
	__u32 bits = entry_bits - 1;
	__u32 index = hash & ((1 << bits) - 1);

	if (unlikely(packet->now < packet->stats->pressure.shrunk_until))
		index %= SHRUNK_PAIRS;
	return index | bpf_get_smp_processor_id() << bits;
}

static __always_inline struct cache_pair *cache_pair_of(const struct packet *packet)
{
	__u32 index = cache_pair_index(packet, packet->prefix.hash, KNOB(KNOB_CACHE_BITS));

	return bpf_map_lookup_elem(&route_cache, &index);
}

static __always_inline void cache_count_miss(const struct packet *packet, __u32 entry_bits)
{
	struct cache_pressure *pressure = &packet->stats->pressure;
	__u64 now = packet->now;
	__u32 lifetime = now >> KNOB(KNOB_CACHE_JIFFY_BITS);

	if (now < pressure->shrunk_until)
		return;
	if (pressure->lifetime != lifetime)
		*pressure = (struct cache_pressure){.lifetime = lifetime};
	if (++pressure->fills >> entry_bits)
		pressure->shrunk_until = now + (SHRUNK_LIFETIMES << KNOB(KNOB_CACHE_JIFFY_BITS));
}

/* The stamp, and the small parts of the key. Time and epoch only rise, so no stamp comes back. */
static __always_inline __u64 cache_identity(const struct packet *packet, const struct flow *flow,
					    bool plain)
{
	return (__u64)packet_stamp(packet) << 32 | packet->slot << 21 | plain << 20 |
	       flow->family << 16 | flow->protocol << 8;
}

_Static_assert(PORT_SLOTS <= 1 << 11, "a slot fits the identity");

/* 0 if the entry is of this flow. */
static __always_inline __u64 cache_difference(const struct cached_route *entry,
					      const struct flow *flow)
{
	__u64 difference = (entry->flowinfo ^ flow->flowinfo) | (entry->ports ^ flow->ports);

	for (int i = 0; i < (flow->family == AF_INET ? 1 : 4); i++)
		difference |= entry->addresses[i] ^ flow->addresses[i];
	return difference;
}

static __always_inline bool cache_matches(const struct cached_route *entry, const struct flow *flow,
					  __u64 identity)
{
	return !((entry->identity ^ identity) >> 8 | cache_difference(entry, flow));
}

static __always_inline bool cache_is_current(const struct cached_route *entry, __u64 identity)
{
	return !((entry->identity ^ identity) >> 32);
}

/* The first way, unless that is in use: then the second, so that a full cache keeps half. */
static __always_inline struct cached_route *cache_victim(struct cache_pair *pair, __u64 identity)
{
	return cache_is_current(&pair->ways[0], identity) ? &pair->ways[1] : &pair->ways[0];
}

/* Completes an entry whose hop is filled in. */
static __always_inline void cache_keep(struct cached_route *entry, const struct flow *flow,
				       __u64 identity, enum reason reason)
{
	for (int i = 0; i < (flow->family == AF_INET ? 1 : 4); i++)
		entry->addresses[i] = flow->addresses[i];
	entry->flowinfo = flow->flowinfo;
	entry->ports = flow->ports;
	entry->identity = identity | (__u8)reason;
}
