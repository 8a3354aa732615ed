/*
 * Finds a frame's headers and makes the key of them. The parse stage gives up on long chains of
 * tags and extension headers, and a rule must not.
 */
#pragma once

#include "nic/bpf/parse.h"
#include "host/middlebox/bpf/access.h"
#include "host/middlebox/bpf/fragment.h"
#include "host/middlebox/bpf/image.h"
#include "host/middlebox/bpf/options.h"

#define MOST_TAGS 8
#define MOST_EXTENSIONS 32
#define ALL_DEPTHS ((__u64)DEPTH_ALL << SUMMARY_DEPTH | (__u64)DEPTH_ALL << SUMMARY_IP_DEPTH)

/* Returns the EtherType behind the tags. */
static __always_inline __u16 read_link(struct context *ctx, struct work *work)
{
	__be16 *outer = frame_start(ctx) + 2 * ETH_ALEN;
	__be16 type = (void *)(outer + 1) <= frame_end(ctx) ? *outer : 0;
	struct vlan_tag *tag = (void *)work->chunk;
	__u32 offset = ETH_HLEN;

	work->tag = HOOK == HOOK_TC && AS_SKB(ctx)->vlan_present ? AS_SKB(ctx)->vlan_tci : 0;
#pragma nounroll
	for (int tags = 0; unlikely(is_vlan(type)); tags++) {
		if (tags + (HOOK == HOOK_TC) == MOST_TAGS) {
			work->start.is_over_limits = true;
			break;
		}
		if (!load_some(ctx, offset, tag, sizeof(*tag), sizeof(*tag)))
			break;
		if (!(work->tag & VID_MASK))
			work->tag = bpf_ntohs(tag->control);
		type = tag->type;
		offset += sizeof(*tag);
	}
	work->network_offset = offset;
	return bpf_ntohs(type);
}

/* A header without a length is that of a joined packet over 64 KiB. */
static __always_inline bool place_body(struct context *ctx, struct work *work, __u32 header,
				       __u32 total)
{
	__u32 present = whole_length(ctx) - work->network_offset;

	if (unlikely(!total || total > present))
		total = present;
	work->body_offset = work->network_offset + header;
	work->body_length = total - header;
	return total >= header;
}

/* This and the next return whether they found the start of the IP payload. */
static __always_inline bool read_ipv4(struct context *ctx, struct work *work)
{
	const struct iphdr *ip = &work->ipv4;
	__u16 fragment = bpf_ntohs(ip->frag_off);

	work->protocol = ip->protocol;
	if (unlikely(ip->version != 4 || ip->ihl < 5 ||
		     !place_body(ctx, work, ip->ihl * 4, bpf_ntohs(ip->tot_len))))
		return false;
	if (likely(!(fragment & (IPV4_MORE_FRAGMENTS | IPV4_FRAGMENT_OFFSET))))
		return true;
	return note_fragment(work, (__u32)ip->id << 8 | ip->protocol,
			     (fragment & IPV4_FRAGMENT_OFFSET) * 8);
}

static __always_inline bool hides_transport(__u8 protocol)
{
	return is_extension_header(protocol) || protocol == IPPROTO_AH;
}

/* Returns whether what follows the header can be read. */
__noinline int box_skip_extension(struct context *ctx)
{
	struct work *work = own_work();
	struct extension_header *header;
	__u32 kind, size;

	if (!work || work->body_length < sizeof(*header))
		return false;
	header = (void *)work->chunk;
	if (!load_some(ctx, work->body_offset, header, sizeof(*header), sizeof(*header)))
		return false;
	kind = work->protocol;
	size = kind == IPPROTO_FRAGMENT ? sizeof(*header)
	       : kind == IPPROTO_AH     ? (header->length + 2) * 4
					: (header->length + 1) * 8;
	if (size > work->body_length || work->body_offset + size > 0xffff ||
	    (kind == IPPROTO_FRAGMENT && work->start.fragment))
		return false;
	work->protocol = header->next;
	work->body_offset += size;
	work->body_length -= size;
	/* Segments left. */
	if (kind == IPPROTO_ROUTING && header->fragment_offset & bpf_htons(0xff))
		work->start.ends_elsewhere = true;
	return kind != IPPROTO_FRAGMENT ||
	       !(header->fragment_offset & bpf_htons(IPV6_FRAGMENT_OFFSET | 1)) ||
	       note_fragment(work, header->fragment_id,
			     bpf_ntohs(header->fragment_offset) & IPV6_FRAGMENT_OFFSET);
}

static __always_inline bool read_ipv6(struct context *ctx, struct work *work)
{
	const struct ipv6hdr *ip = &work->ipv6;
	__u32 length = bpf_ntohs(ip->payload_len);

	work->protocol = ip->nexthdr;
	if (unlikely(ip->version != 6 ||
		     !place_body(ctx, work, sizeof(*ip),
				 length || !(is_segmented(ctx) || ip->nexthdr == IPPROTO_HOPOPTS)
					 ? sizeof(*ip) + length
					 : 0)))
		return false;
#pragma nounroll
	for (int seen = 0; unlikely(hides_transport(work->protocol)); seen++) {
		if (seen == MOST_EXTENSIONS || !box_skip_extension(ctx))
			return false;
	}
	return true;
}

static __always_inline __u16 possible_protocols(const struct work *work)
{
	if (work->protocol == IPPROTO_TCP)
		return FACT_MAYBE_TCP;
	if (work->protocol == IPPROTO_UDP)
		return FACT_MAYBE_UDP;
	if (is_ipv4(work))
		return work->protocol == IPPROTO_ICMP ? FACT_MAYBE_ICMP : 0;
	return work->protocol == IPPROTO_ICMPV6  ? FACT_MAYBE_ICMP
	       : hides_transport(work->protocol) ? MAYBE_ANY
						 : 0;
}

static __always_inline __u32 datagram_length(const struct work *work)
{
	return bpf_ntohs(BODY(work, __be16, 4));
}

/* As __udp4_lib_rcv(). */
static __always_inline void trim_datagram(struct work *work)
{
	if (datagram_length(work) >= 8 && datagram_length(work) < work->body_length)
		work->body_length = datagram_length(work);
}

/* Returns whether the fixed header is whole. ICMP's payload starts inside its eight bytes. */
static __always_inline bool read_transport(struct context *ctx, struct work *work)
{
	__u64 *words = (__u64 *)work->body;

	if (work->facts & FACT_MAYBE_TCP) {
		if (unlikely(work->body_length < TCP_FIXED_BYTES ||
			     !load_fixed(ctx, work->body_offset, words, TCP_FIXED_BYTES)))
			return false;
		work->facts |= FACT_TCP;
		work->loaded = TCP_FIXED_BYTES;
		work->header_length = (work->body[12] >> 4) * 4;
		work->key[WORD_TRANSPORT + 1] = bpf_be64_to_cpu(words[1]);
		work->key[WORD_TRANSPORT + 2] = bpf_be64_to_cpu(words[2]);
	} else if (work->facts & MAYBE_ANY) {
		if (unlikely(work->body_length < 8 ||
			     !load_fixed(ctx, work->body_offset, words, 8)))
			return false;
		work->facts |= work->facts & FACT_MAYBE_UDP ? FACT_UDP : FACT_ICMP;
		work->loaded = 8;
		work->header_length = work->facts & FACT_UDP ? 8 : 4;
		if (work->facts & FACT_UDP && !work->start.fragment)
			trim_datagram(work);
	}
	work->key[WORD_TRANSPORT] = bpf_be64_to_cpu(words[0]);
	work->facts |= FACT_FLOW;
	return true;
}

/* Returns the lengths and depths of WORD_SUMMARY. */
static __always_inline __u64 measure_body(const struct work *work)
{
	__u64 of_ip = at_most(work->body_length, PAYLOAD_BYTES), payload = 0, depth = DEPTH_NONE;
	bool is_first = work->start.fragment;

	if (work->facts & FACT_FLOW) {
		depth = DEPTH_HEADER;
		if (likely(has_whole_header(work))) {
			payload = at_most(work->body_length - work->header_length, PAYLOAD_BYTES);
			depth = DEPTH_OPTIONS + payload;
		}
		if (likely(!is_first))
			depth = DEPTH_ALL;
	}
	return payload << SUMMARY_PAYLOAD | of_ip << SUMMARY_IP_PAYLOAD | depth << SUMMARY_DEPTH |
	       (is_first ? of_ip : DEPTH_ALL) << SUMMARY_IP_DEPTH;
}

__noinline int box_read_payload(struct context *ctx)
{
	struct work *work = own_work();

	if (!work || !reach(ctx, work, BODY_BYTES))
		return false;
	for (int i = 0; i < PAYLOAD_BYTES / 8; i++) {
		work->key[WORD_TRANSPORT + i] = bpf_be64_to_cpu(BODY(work, __u64, 8 * i));
		work->key[WORD_PAYLOAD + i] =
			bpf_be64_to_cpu(BODY(work, __u64, work->header_length + 8 * i));
	}
	return true;
}

static __always_inline __u64 read_ip(struct context *ctx, struct work *work)
{
	bool has_body;

	if (is_ipv4(work)) {
		if (unlikely(!load_fixed(ctx, work->network_offset, work->network, 20)))
			return ALL_DEPTHS;
		has_body = read_ipv4(ctx, work);
	} else if (work->version == VERSION_IPV6 &&
		   likely(load_fixed(ctx, work->network_offset, work->network, 40))) {
		work->key[WORD_NETWORK + 3] = bpf_be64_to_cpu(work->network[3]);
		work->key[WORD_NETWORK + 4] = bpf_be64_to_cpu(work->network[4]);
		has_body = read_ipv6(ctx, work);
	} else {
		return ALL_DEPTHS;
	}
	for (int i = 0; i < 3; i++)
		work->key[WORD_NETWORK + i] = bpf_be64_to_cpu(work->network[i]);
	work->facts = FACT_IP | possible_protocols(work);
	if (unlikely(!has_body))
		return work->start.fragment == FRAGMENT_ORPHAN && box_find_first() ? ALL_DEPTHS : 0;

	work->facts |= FACT_BODY;
	read_transport(ctx, work);
	if (work->needs & NEED_PAYLOAD && !box_read_payload(ctx))
		work->start.is_over_limits = true;
	if (work->needs & NEED_OPTIONS && work->facts & FACT_TCP)
		read_options(ctx, work);
	return measure_body(work);
}

static __always_inline void sum_up(struct context *ctx, struct work *work, __u64 depths, __u64 type)
{
	work->key[WORD_SUMMARY] =
		depths | (__u64)work->facts << SUMMARY_FACTS | type << SUMMARY_ETHERTYPE;
	work->key[WORD_INTERFACES] = (__u64)ingress_of(ctx) << 32;
	work->start.is_odd = work->facts / FACT_MALFORMED & 1;
}

/* For any frame; see read_frame(). */
__noinline int box_read(struct context *ctx)
{
	struct work *work = own_work();
	const struct box_header *header = work ? box_header_of(work) : NULL;
	__u64 type, summary;

	if (unlikely(!header))
		return false;
	type = read_link(ctx, work);
	work->version = type == ETH_P_IP     ? VERSION_IPV4
			: type == ETH_P_IPV6 ? VERSION_IPV6
					     : VERSION_OTHER;
	work->needs = READ_ONCE(header->needs[below(work->version, 4)]);
	if (!work->needs) {
		work->start.is_over_limits &=
			header->needs[VERSION_IPV4] || header->needs[VERSION_IPV6];
		return false;
	}
	work->facts = work->loaded = work->header_length = 0;
	summary = read_ip(ctx, work);
	sum_up(ctx, work, summary, type);
	work->start.is_odd |= (summary & ALL_DEPTHS) != ALL_DEPTHS;
	return true;
}

/*
 * Does what box_read() would for whole TCP or UDP right behind an untagged header, when no rule
 * reads a payload. Returns whether the frame is such.
 */
static __always_inline bool read_plain(struct context *ctx, struct work *work,
				       const struct box_header *header, bool of_ipv4)
{
	const __u32 size = of_ipv4 ? sizeof(struct iphdr) : sizeof(struct ipv6hdr);
	const __u32 version = of_ipv4 ? VERSION_IPV4 : VERSION_IPV6;
	const void *ip = frame_start(ctx) + ETH_HLEN, *end = frame_end(ctx);
	const __u64 *network = ip, *transport = ip + size;
	const struct ipv6hdr *six = ip;
	const struct iphdr *four = ip;
	__u32 needs = READ_ONCE(header->needs[version]), length, protocol;
	__u64 *body = (__u64 *)work->body;

	if (unlikely((needs & (NEED_PACKET | NEED_PAYLOAD)) != NEED_PACKET ||
		     (void *)(transport + 1) > end ||
		     (HOOK == HOOK_TC && AS_SKB(ctx)->vlan_present)))
		return false;
	if (unlikely(of_ipv4 ? *(const __u8 *)ip != 0x45 ||
				       four->frag_off &
					       bpf_htons(IPV4_MORE_FRAGMENTS | IPV4_FRAGMENT_OFFSET)
			     : six->version != 6))
		return false;
	protocol = of_ipv4 ? four->protocol : six->nexthdr;
	length = of_ipv4 ? bpf_ntohs(four->tot_len) - size : bpf_ntohs(six->payload_len);
	if (unlikely(ETH_HLEN + size + (__u64)length > whole_length(ctx)))
		return false;
	/* Stored at once, since the stack has no room to keep them. */
	work->version = version;
	work->protocol = protocol;
	work->needs = needs;
	work->network_offset = ETH_HLEN;
	work->body_offset = ETH_HLEN + size;
	work->body_length = length;
	work->tag = 0;
#pragma unroll
	for (__u32 i = 0; i < (size + 4) / 8; i++) {
		__u64 word = 8 * i + 4 == size ? joined(four->daddr, 0) : network[i];

		work->key[WORD_NETWORK + i] = bpf_be64_to_cpu(work->network[i] = word);
	}
	work->key[WORD_TRANSPORT] = bpf_be64_to_cpu(body[0] = transport[0]);
	if (protocol == IPPROTO_TCP) {
		if (unlikely(length < TCP_FIXED_BYTES || (void *)transport + TCP_FIXED_BYTES > end))
			return false;
		work->key[WORD_TRANSPORT + 1] = bpf_be64_to_cpu(body[1] = transport[1]);
		work->key[WORD_TRANSPORT + 2] =
			bpf_be64_to_cpu(body[2] = joined(*(const __u32 *)&transport[2], 0));
		work->facts = FACT_IP | FACT_BODY | FACT_FLOW | FACT_TCP | FACT_MAYBE_TCP;
		work->header_length = (((const __u8 *)transport)[12] >> 4) * 4;
		work->loaded = TCP_FIXED_BYTES;
	} else if (likely(protocol == IPPROTO_UDP && length >= 8 &&
			  length == datagram_length(work))) {
		work->facts = FACT_IP | FACT_BODY | FACT_FLOW | FACT_UDP | FACT_MAYBE_UDP;
		work->header_length = work->loaded = 8;
	} else {
		return false;
	}
	barrier();
	return true;
}

/* Returns whether any rule is for this kind of frame. */
static __always_inline bool read_frame(struct context *ctx, struct work *work,
				       const struct box_header *header)
{
	const __be16 *place = frame_start(ctx) + 2 * ETH_ALEN;
	__u16 type = (void *)(place + 1) <= frame_end(ctx) ? bpf_ntohs(*place) : 0;

	if (unlikely(type == ETH_P_IP
			     ? !read_plain(ctx, work, header, true)
			     : type != ETH_P_IPV6 || !read_plain(ctx, work, header, false)))
		return box_read(ctx);
	if (work->needs & NEED_OPTIONS && work->facts & FACT_TCP &&
	    unlikely(!read_usual_options(ctx, work)))
		read_options(ctx, work);
	sum_up(ctx, work, ALL_DEPTHS, is_ipv4(work) ? ETH_P_IP : ETH_P_IPV6);
	return true;
}
