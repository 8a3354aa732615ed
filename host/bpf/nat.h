/* Rewrites a packet as nf_nat_manip_pkt() does, to the same checksums. */
#pragma once

#include "nic/bpf/checksum.h"
#include "host/bpf/key.h"
#include "host/bpf/hook.h"

/* Returns what the change adds to a ones' complement sum. */
static __always_inline __u64 replace_word(__u32 *place, __u32 word)
{
	__u64 change = (__u64)(__u32) ~*place + word;

	*place = word;
	return change;
}

/* For a packet that connection_find() has accepted, and whose transport header is thus whole. */
static __always_inline void translate(struct context *ctx, const struct connection *connection,
				      __u8 family, __u8 protocol)
{
	const bool sides[2] = {translates_source(connection), translates_destination(connection)};
	const __u32 *new_addresses = (const __u32 *)connection->addresses;
	void *network = frame_start(ctx) + ETH_HLEN, *end = frame_end(ctx);
	void *transport = network + network_header_size(family);
	int words = family == AF_INET ? 1 : 4;
	__u32 *addresses = (__u32 *)transport - 2 * words;
	__u64 change = 0, of_ports = 0;
	__be16 *ports = transport;

	if (!(sides[0] | sides[1]) || transport + UDP_HEADER_SIZE > end)
		return;
#pragma unroll
	for (int side = 0; side < 2; side++) {
		__be16 port = ((const __be16 *)&connection->ports)[side];

		if (!sides[side])
			continue;
		for (int i = side * words; i < (side + 1) * words; i++)
			change += replace_word(&addresses[i], new_addresses[i]);
		of_ports += (__u16)~ports[side] + port;
		ports[side] = port;
	}
	if (family == AF_INET) {
		struct iphdr *ip = network;

		ip->check = changed_checksum(ip->check, change);
	} else {
		mend_frame_sum(ctx, change);
	}
	mend_transport_checksum(
		ctx,
		ETH_HLEN + network_header_size(family) +
			(protocol == IPPROTO_UDP ? UDP_CHECKSUM_OFFSET : TCP_CHECKSUM_OFFSET),
		protocol, change, of_ports);
}
