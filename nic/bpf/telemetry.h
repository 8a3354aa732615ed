/*
 * The telemetry stage: turns the prefix from a switch's datagram to the record inside.
 *
 * The frame stays as it is, so one that reaches Linux after all is still the datagram. The offsets
 * are set so that the record's addresses and ports lie where other stages look for a packet's.
 */
#pragma once

#include <linux/udp.h>

#include "nic/bpf/parse.h"

struct telemetry {
	__be32 source;
	__be32 destination;
	__be16 source_port;
	__be16 destination_port;
	__u8 protocol;
	__u8 ingress_port;
	__be16 packet_count;
	__be16 microseconds[3];
	__be16 size;
	__be16 queue_depth;
	__be16 ip_id;
	__u8 tcp_flags;
	__u8 padding[3];
};

#define TCP_FLAGS_OFFSET 13

static __always_inline bool is_telemetry(const struct prefix *prefix)
{
	return KNOB(KNOB_TELEMETRY_VERSIONS) && prefix->flags & PREFIX_TELEMETRY;
}

/* NULL for a packet. */
static __always_inline const struct telemetry *telemetry_of(void *data, void *end,
							    const struct prefix *prefix)
{
	const struct telemetry *record;

	if (!is_telemetry(prefix))
		return NULL;
	record = data + prefix->l3_offset + offsetof(struct iphdr, saddr);
	return (void *)(record + 1) <= end ? record : NULL;
}

/* 0 unless it is TCP. */
static __always_inline __u8 read_tcp_flags(void *data, void *end, const struct prefix *prefix)
{
	const __u8 *header = data + prefix->l4_offset;
	const struct telemetry *record;

	if (prefix->protocol != IPPROTO_TCP || !(prefix->flags & PREFIX_TRANSPORT))
		return 0;
	record = telemetry_of(data, end, prefix);
	if (record)
		return record->tcp_flags;
	return (void *)(header + TCP_FLAGS_OFFSET + 1) <= end ? header[TCP_FLAGS_OFFSET] : 0;
}

#define FAILS_FILTER(word, index)                                                                  \
	({                                                                                         \
		__u32 mask = KNOB(KNOB_TELEMETRY_MASK + (index));                                  \
		mask && ((word) & mask) != (__u32)KNOB(KNOB_TELEMETRY_VALUE + (index));            \
	})

static __always_inline bool has_telemetry_addresses(void *data, void *end,
						    const struct prefix *prefix)
{
	const struct ipv6hdr *six = data + prefix->l3_offset;
	const struct iphdr *four = data + prefix->l3_offset;
	const __u32 *from = six->saddr.in6_u.u6_addr32, *to = six->daddr.in6_u.u6_addr32;

	if (prefix->flags & PREFIX_IPV4)
		return (void *)(four + 1) <= end && !FAILS_FILTER(four->saddr, 0) &&
		       !FAILS_FILTER(four->daddr, 4);
	return (void *)(six + 1) <= end &&
	       !(FAILS_FILTER(from[0], 0) || FAILS_FILTER(from[1], 1) || FAILS_FILTER(from[2], 2) ||
		 FAILS_FILTER(from[3], 3) || FAILS_FILTER(to[0], 4) || FAILS_FILTER(to[1], 5) ||
		 FAILS_FILTER(to[2], 6) || FAILS_FILTER(to[3], 7));
}

static __always_inline void unwrap_telemetry(void *data, void *end, struct prefix *prefix)
{
	__u64 start = prefix->l4_offset;
	const struct udphdr *udp = data + start;
	const struct telemetry *record = (const void *)(udp + 1);

	if (prefix->protocol != IPPROTO_UDP || !has_ports(prefix) ||
	    start > 0xff - sizeof(*record) || !(prefix->flags & KNOB(KNOB_TELEMETRY_VERSIONS)) ||
	    (void *)(record + 1) > end || FAILS_FILTER(*(const __u32 *)udp, 8) ||
	    udp->len != bpf_htons(sizeof(*udp) + sizeof(*record)) ||
	    !has_telemetry_addresses(data, end, prefix))
		return;
	start += sizeof(*udp);
	prefix->flags = PREFIX_IPV4 | PREFIX_TRANSPORT | PREFIX_TELEMETRY;
	prefix->protocol = record->protocol;
	prefix->l3_offset = start - offsetof(struct iphdr, saddr);
	prefix->l4_offset = start + offsetof(struct telemetry, source_port);
}
