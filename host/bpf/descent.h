/* Follows a frame from the device that sends it down to the one that the hook can hand it to. */
#pragma once

#include "host/bpf/bridge.h"

/* A VLAN on a bridge on a VLAN on a port. */
#define MAX_LAYERS 4

struct descent {
	/* Starts at the sending device, and ends at the last. */
	struct departure departure;
	__u16 destination[3];
	__u16 ingress_slot;
	/* Linux would name a device above the port as the one that it came by. */
	bool climbed;
};

static __always_inline bool is_for_peer(const struct layer *layer, const __u16 *mac)
{
	return layer->flags & LAYER_OPEN_PEER && mac[0] == layer->peer_mac[0] &&
	       mac[1] == layer->peer_mac[1] && mac[2] == layer->peer_mac[2];
}

static __always_inline enum reason leave_by(const struct port *out, struct descent *descent)
{
	const struct port *in = port_at(descent->ingress_slot);
	struct departure *departure = &descent->departure;

	if (HOOK == HOOK_TC) {
		if (descent->climbed && out->layer.flags & LAYER_ASKS_ORIGIN)
			return REASON_TC_FILTER;
		if (is_for_peer(&out->layer, descent->destination))
			departure->flags |= DEPARTURE_INTO_PEER;
		return out->layer.exit_holds[HOOK];
	}
	if (out->padded && !(departure->flags & DEPARTURE_TUNNEL))
		departure->flags |= DEPARTURE_PADDED;
	return in ? xdp_exit_check(in, out, out->layer.exit_holds[HOOK]) : REASON_CATCHING_UP;
}

/* vlan_dev_hard_start_xmit() and br_dev_xmit(). */
static __always_inline enum reason step_down(const struct port *device, struct descent *descent)
{
	struct departure *departure = &descent->departure;
	__u32 slot;
	__u16 vid;

	if (device->layer.kind == LAYER_VLAN) {
		if (departure->tag)
			return REASON_VLAN;
		if (!port_find(device->layer.lower, &slot))
			return REASON_EGRESS_DEVICE;
		departure->tag = device->layer.vid;
		departure->slot = slot;
		return REASON_FAST;
	}
	if (!admit_to_vlan(device, device, &departure->tag, &vid))
		return REASON_VLAN;
	return choose_member(device, device,
			     station_find(device->ifindex, descent->destination, vid), vid,
			     departure);
}

/* On XDP it returns REASON_TUNNEL at a VXLAN device. Global, so that it is verified once. */
__noinline int descend(struct descent *descent)
{
	if (!descent)
		return REASON_CATCHING_UP;
#pragma nounroll
	for (int depth = 0; depth < MAX_LAYERS; depth++) {
		const struct port *device = port_at(descent->departure.slot);
		const struct layer *layer;
		enum reason reason;

		if (!device || !port_exists(descent->departure.slot))
			break;
		layer = &device->layer;
		if (layer->mtu < descent->departure.mtu)
			descent->departure.mtu = layer->mtu;
		if (layer->kind == LAYER_PORT || (HOOK == HOOK_TC && (layer->kind == LAYER_VXLAN ||
								      layer->flags & LAYER_SHAPES)))
			return leave_by(device, descent);
		reason = layer->exit_holds[HOOK]
				 ?: layer->kind == LAYER_VXLAN ? REASON_TUNNEL
							       : step_down(device, descent);
		if (reason)
			return reason;
	}
	return REASON_EGRESS_DEVICE;
}
