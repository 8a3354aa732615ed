/*
 * What the stages need from their hook. A program's source defines `context` and HOOK before it
 * includes any stage, and includes xdp/frame.h or tc/frame.h, which supply these.
 */
#pragma once

#include <linux/pkt_cls.h>

#include "helpers/bpf/route.h"
#include "host/bpf/kernel.h"
#include "host/bpf/packet.h"
#include "host/bpf/passage.h"

#define VERDICT_DROP (HOOK == HOOK_XDP ? XDP_DROP : TC_ACT_SHOT)
#define UNUSED __attribute__((unused))

static __always_inline __u32 ingress_of(struct context *ctx)
{
	return HOOK == HOOK_XDP ? ctx->ingress_ifindex : ((struct __sk_buff *)ctx)->ifindex;
}

/* With the Ethernet header, and with the parts that cannot be read in place. */
static __always_inline __u64 whole_length(struct context *ctx);

/* Whether the frame stands for several, into which a device will cut it. */
static __always_inline bool is_segmented(struct context *ctx);

/* Of the longest IP packet that would reach the wire; above ANY_LENGTH if that is not known. */
static __always_inline __u32 wire_length(struct context *ctx, const struct packet *packet);

/* A program goes along when its device moves to another namespace. */
static __always_inline bool is_at_home(struct context *ctx);

/* For state that the frame's bytes do not show. `flow` is NULL unless it is IP. */
static __always_inline enum reason
check_hidden_state(struct context *ctx, const struct packet *packet, const struct flow *flow);

/* Moves a VLAN tag from the frame to `packet`, and back. */
static __always_inline enum reason take_tag(struct context *ctx, struct packet *packet);
static __always_inline void restore_tag(struct context *ctx, const struct packet *packet);

/* The last step that can fail, and then it has changed nothing. The frame keeps `used` bytes. */
static __always_inline enum reason start_departure(struct context *ctx, struct packet *packet,
						   const struct departure *departure, __u32 used);
static __always_inline void finish_departure(struct context *ctx, struct packet *packet,
					     const struct departure *departure, __u32 mark);

/* Each of these takes what a change has added to a ones' complement sum. */
static __always_inline void mend_frame_sum(struct context *ctx, __u64 change);
static __always_inline void mend_transport_checksum(struct context *ctx, __u32 offset,
						    __u8 protocol, __u64 of_addresses,
						    __u64 of_ports);

/* After a change of the destination MAC address. */
static __always_inline void follow_destination(struct context *ctx);

/* After changes whose sum is not known. */
static __always_inline void forget_frame_sum(struct context *ctx);

/* VXLAN; see xdp/vxlan.h. */
static __always_inline bool decapsulate(struct context *ctx, struct packet *packet,
					union origin *origin);
static __always_inline void restore_wrapping(struct context *ctx);
static __always_inline void encapsulate(struct context *ctx, const struct packet *packet,
					const struct wrapping *wrapping, __u8 family);
