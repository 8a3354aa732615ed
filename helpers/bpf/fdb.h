/* FDB, VLAN and tunnel lookups. No BPF helper tells these, so the daemon mirrors them. */
#pragma once

#include "toolchain/include/base.h"
#include "helpers/bpf/abi.h"

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_STATIONS);
	__type(key, struct station_key);
	__type(value, struct station);
} stations SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_VLAN_USES);
	__type(key, struct vlan_key);
	__type(value, struct vlan_use);
} vlan_uses SEC(".maps");

/* By ifindex. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 2 * MAX_TUNNELS);
	__type(key, __u32);
	__type(value, struct tunnel);
} tunnels SEC(".maps");

/* NULL also for a station that Linux knows and the mirror has no room for. */
static __always_inline struct station *station_find(__u32 device, const __u16 *mac, __u16 vid)
{
	struct station_key key = {device, {mac[0], mac[1], mac[2]}, vid};

	return bpf_map_lookup_elem(&stations, &key);
}

/* Whether Linux is due one frame of this station, so that it stays in the table. */
static __always_inline bool station_is_due(struct station *station, __u32 interval)
{
	__u64 now = bpf_jiffies64();

	if (station->kind != STATION_AGEING || now < station->seen_at + interval)
		return false;
	if (!KNOB(KNOB_DRY_RUN) || KNOB(KNOB_SHADOW))
		station->seen_at = now;
	return true;
}

static __always_inline const struct vlan_use *vlan_find(__u32 device, __u32 id)
{
	struct vlan_key key = {device, id};

	return bpf_map_lookup_elem(&vlan_uses, &key);
}

static __always_inline const struct tunnel *tunnel_find(__u32 ifindex)
{
	return bpf_map_lookup_elem(&tunnels, &ifindex);
}
