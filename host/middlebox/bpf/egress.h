/* Where Linux would send the packet as it arrived. */
#pragma once

#include "helpers/bpf/fdb.h"
#include "host/bpf/port.h"
#include "host/middlebox/bpf/access.h"

/* The VLAN device that takes this tag from `ifindex`, which then takes the tag off. */
static __always_inline __u32 upper_of(struct work *work, __u32 ifindex)
{
	const struct vlan_use *use =
		work->tag & VID_MASK ? vlan_find(ifindex, work->tag & VID_MASK) : NULL;

	if (!use || !use->upper)
		return ifindex;
	work->tag = 0;
	return use->upper;
}

/* Returns the port by which a bridge sends it, or 0; and sets fib.ifindex if IP gets it. */
__noinline int box_climb(struct context *ctx)
{
	struct work *work = own_work();
	const struct port *port, *bridge;
	const struct station *station;
	const struct vlan_use *use;
	__u32 slot, vid = 0, ingress = ingress_of(ctx);

	if (!work || !load_some(ctx, 0, work->chunk, ETH_ALEN, ETH_ALEN))
		return 0;
	port = port_find(upper_of(work, ingress), &slot);
	bridge = port && port->layer.master ? port_find(port->layer.master, &slot) : NULL;
	if (bridge) {
		if (bridge->layer.flags & LAYER_FILTERS_VLANS)
			work->tag = vid = (work->tag & VID_MASK) ?: port->layer.pvid;
		station = station_find(bridge->ifindex, (const __u16 *)work->chunk, vid);
		if (!station || station->kind != STATION_LOCAL)
			return station ? station->place : 0;
		use = vid ? vlan_find(bridge->ifindex, vid) : NULL;
		if (use && use->flags & VLAN_UNTAGGED)
			work->tag = 0;
		port = port_find(upper_of(work, bridge->ifindex), &slot);
	}
	/* Any unicast address or tag may be that of a device above, such as a macvlan. */
	if (bridge || !(work->chunk[0] & 1))
		work->fib.ifindex = port ? port->ifindex : ingress;
	return 0;
}

/* With a `length` above the route's MTU, the result tells that instead of the device. */
static __always_inline long look_up_route(struct context *ctx, struct work *work, __u16 length)
{
	struct bpf_fib_lookup *fib = &work->fib;

	fib->l4_protocol = work->protocol;
	fib->tot_len = length;
	if (work->facts & (FACT_TCP | FACT_UDP) && !work->start.fragment)
		*(__u32 *)&fib->sport = *(__u32 *)work->body;
	if (is_ipv4(work)) {
		fib->family = AF_INET;
		fib->tos = work->ipv4.tos & ~3;
		fib->ipv4_src = work->ipv4.saddr;
		fib->ipv4_dst = work->ipv4.daddr;
	} else {
		fib->family = AF_INET6;
		fib->flowinfo = *(__be32 *)work->network & bpf_htonl(0x0fffffff);
		*(struct in6_addr *)fib->ipv6_src = work->ipv6.saddr;
		*(struct in6_addr *)fib->ipv6_dst = work->ipv6.daddr;
	}
	return bpf_fib_lookup(ctx, fib, sizeof(*fib), 0);
}

/* Returns the ifindex, or with `wants_mtu` the MTU; 0 if there is no one way out. */
__noinline int box_find_egress(struct context *ctx, int wants_mtu)
{
	struct work *work = own_work();
	const struct port *port;
	__u32 slot, bridged;
	__u16 tag;

	if (!work)
		return 0;
	work->fib = (struct bpf_fib_lookup){};
	tag = work->tag;
	bridged = box_climb(ctx);
	work->tag = tag;
	if (!work->fib.ifindex || !(work->facts & FACT_IP)) {
		port = bridged && wants_mtu ? port_find(bridged, &slot) : NULL;
		return port ? port->layer.mtu : wants_mtu ? 0 : bridged;
	}
	if (wants_mtu)
		return look_up_route(ctx, work, 0xffff) == BPF_FIB_LKUP_RET_FRAG_NEEDED
			       ? work->fib.mtu_result
			       : 0;
	return route_is_found(look_up_route(ctx, work, 1)) ? work->fib.ifindex : 0;
}
