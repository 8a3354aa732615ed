/*
 * Finds the shortcut of a plain frame, or makes room for one. The order keeps few values alive
 * across helper calls, since BPF has four registers for those.
 */
#pragma once

#include "host/bpf/guard.h"
#include "host/bpf/shortcut.h"
#include "host/bpf/xdp/plain.h"
#include "host/bpf/xdp/program.h"
#include "host/bpf/xdp/veth.h"

/* The parts of a key that are not just as in the frame. */
struct shortcut_key {
	__u64 addresses;
	__u64 ports_and_stamp;
};

static __always_inline bool is_suspect(const struct wildcards *wildcards, const void *frame)
{
	__u64 bit = bpf_ntohs(field(frame, __be16, ETH_HLEN + offsetof(struct iphdr, saddr) + 2));

	return READ_ONCE(wildcards->suspects[bit % SUSPECT_BITS / 8]) >> bit % 8 & 1;
}

/* False if the guard holds. */
static __always_inline bool make_key(enum program program, const void *frame,
				     struct shortcut_key *key)
{
	const struct control *control = only_entry(&shunt_control);
	__u64 now = bpf_jiffies64();
	__u32 routes, stamp, ports;

	if (unlikely(why_held(control, now, true)))
		return false;
	routes = route_generation();
	stamp = (now >> KNOB(KNOB_SHORTCUT_JIFFY_BITS)) + routes + READ_ONCE(control->epoch);
	ports = transport_field(frame, __u32, 0);
	key->addresses = ip_field(frame, __u64, saddr);
	if (!has_rules(program) && likely(READ_ONCE(control->wildcards.routes) == routes)) {
		ports &= READ_ONCE(control->wildcards.ports);
		if (likely(!is_suspect(&control->wildcards, frame)))
			key->addresses &= joined(0, ~0);
	}
	key->ports_and_stamp = ports | (__u64)stamp << 32;
	return true;
}

static __always_inline __u16 service_of(const void *frame)
{
	return ip_field(frame, __u8, protocol) << 8 | (ip_field(frame, __u8, tos) & ~IPV4_ECN_MASK);
}

static __always_inline bool is_about(const struct shortcut *entry, struct xdp_md *ctx,
				     const void *frame, const struct shortcut_key *key)
{
	return likely(entry->addresses == key->addresses) &&
	       likely(entry->ports_and_stamp == key->ports_and_stamp) &&
	       likely(entry->first_macs == field(frame, __u64, 0)) &&
	       likely(entry->last_macs == field(frame, __u32, 8)) &&
	       likely(entry->ifindex == ctx->ingress_ifindex) &&
	       likely(entry->service == service_of(frame));
}

static __always_inline bool is_vacant(const struct shortcut *entry, const struct shortcut_key *key)
{
	return !entry->mtu || (entry->ports_and_stamp ^ key->ports_and_stamp) >> 32;
}

/* A key has two places on each CPU, which share nothing, so few keys find both taken. */
static __always_inline __u32 place_of(const void *frame, const struct shortcut_key *key, int choice)
{
	__u32 cpu = bpf_get_smp_processor_id(), bits;
	__u64 hash = key->addresses ^ key->addresses >> 29;

	hash += (__u32)key->ports_and_stamp + field(frame, __u64, 8) * (2 * choice + 1);
	hash = (hash + ip_field(frame, __u8, protocol)) * PROBE_MULTIPLIER;
	hash = (hash ^ hash >> 32) * (choice ? ~PROBE_MULTIPLIER | 1 : PROBE_MULTIPLIER);
	bits = KNOB(KNOB_SHORTCUT_BITS);
	return hash >> (64 - bits) | cpu << bits;
}

/*
 * For a key that is not in its first place. Returns its entry, which may be incomplete, or NULL if
 * there is no room: nothing is evicted, so a flood of new flows leaves the busy ones in place.
 */
static __always_inline struct shortcut *second_choice(struct xdp_md *ctx, const void *frame,
						      const struct shortcut_key *key, __u32 *index)
{
	__u32 second = place_of(frame, key, 1);
	struct shortcut *entry = shortcut_at(second), *first;

	if (entry && is_about(entry, ctx, frame, key)) {
		*index = second;
		return entry;
	}
	first = shortcut_at(*index);
	if (first && is_vacant(first, key))
		entry = first;
	else if (entry && is_vacant(entry, key))
		*index = second;
	else
		return NULL;
	entry->first_macs = field(frame, __u64, 0);
	entry->last_macs = field(frame, __u32, 8);
	entry->ifindex = ctx->ingress_ifindex;
	entry->addresses = key->addresses;
	entry->ports_and_stamp = key->ports_and_stamp;
	entry->service = service_of(frame);
	entry->mtu = 0;
	return entry;
}

/* Of those in read_details(), the ones that neither the key nor being plain settles. */
static __always_inline bool has_details(const void *frame, const struct annex *annex)
{
	const __u32 *read = annex->read.words, *known = annex->details.words;
	__u32 difference = (transport_field(frame, __u32, 12) & read[DETAIL_TCP_FLAGS]) ^
			   known[DETAIL_TCP_FLAGS];

	difference |= (transport_field(frame, __u16, 4) & *(const __u16 *)&read[DETAIL_TRAITS]) ^
		      *(const __u16 *)&known[DETAIL_TRAITS];
	for (int i = 0; i < 3; i++)
		difference |= (field(frame, __u32, ETH_HLEN + 4 * i) & read[DETAIL_NETWORK + i]) ^
			      known[DETAIL_NETWORK + i];
	return !difference && (plain_length(frame) >= sizeof(struct iphdr) + TCP_HEADER_SIZE ||
			       ip_field(frame, __u8, protocol) == IPPROTO_UDP);
}

static __always_inline bool annex_holds(const void *frame, const struct annex *annex, __u16 flags)
{
	struct segment_start segment;

	if (flags & SHORTCUT_HAS_DETAILS && unlikely(!has_details(frame, annex)))
		return false;
	if (!KNOB(KNOB_TRACK) || !conntrack_is_reachable() || !(flags & SHORTCUT_TRACKS))
		return true;
	segment.udp_length = transport_field(frame, __be16, 4);
	segment.data_offset = transport_field(frame, __u8, 12);
	segment.flags = transport_field(frame, __u8, 13);
	segment.length = plain_length(frame) - sizeof(struct iphdr);
	return likely(is_ordinary(&segment, ip_field(frame, __u8, protocol))) &&
	       witness_holds(&annex->witness, &annex->connection);
}

/* Changes nothing in a plain `frame`. If there is none, it may set `wanted` as in struct packet. */
static __always_inline struct shortcut *find_shortcut(struct xdp_md *ctx, enum program program,
						      const void *frame, __u32 *index,
						      const struct annex **annex,
						      volatile int *wanted)
{
	struct shortcut_key key;
	struct shortcut *entry;
	__u64 room;

	/* Where the skb is out of reach, the ports decide whether a frame is Linux's. */
	if (likely(KNOB(KNOB_VETH)) && (!bpf_core_field_exists(struct veth_xdp_buff, skb) ||
					(unlikely(skb_from_veth(ctx)) && veth_skb_state(ctx))))
		return NULL;
	if (unlikely(!make_key(program, frame, &key)))
		return NULL;
	*index = place_of(frame, &key, 0);
	entry = bpf_map_lookup_elem(&shortcuts, index);
	if (unlikely(!entry) || unlikely(!is_about(entry, ctx, frame, &key)))
		entry = second_choice(ctx, frame, &key, index);
	room = frame_length(ctx) - ETH_HLEN;
	if (unlikely(!entry) || unlikely(!is_sound(frame, room))) {
		*wanted = NO_SHORTCUT;
		return NULL;
	}
	*annex = NULL;
	if (likely(room <= entry->mtu)) {
		if (!has_rules(program))
			return entry;
		*annex = bpf_map_lookup_elem(&annexes, index);
		if (likely(*annex) && likely(annex_holds(frame, *annex, entry->flags)))
			return entry;
	}
	entry->mtu = 0;
	*wanted = *index + 1;
	return NULL;
}
