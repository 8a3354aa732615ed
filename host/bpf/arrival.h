/*
 * Follows a frame from its port up through VLAN devices and a bridge, and remembers the result for
 * each CPU, as route_cache.h does for routes.
 */
#pragma once

#include "host/bpf/descent.h"
#include "host/bpf/hook.h"

/* In a key's slot, for the outer headers of a tunnel. */
#define ARRIVAL_OF_TUNNEL 0x8000

struct arrival {
	/* Twelve bytes of addresses, then the tag and the slot. */
	__u64 key[2];
	__u32 stamp;
	/* If not REASON_FAST, the rest means nothing. */
	__u32 reason;
	union origin origin;
	/* Of a bridged frame. */
	struct departure departure;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1 << ARRIVAL_BITS);
	__type(key, __u32);
	__type(value, struct arrival);
} arrivals SEC(".maps");

/* Returns whether `*found` is current. If not it has its key and stamp, and wants the rest. */
static __always_inline bool arrival_find(const struct packet *packet, __u64 first, __u32 second,
					 __u16 tag, __u16 slot, struct arrival **found)
{
	__u64 rest = second | (__u64)tag << 32 | (__u64)slot << 48;
	__u64 sum = first * PROBE_MULTIPLIER + rest;
	__u32 index = (sum ^ sum >> 32) * PROBE_MULTIPLIER >> (64 - ARRIVAL_BITS);
	struct arrival *arrival = bpf_map_lookup_elem(&arrivals, &index);
	__u32 stamp = packet_stamp(packet);

	*found = arrival;
	if (unlikely(!arrival) || likely(!((arrival->key[0] ^ first) | (arrival->key[1] ^ rest) |
					   (arrival->stamp ^ stamp))))
		return true;
	*arrival = (struct arrival){.key = {first, rest}, .stamp = stamp};
	return false;
}

/* __netif_receive_skb_core(), up to the device's rx_handler. */
static __always_inline enum reason enter(const struct port **device, __u32 *slot, __u16 *tag)
{
	const struct layer *layer = &(*device)->layer;
	const struct vlan_use *use;

	if (layer->entry_hold || !*tag)
		return layer->entry_hold;
	if (layer->flags & LAYER_HIDES_VLANS)
		return REASON_VLAN;
	use = vlan_find((*device)->ifindex, *tag & VID_MASK);
	if (!use || !use->upper)
		return REASON_FAST;
	*tag = 0;
	*device = port_find(use->upper, slot);
	return *device && port_exists(*slot) ? (*device)->layer.entry_hold : REASON_VLAN;
}

static __always_inline __u16 netfilter_flags(const struct port *bridge, bool tagged)
{
	__u16 flags = bridge->layer.flags;

	if (tagged && !(flags & LAYER_CALLS_TAGGED))
		return 0;
	return (flags & LAYER_CALLS_IPV4 ? ORIGIN_CALLS_IPV4 : 0) |
	       (flags & LAYER_CALLS_IPV6 ? ORIGIN_CALLS_IPV6 : 0) | (tagged ? ORIGIN_TAGGED : 0);
}

/* br_handle_frame(). Leaves in `descent` the tag with which the frame goes up, or on. */
static __always_inline enum reason cross_bridge(const struct port *bridge,
						const struct port *member, const __u16 *source,
						union origin *origin, struct descent *descent)
{
	__u16 *tag = &descent->departure.tag, vid;
	const struct station *station;
	enum reason reason;

	/* A group address, or no valid source. */
	if ((descent->destination[0] | source[0]) & bpf_htons(0x100) ||
	    !(source[0] | source[1] | source[2]))
		return REASON_OTHER_MAC;
	origin->flags = netfilter_flags(bridge, *tag);
	if (!admit_to_vlan(bridge, member, tag, &vid))
		return REASON_VLAN;
	origin->flags |= vid;
	reason = check_source(bridge, member, source, vid);
	if (reason)
		return reason;
	station = station_find(bridge->ifindex, descent->destination, vid);
	if (station && station->kind == STATION_LOCAL)
		return release_from_vlan(bridge, vid, tag) ? REASON_FAST : REASON_VLAN;
	reason = choose_member(bridge, member, station, vid, &descent->departure);
	origin->flags |= ORIGIN_BRIDGED | (*tag ? ORIGIN_TAGGED : 0);
	return reason;
}

static __always_inline enum reason climb(struct arrival *arrival)
{
	union {
		struct {
			__u64 first;
			__u32 second;
		};
		__u16 macs[6];
	} header = {.first = arrival->key[0], .second = arrival->key[1]};
	__u32 slot = arrival->key[1] >> 48;
	struct descent descent = {
		.departure = {.tag = arrival->key[1] >> 32, .mtu = ANY_LENGTH},
		.destination = {header.macs[0], header.macs[1], header.macs[2]},
		.ingress_slot = slot,
	};
	const struct port *device = port_at(slot), *member;
	union origin *origin = &arrival->origin;
	enum reason reason;

	reason = device ? enter(&device, &slot, &descent.departure.tag) : REASON_CATCHING_UP;
	if (reason)
		return reason;
	if (device->layer.master) {
		member = device;
		origin->member = slot;
		descent.climbed = slot != descent.ingress_slot;
		device = KNOB(KNOB_BRIDGE) ? port_find(member->layer.master, &slot) : NULL;
		if (!device || !port_exists(slot))
			return REASON_CATCHING_UP;
		origin->device = origin->bridge = slot;
		reason = cross_bridge(device, member, &header.macs[3], origin, &descent);
		if (!reason && origin->flags & ORIGIN_BRIDGED) {
			reason = descend(&descent);
			arrival->departure = descent.departure;
			return reason;
		}
		reason = reason ?: enter(&device, &slot, &descent.departure.tag);
		if (reason)
			return reason;
		if (device->layer.master)
			return REASON_INGRESS_DEVICE;
	}
	origin->device = slot;
	return descent.departure.tag ? REASON_VLAN : REASON_FAST;
}

/* Global, so that the verifier goes through it once. */
__noinline int follow_frame(struct context *ctx, struct arrival *arrival)
{
	if (!arrival)
		return 0;
	arrival->reason = is_at_home(ctx) ? climb(arrival) : REASON_INGRESS_DEVICE;
	/* That is for this frame alone. */
	if (arrival->reason == REASON_STATION_REFRESH)
		arrival->stamp--;
	return 0;
}

static __always_inline const struct arrival *arrive(struct context *ctx,
						    const struct packet *packet)
{
	void *data = frame_start(ctx);
	struct arrival *arrival;

	if (unlikely(data + ETH_HLEN > frame_end(ctx)))
		return NULL;
	if (!arrival_find(packet, *(__u64 *)data, *(__u32 *)(data + 8), packet->tag, packet->slot,
			  &arrival))
		follow_frame(ctx, arrival);
	return arrival;
}
