/* The checks of a frame that need no table. */
#pragma once

#include "host/bpf/hook.h"
#include "host/bpf/ipv4.h"
#include "host/bpf/ipv6.h"
#include "host/bpf/port.h"

static __always_inline enum reason why_not_routable(struct context *ctx)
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

static __always_inline bool is_for(struct context *ctx, const struct port *port)
{
	void *data = frame_start(ctx);

	return data + ETH_HLEN <= frame_end(ctx) && port_is_addressed(port, data);
}

/* Fills in `flow`, and says whether the packet is `plain`. A bridge checks less than IP. */
static __always_inline enum reason admit(struct context *ctx, struct packet *packet, __u8 family,
					 bool only_bridged, struct flow *flow, bool *plain)
{
	void *data = frame_start(ctx), *end = frame_end(ctx);
	const struct prefix *prefix = &packet->prefix;
	enum reason reason;
	__u64 offset;

	flow->family = family;
	reason = family == AF_INET
			 ? ipv4_admit(data, end, whole_length(ctx), only_bridged, packet, flow)
			 : ipv6_admit(data, end, whole_length(ctx), only_bridged, packet, flow);
	if (unlikely(reason))
		return reason;
	flow->ports = 0;
	*plain = false;
	/* IPv4 has no options by now, which spares loading the offset. */
	offset = family == AF_INET ? ETH_HLEN + sizeof(struct iphdr) : prefix->l4_offset;
	if (likely(has_ports(prefix) && data + offset + sizeof(flow->ports) <= end)) {
		flow->ports = *(__u32 *)(data + offset);
		*plain = (family == AF_INET || flow->protocol == prefix->protocol) &&
			 offset + sizeof(flow->ports) <= ETH_HLEN + packet->length;
	}
	return check_hidden_state(ctx, packet, flow);
}
