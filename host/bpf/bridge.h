/* A bridge's choices for one frame. */
#pragma once

#include "helpers/bpf/fdb.h"
#include "host/bpf/passage.h"
#include "host/bpf/port.h"

/* br_allowed_ingress(). Gives an untagged frame the PVID, and sets `vid` to the FDB's. */
static __always_inline bool admit_to_vlan(const struct port *bridge, const struct port *member,
					  __u16 *tag, __u16 *vid)
{
	const struct vlan_use *use;

	*vid = 0;
	if (!(bridge->layer.flags & LAYER_FILTERS_VLANS))
		return true;
	*tag = *tag ?: member->layer.pvid;
	*vid = *tag & VID_MASK;
	use = vlan_find(member->ifindex, *vid);
	return use && use->flags & VLAN_FORWARDS;
}

/* br_allowed_egress() and br_handle_vlan(). */
static __always_inline bool release_from_vlan(const struct port *member, __u16 vid, __u16 *tag)
{
	const struct vlan_use *use;

	if (!vid)
		return true;
	use = vlan_find(member->ifindex, vid);
	if (!use || !(use->flags & VLAN_FORWARDS))
		return false;
	if (use->flags & VLAN_UNTAGGED)
		*tag = 0;
	return true;
}

/* Linux gets a frame that would teach it something, or that a locked port refuses. */
static __always_inline enum reason
check_source(const struct port *bridge, const struct port *member, const __u16 *mac, __u16 vid)
{
	struct station *station;

	if (!(member->layer.flags & LAYER_CHECKS_SOURCES))
		return REASON_FAST;
	station = station_find(bridge->ifindex, mac, vid);
	if (!station || station->kind == STATION_LOCAL || station->place != member->ifindex)
		return REASON_UNKNOWN_STATION;
	return station_is_due(station, bridge->layer.refresh_jiffies) ? REASON_STATION_REFRESH
								      : REASON_FAST;
}

/* should_deliver(), for a frame that came in by `from`, which can be the bridge itself. */
static __always_inline enum reason choose_member(const struct port *bridge, const struct port *from,
						 const struct station *station, __u16 vid,
						 struct departure *departure)
{
	const struct port *out;
	__u32 slot;

	if (!station || station->kind == STATION_LOCAL)
		return REASON_UNKNOWN_STATION;
	out = port_find(station->place, &slot);
	if (!out || out->layer.master != bridge->ifindex)
		return REASON_EGRESS_DEVICE;
	if ((out == from && !(out->layer.flags & LAYER_HAIRPIN)) ||
	    out->layer.flags & from->layer.flags & LAYER_ISOLATED)
		return REASON_BRIDGE_PORT;
	departure->slot = slot;
	return release_from_vlan(out, vid, &departure->tag) ? REASON_FAST : REASON_VLAN;
}
