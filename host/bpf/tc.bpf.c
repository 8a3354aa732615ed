/* The host program for TC's ingress hook. Knobs choose its stages at load time. */
#define context __sk_buff
#define HOOK HOOK_TC

#include "host/bpf/capture.h"
#include "host/bpf/middlebox.h"
#include "host/bpf/observe.h"
#include "host/bpf/stack.h"
#include "host/bpf/tc/frame.h"

/* Telemetry in IPv6, with tags. */
#define SMALL_FRAME 128
/* What a custom stage can count on. */
#define STAGE_DEPTH 256

EACH_SLOT(EMPTY_SLOT)

/* A driver may have left the headers in pages. Pulling more would copy a local sender's skb. */
static __always_inline void pull_headers(struct __sk_buff *skb)
{
	__u8 family = skb->protocol == bpf_htons(ETH_P_IPV6) ? AF_INET6 : AF_INET;
	__u64 wanted = ETH_HLEN + network_header_size(family) + TCP_HEADER_SIZE;

	if (KNOB(KNOB_TELEMETRY_VERSIONS) && skb->len <= SMALL_FRAME)
		wanted = SMALL_FRAME;
	if (ALL_STAGES)
		wanted = STAGE_DEPTH;
	if (wanted > skb->len)
		wanted = skb->len;
	if (unlikely(frame_start(skb) + wanted > frame_end(skb)))
		bpf_skb_pull_data(skb, wanted);
}

/* A test run leaves the tag in the frame. */
static __always_inline void untag(struct __sk_buff *skb)
{
	struct vlan_tag *tag = frame_start(skb) + ETH_HLEN;
	__u16 control;

	if (skb->protocol != bpf_htons(ETH_P_8021Q) || (void *)(tag + 1) > frame_end(skb))
		return;
	control = bpf_ntohs(tag->control);
	if (!bpf_skb_vlan_pop(skb))
		bpf_skb_vlan_push(skb, bpf_htons(ETH_P_8021Q), control);
}

SEC("tc")
int shunt_tc(struct __sk_buff *skb)
{
	struct packet packet = {.verdict = TC_ACT_UNSPEC};
	const struct port *port;
	enum reason reason;

	if (KNOB(KNOB_DRY_RUN))
		untag(skb);
	pull_headers(skb);
	if (unlikely(KNOB(KNOB_CAPTURE)))
		capture_arrival(skb);
	parse(frame_start(skb), frame_end(skb), &packet.prefix);
	if (unlikely(observe(skb, &packet, (struct selection){}))) {
		reason = REASON_CONSUMED;
		packet.verdict = TC_ACT_SHOT;
	} else {
		reason = police(skb, &packet, (struct staged){});
	}

	port = port_find(skb->ifindex, &packet.slot);
	packet.stats = port ? port_stats_at(packet.slot) : NULL;
	if (likely(packet.stats)) {
		/* A bond's member may have another address, and Linux has judged by that. */
		bool foreign = skb->pkt_type == PACKET_OTHERHOST && !port->layer.master &&
			       !skb->vlan_present;

		if (likely(!reason))
			reason = unlikely(foreign) ? REASON_OTHER_MAC
						   : pass_stack(skb, port, &packet) ?: pass_end(skb, &packet);
		port_count(packet.stats, reason);
		if (unlikely(KNOB(KNOB_CAPTURE)))
			capture_fate(skb, reason, packet.slot);
	}
	sketch_flow(&packet);
	return packet.verdict;
}

char host_license[] SEC("license") = "Dual MIT/GPL";
