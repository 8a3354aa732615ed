/* The host program. Knobs choose its stages at load time. */
#include "nic/bpf/count.h"
#include "nic/bpf/hash.h"
#include "monitor-primitive/bpf/sketch.h"
#include "host/bpf/filter.h"
#include "host/bpf/forward.h"
#include "host/bpf/guard.h"
#include "host/bpf/prefix.h"

/* From the NIC's object, joined by the linker. */
extern __hidden int nic_stages(struct xdp_md *ctx);

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, CLASS_COUNT);
	__type(key, __u32);
	__type(value, struct counter);
} host_counters SEC(".maps");

static __always_inline enum reason why_not_routable(struct xdp_md *ctx)
{
	struct ethhdr *eth = frame_start(ctx);

	if ((void *)(eth + 1) > frame_end(ctx))
		return REASON_NOT_IP;
	if (is_vlan(eth->h_proto))
		return REASON_VLAN;
	if (eth->h_proto == bpf_htons(ETH_P_IP) || eth->h_proto == bpf_htons(ETH_P_IPV6))
		return REASON_BAD_HEADER;
	return REASON_NOT_IP;
}

static __always_inline enum reason route_family(struct xdp_md *ctx, const struct port *port,
						struct packet *packet, __u8 family, bool filters)
{
	return filters ? filter(ctx, port, packet, family) : forward(ctx, port, packet, family);
}

static __always_inline enum reason route(struct xdp_md *ctx, const struct port *port,
					 struct packet *packet, bool filters)
{
	const struct prefix *prefix = &packet->prefix;
	enum reason reason;

	if (unlikely(prefix->l3_offset != ETH_HLEN ||
		     !(prefix->flags & (PREFIX_IPV4 | PREFIX_IPV6))))
		return why_not_routable(ctx);

	packet->now = bpf_jiffies64();
	reason = guard(packet->now, &packet->epoch);
	if (unlikely(reason))
		return reason;

	if (prefix->flags & PREFIX_IPV4)
		return KNOB(KNOB_ROUTE_IPV4) ? route_family(ctx, port, packet, AF_INET, filters)
					     : REASON_FORWARDING_OFF;
	return KNOB(KNOB_ROUTE_IPV6) ? route_family(ctx, port, packet, AF_INET6, filters)
				     : REASON_FORWARDING_OFF;
}

static __always_inline int pipeline(struct xdp_md *ctx, bool filters)
{
	struct packet packet = {.verdict = XDP_PASS};
	enum reason reason = REASON_FAST;
	const struct port *port;

	if (KNOB(KNOB_STRIP_FORMER) && !is_from_own_card(ctx) && strip_former_prefix(ctx))
		return XDP_PASS;
	if (KNOB(KNOB_EMULATE_NIC)) {
		int verdict = nic_stages(ctx);

		if (verdict != XDP_PASS)
			return verdict;
	}

	if (!KNOB(KNOB_EXPECT_PREFIX))
		parse(frame_start(ctx), frame_end(ctx), &packet.prefix);
	else if (unlikely(!strip_prefix(ctx, &packet.prefix)))
		reason = REASON_NO_PREFIX;
	if (KNOB(KNOB_HOST_HASH))
		packet.rest_of_sum = hash_flow(frame_start(ctx), frame_end(ctx), &packet.prefix);
	if (KNOB(KNOB_HOST_COUNT))
		count(&host_counters, false, &packet.prefix, frame_length(ctx));

	port = port_find(ctx->ingress_ifindex, &packet.slot);
	packet.stats = port ? port_stats_at(packet.slot) : NULL;
	if (likely(packet.stats)) {
		if (likely(!reason))
			reason = route(ctx, port, &packet, filters);
		port_count(packet.stats, reason);
	}

	if (unlikely(!packet.is_cached)) {
		if (KNOB(KNOB_HOST_HASH))
			place_in_sketch(&packet.prefix, packet.rest_of_sum);
		sketch_add(&packet.prefix);
	}
	return packet.verdict;
}

SEC("xdp")
int shunt_xdp(struct xdp_md *ctx)
{
	return pipeline(ctx, false);
}

/* Not a knob, since the filter's mere presence would cost a plain router registers. */
SEC("xdp")
int shunt_xdp_rules(struct xdp_md *ctx)
{
	return pipeline(ctx, true);
}

char host_license[] SEC("license") = "Dual MIT/GPL";
