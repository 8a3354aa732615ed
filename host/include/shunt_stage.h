/*
 * What a custom stage is written against:
 *
 *	#include <shunt_stage.h>
 *
 *	SHUNT_STAGE(packet)
 *	{
 *		const struct udphdr *udp = SHUNT_TRANSPORT(packet, struct udphdr);
 *
 *		if (packet->protocol == IPPROTO_UDP && udp && udp->dest == bpf_htons(19))
 *			return SHUNT_DROP;
 *		return SHUNT_PASS;
 *	}
 *
 * State goes into maps, declared as for libbpf.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/in6.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/tcp.h>
#include <linux/udp.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

/* It is part of the entry's name, so that shunt knows what an object was built against. */
#define SHUNT_STAGE_VERSION 1

enum shunt_verdict {
	SHUNT_PASS = 0,
	SHUNT_DROP = 1,
	/* Keeps the packet off the fast path. At `end` it is too late for that. */
	SHUNT_TO_LINUX = 2,
	/* To be returned, alone or with the one above, after any write to the frame. */
	SHUNT_CHANGED = 4,
	/* Only as the result of shunt_to_socket(). */
	SHUNT_TAKEN = 8,
};

struct shunt_packet {
	/* The frame, from its Ethernet header. */
	void *data;
	void *end;
	/* Of its addresses, protocol and ports as it arrived, under a secret key. */
	__u32 hash;
	/* The ifindex of the port by which it is to leave; 0 at `start`. */
	__u32 egress;
	/* 4, 6, or 0 unless a whole IP header is there. */
	__u8 version;
	/* Behind up to four IPv6 extension headers. */
	__u8 protocol;
	/* Behind up to two VLAN tags. */
	__u8 network_offset;
	/* 0 in a later fragment, and where the header was not found. */
	__u8 transport_offset;
	bool is_fragment;
	void *context;
};

static __always_inline void *shunt_bytes(const struct shunt_packet *packet, __u64 offset,
					 __u64 size)
{
	void *start = packet->data + offset, *limit = start + size;

	/* Or the compiler drops a test that an earlier one implies, which the verifier cannot see.
	 */
	asm("" : "+r"(limit));
	__builtin_assume(start != NULL);
	return limit <= packet->end ? start : NULL;
}

/* The header as a pointer to `type`, or NULL if the frame lacks it. */
#define SHUNT_IPV4(packet)                                                                         \
	((struct iphdr *)((packet)->version == 4 ? shunt_bytes(packet, (packet)->network_offset,   \
							       sizeof(struct iphdr))               \
						 : NULL))
#define SHUNT_IPV6(packet)                                                                         \
	((struct ipv6hdr *)((packet)->version == 6 ? shunt_bytes(packet, (packet)->network_offset, \
								 sizeof(struct ipv6hdr))           \
						   : NULL))
#define SHUNT_TRANSPORT(packet, type)                                                              \
	((type *)((packet)->transport_offset                                                       \
			  ? shunt_bytes(packet, (packet)->transport_offset, sizeof(type))          \
			  : NULL))

/* shunt has these. A stage that comes to call one stays on the host. */
extern __hidden __attribute__((const)) __u32 shunt_context_ingress(void *context);
extern __hidden __attribute__((const)) __u32 shunt_context_queue(void *context);
extern __hidden int shunt_context_move(void *context, int bytes);
extern __hidden int shunt_context_checksum(void *context, __u32 offset, __be32 from, __be32 to,
					   __u32 flags);
extern __hidden void *shunt_context_data(void *context);
extern __hidden void *shunt_context_end(void *context);

/* The ifindex of the port by which it came. */
static __always_inline __u32 shunt_ingress(const struct shunt_packet *packet)
{
	return shunt_context_ingress(packet->context);
}

/*
 * Takes `bytes` off the front of the frame, or adds room if it is negative. Returns whether it
 * could, which is only at `start` and on XDP. Either way, pointers into the frame must be taken
 * anew.
 */
static __always_inline bool shunt_move_front(struct shunt_packet *packet, int bytes)
{
	bool has_moved = !packet->egress && !shunt_context_move(packet->context, bytes);

	packet->data = shunt_context_data(packet->context);
	packet->end = shunt_context_end(packet->context);
	return has_moved;
}

/*
 * Mends the checksum of TCP or UDP after an aligned word has changed, on TC also where the sender
 * has left it to a device. Pointers into the frame must then be taken anew.
 */
static __always_inline void shunt_mend_transport(struct shunt_packet *packet, __be32 from,
						 __be32 to, bool is_address)
{
	bool is_udp = packet->protocol == IPPROTO_UDP;
	__u32 field = is_udp ? offsetof(struct udphdr, check) : offsetof(struct tcphdr, check);

	if (!packet->transport_offset || !(is_udp || packet->protocol == IPPROTO_TCP))
		return;
	shunt_context_checksum(packet->context, packet->transport_offset + field, from, to,
			       (is_udp ? BPF_F_MARK_MANGLED_0 : 0) |
				       (is_address ? BPF_F_PSEUDO_HDR : 0));
	packet->data = shunt_context_data(packet->context);
	packet->end = shunt_context_end(packet->context);
}

/* Declares the map into which a program puts its AF_XDP sockets, by receive queue. */
#define SHUNT_SOCKETS(name)                                                                        \
	struct {                                                                                   \
		__uint(type, BPF_MAP_TYPE_XSKMAP);                                                 \
		__uint(max_entries, 256);                                                          \
		__type(key, __u32);                                                                \
		__type(value, __u32);                                                              \
	} name SEC(".maps")

/* Returns SHUNT_TAKEN, or SHUNT_PASS while the packet's queue has no socket. */
static __always_inline int shunt_to_socket(const struct shunt_packet *packet, void *sockets)
{
	__u32 queue = shunt_context_queue(packet->context);

	return bpf_map_lookup_elem(sockets, &queue) &&
			       bpf_redirect_map(sockets, queue, XDP_PASS) == XDP_REDIRECT
		       ? SHUNT_TAKEN
		       : SHUNT_PASS;
}

/* `headers` is as pack_headers() makes it. What the stage does not read costs nothing. */
static __always_inline struct shunt_packet shunt_unpack(void *data, void *end, __u64 headers,
							__u32 egress, void *context)
{
	return (struct shunt_packet){
		.data = data,
		.end = end,
		.hash = headers >> 32,
		.egress = egress,
		.version = headers & 1   ? 4
			   : headers & 2 ? 6
					 : 0,
		.protocol = headers >> 8,
		.network_offset = headers >> 16,
		.transport_offset = headers >> 24,
		.is_fragment = headers & 8,
		.context = context,
	};
}

#define SHUNT_STAGE(packet)                                                                        \
	static __always_inline int shunt_stage_body(struct shunt_packet *packet);                  \
	__hidden __noinline int shunt_stage_v1(void *data, void *end, __u64 headers, __u32 egress, \
					       void *context)                                      \
	{                                                                                          \
		struct shunt_packet unpacked = shunt_unpack(data, end, headers, egress, context);  \
                                                                                                   \
		return shunt_stage_body(&unpacked);                                                \
	}                                                                                          \
	static __always_inline int shunt_stage_body(struct shunt_packet *packet                    \
						    __attribute__((unused)))
