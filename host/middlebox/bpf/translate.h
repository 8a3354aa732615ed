/* Applies a connection's mapping to the copy of the headers. */
#pragma once

#include "host/middlebox/bpf/open.h"
#include "host/middlebox/bpf/options.h"
#include "host/middlebox/bpf/sums.h"

/* Writes `new` over the words at `place` if it is not `old`, and marks them in `written`. */
static __always_inline void map_address(const struct work *work, __u32 *place, __u32 *written,
					const __be32 *old, const __be32 *new)
{
	if (((const __u64 *)old)[0] == ((const __u64 *)new)[0] &&
	    ((const __u64 *)old)[1] == ((const __u64 *)new)[1])
		return;
	for (int i = 0; i < 4 && !(i && is_ipv4(work)); i++) {
		place[i] = new[i];
		if (written)
			written[i] = ~0;
	}
}

/* In 32-bit words from the start of the IP header. */
static __always_inline __u32 source_index(const struct work *work)
{
	return is_ipv4(work) ? 3 : 2;
}

static __always_inline __u32 destination_index(const struct work *work)
{
	return is_ipv4(work) ? 4 : 6;
}

static __always_inline void map_port(__be16 *place, __be16 old, __be16 new)
{
	if (old != new)
		*place = new;
}

static __always_inline void shift_number(__be32 *place, __u32 offset)
{
	*place = bpf_htonl(bpf_ntohl(*place) + offset);
}

static __always_inline void set_label(const struct work *work, void *ip, __u32 label)
{
	if (is_ipv4(work))
		((struct iphdr *)ip)->id = bpf_htons(label);
	else
		*(__be32 *)ip = (*(__be32 *)ip & ~bpf_htonl(0xfffff)) | bpf_htonl(label);
}

__noinline int box_shift_sack(__u32 at)
{
	struct work *work = own_work();

	if (!work)
		return 0;
#pragma nounroll
	for (int edge = 2; edge + 4 <= OPTION_BYTES && edge + 4 <= BODY(work, __u8, at + 1);
	     edge += 4)
		shift_number(&BODY(work, __be32, at + edge),
			     work->direction.acknowledgement_offset);
	return 0;
}

/* Before any option is edited, since rules do not write in either end's numbers. */
static __always_inline void shift_sack_blocks(struct work *work)
{
#pragma nounroll
	for (int i = 0; i < MOST_OPTIONS && i < work->start.option_count; i++) {
		if (BODY(work, __u8, option_offset(work, i)) == OPTION_SACK)
			box_shift_sack(option_offset(work, i));
	}
}

/* The quote went the other way, and gets back what its sender wrote. Returns what that added. */
static __always_inline __u64 restore_quoted_header(struct work *work)
{
	const struct direction *direction = &work->direction;
	__u32 *ip = (__u32 *)&work->body[QUOTE_OFFSET];
	__u64 whole = sum_words(ip, 3), addresses = sum_addresses(work, ip);

	map_address(work, ip + source_index(work), NULL, work->flow.destination,
		    direction->twin.source);
	map_address(work, ip + destination_index(work), NULL, work->flow.source,
		    direction->twin.destination);
	if ((direction->flags & (DIRECTION_LABELLED | DIRECTION_REPLY)) ==
	    (DIRECTION_LABELLED | DIRECTION_REPLY))
		set_label(work, ip, direction->label_after);
	if (is_ipv4(work))
		mend(&((struct iphdr *)ip)->check, change_between(whole, sum_words(ip, 3)));
	return change_between(addresses, sum_addresses(work, ip));
}

/* nf_nat_icmp_reply_translation() */
__noinline int box_translate_quote(void)
{
	struct work *work = own_work();
	const struct direction *direction;
	__u64 change, before;
	__be16 *transport;
	__u32 offset, at;
	__u8 protocol;

	offset = work ? find_quoted_transport(work, &protocol) : 0;
	if (!work || !offset)
		return 0;
	direction = &work->direction;
	change = restore_quoted_header(work);
	transport = &BODY(work, __be16, offset);
	before = sum_words(transport, 2);
	if (work->flow.kind) {
		transport[2] = direction->twin.source_port;
	} else if (protocol == IPPROTO_TCP || protocol == IPPROTO_UDP) {
		transport[0] = direction->twin.source_port;
		transport[1] = direction->twin.destination_port;
	}
	if (protocol == IPPROTO_TCP) {
		shift_number((__be32 *)&transport[2], direction->acknowledgement_offset);
		if (offset + 14 <= work->loaded && ((__u8 *)transport)[13] & TCP_ACK)
			shift_number((__be32 *)&transport[4], direction->sequence_offset);
	}
	change = (protocol == IPPROTO_ICMP ? 0 : change) +
		 change_between(before, sum_words(transport, 2));
	at = checksum_offset(protocol);
	if (at && offset + at + 2 <= work->loaded)
		mend_transport(&BODY(work, __u16, offset + at), protocol, change);
	return 0;
}

__noinline int box_translate(void)
{
	struct work *work = own_work();
	const struct direction *direction;
	__u32 *ip, *written;
	__be16 *transport;

	if (unlikely(!work))
		return 0;
	direction = &work->direction;
	ip = (__u32 *)work->network;
	written = (__u32 *)work->written;
	map_address(work, ip + source_index(work), written + source_index(work), work->flow.source,
		    direction->twin.destination);
	map_address(work, ip + destination_index(work), written + destination_index(work),
		    work->flow.destination, direction->twin.source);
	if (unlikely(work->start.is_related))
		return box_translate_quote();

	transport = (__be16 *)work->body;
	if (likely(work->facts & (FACT_TCP | FACT_UDP))) {
		map_port(&transport[0], work->flow.source_port, direction->twin.destination_port);
		map_port(&transport[1], work->flow.destination_port, direction->twin.source_port);
	} else if (work->flow.kind) {
		map_port(&transport[2], work->flow.source_port, direction->twin.source_port);
	}
	if (direction->sequence_offset)
		shift_number((__be32 *)&transport[2], direction->sequence_offset);
	if (direction->acknowledgement_offset && work->body[13] & TCP_ACK)
		shift_number((__be32 *)&transport[4], direction->acknowledgement_offset);
	if (unlikely(direction->flags & DIRECTION_LABELLED) &&
	    (!(direction->flags & DIRECTION_REPLY) ||
	     label_of(work, ip) == direction->label_before)) {
		set_label(work, ip, direction->label_after);
		set_label(work, written, 0xfffff);
	}
	return 0;
}
