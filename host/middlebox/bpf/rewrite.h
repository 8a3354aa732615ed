/* Rewrites the copy of the headers rule by rule, mends the checksums, and stores the result. */
#pragma once

#include "host/middlebox/bpf/egress.h"
#include "host/middlebox/bpf/repack.h"
#include "host/middlebox/bpf/translate.h"

__noinline int box_overwrite_body(__u32 offset, __u32 length, const struct box_blob *bytes)
{
	struct work *work = own_work();

	if (!work || !bytes || offset >= work->loaded)
		return 0;
	if (length > work->loaded - offset)
		length = work->loaded - offset;
	overwrite(&BODY(work, __u64, offset), bytes->words, length, PAYLOAD_BYTES / 8);
	for (int i = 0; i < 3 && !offset; i++)
		work->written[NETWORK_WORDS + i] |= leading_bytes((__s64)length - 8 * i);
	return 0;
}

static __always_inline void set_bits(struct work *work, __u64 word, __u64 mask, __u64 value)
{
	work->headers[word] ^= (work->headers[word] ^ value) & mask;
	work->written[word] |= mask;
}

static __always_inline void apply_edit(struct work *work, const struct box_rule *rule,
				       const struct box_edit *edit)
{
	const void *blob = blob_of(rule, edit->blob);

	if (likely(edit->kind == EDIT_WORD))
		set_bits(work, below(edit->word, 8), edit->mask, edit->value);
	else if (edit->kind == EDIT_IP_PAYLOAD)
		box_overwrite_body(0, edit->length, blob);
	else if (edit->kind == EDIT_MAP || !has_whole_header(work))
		return;
	else if (edit->kind == EDIT_PAYLOAD)
		box_overwrite_body(work->header_length, edit->length, blob);
	else if (edit->kind == EDIT_STRIP)
		box_strip_options(blob);
	else
		box_set_option(blob, edit->kind == EDIT_ADD_OPTION);
}

/* The whole mapping is applied in the place of the first rule that maps. */
__noinline int box_apply_edits(__u32 address)
{
	struct work *work = own_work();
	const struct box_rule *rule = work ? image_at(work, address) : NULL;
	const struct box_edit *edit;

	if (unlikely(!rule))
		return 0;
	if (rule->flags & RULE_MAPS && work->start.is_mapped) {
		work->start.is_mapped = false;
		box_translate();
	}
	if (rule->flags & RULE_STATEFUL && work->start.is_related)
		return 0;
	edit = edits_of(rule);
#pragma nounroll
	for (int i = 0; i < RULE_EDITS && i < (int)rule->edits; i++)
		apply_edit(work, rule, &edit[i]);
	return 0;
}

/* Lets the options grow as far as the MTUs of both ways allow. */
__noinline int box_measure_room(struct context *ctx)
{
	struct work *work = own_work();
	__u32 mtu = 0, egress, length;

	if (!work || bpf_check_mtu(ctx, 0, &mtu, 0, 0) < 0)
		return 0;
	egress = box_find_egress(ctx, true);
	if (egress && egress < mtu)
		mtu = egress;
	length = work->body_offset - work->network_offset + work->body_length;
	if (length < mtu && mtu <= 0xffff)
		work->option_room += (mtu - length) & ~3;
	if (work->option_room > OPTION_BYTES)
		work->option_room = OPTION_BYTES;
	if (HOOK == HOOK_TC || !work->is_unfinished)
		return 0;
	/* Its header cannot move, so it has only the room behind the frame. */
	length = whole_length(ctx);
#pragma nounroll
	for (int i = 0; i < OPTION_BYTES / 4; i++) {
		if (resize_frame(ctx, length + work->option_room + TCP_FIXED_BYTES -
					      work->header_length))
			break;
		work->option_room -= 4;
	}
	resize_frame(ctx, length);
	return 0;
}

/* What lies behind the copied bytes is the same before and after. */
static __always_inline __u64 sum_body(const struct work *work)
{
	if (likely(work->loaded <= 8))
		return sum_words(work->body, 1);
	if (likely(work->loaded <= 24))
		return sum_words(work->body, 3);
	return work->loaded <= 64 ? sum_words(work->body, 8)
				  : sum_words(work->body, BODY_BYTES / 8);
}

static __always_inline __u64 sum_pseudo_addresses(const struct work *work)
{
	return unlikely(work->start.ends_elsewhere) ? sum_words(&work->ipv6.saddr, 2)
						    : sum_addresses(work, work->network);
}

static __always_inline bool shifts_sack(const struct work *work)
{
	return work->start.is_mapped && work->direction.acknowledgement_offset &&
	       work->facts & FACT_TCP;
}

/* Copies what the rules will touch, and takes the sums. Returns whether it could. */
__noinline int box_begin_rewrite(struct context *ctx)
{
	struct work *work = own_work();

	if (unlikely(!work))
		return false;
	if (work->start.wants & RULE_EDITS_PAYLOAD && !reach(ctx, work, BODY_BYTES))
		return false;
	if (!(work->needs & NEED_OPTIONS) && (can_edit_options(work) || shifts_sack(work)))
		read_options(ctx, work);
	for (int i = 0; i < 8; i++)
		work->written[i] = 0;
	work->network_sum = sum_words(work->network, 3);
	work->address_sum = sum_pseudo_addresses(work);
	work->body_sum = sum_body(work);
	work->is_unfinished = false;
	if (work->facts & (FACT_TCP | FACT_UDP) && !work->start.fragment) {
		bool looks_so;

		work->unfinished_sum = BODY(work, __u16, checksum_offset(work->protocol));
		looks_so = work->unfinished_sum ==
			   fold_checksum(work->address_sum + bpf_htons(work->protocol) +
					 bpf_htonl(work->body_length));
		/* A virtio header can leave an inner checksum unfinished, and not say that it is
		 * one. */
		if (looks_so || work->facts & FACT_TCP || work->start.ends_elsewhere)
			work->is_unfinished = is_left_to_device(ctx, looks_so);
	}
	if (shifts_sack(work))
		shift_sack_blocks(work);
	if (can_edit_options(work)) {
		box_take_options();
		work->option_room = work->header_length - TCP_FIXED_BYTES;
		work->is_resizable = can_resize(ctx, work);
	}
	return !work->start.is_over_limits;
}

/* Gives the headers the length of the new options, and returns by how much they grow. */
static __always_inline int restate_lengths(struct work *work)
{
	int growth = TCP_FIXED_BYTES + padded(work->option_bytes) - work->header_length;
	__be16 *length = is_ipv4(work) ? &work->ipv4.tot_len : &work->ipv6.payload_len;

	if (!work->is_resizable || !growth)
		return 0;
	*length = bpf_htons(bpf_ntohs(*length) + growth);
	work->body[12] += growth / 4u << 4;
	return growth;
}

static __always_inline bool is_written(const struct work *work, __u32 offset)
{
	return *(const __u16 *)((const __u8 *)work->written + below(offset / 2, 32) * 2);
}

/* `of_options` is the sum of those that are no longer in the body. */
static __always_inline void mend_body(struct work *work, __u64 of_options, int growth)
{
	__u32 at = checksum_offset(work->protocol);
	__u64 change = 0;

	if (work->protocol != IPPROTO_ICMP)
		change = change_between(work->address_sum, sum_pseudo_addresses(work));
	if (unlikely(growth))
		change += growth > 0 ? bpf_htons(growth) : (__u16)~bpf_htons(-growth);
	if (unlikely(work->is_unfinished)) {
		BODY(work, __u16, at) = fold_checksum(work->unfinished_sum + change);
	} else if (likely(!is_written(work, sizeof(work->network) + at))) {
		change += change_between(work->body_sum, sum_body(work) + of_options);
		mend_transport(&BODY(work, __u16, at), work->protocol, change);
		/* Without a pseudo-header, a message of nothing but zeros would have the wrong sum.
		 */
		if (unlikely(work->protocol == IPPROTO_ICMP) && change &&
		    !work->headers[NETWORK_WORDS])
			BODY(work, __u16, at) = 0xffff;
	}
}

static __always_inline bool store_headers(struct context *ctx, struct work *work)
{
	if (is_ipv4(work) ? !store_fixed(ctx, work->network_offset, work->network, 20)
			  : !store_fixed(ctx, work->network_offset, work->network, 40))
		return false;
	if (work->loaded == 8)
		return store_fixed(ctx, work->body_offset, work->body, 8);
	if (work->loaded == TCP_FIXED_BYTES)
		return store_fixed(ctx, work->body_offset, work->body, TCP_FIXED_BYTES);
	return !work->loaded ||
	       store_some(ctx, work->body_offset, work->body, work->loaded, BODY_BYTES);
}

/* Returns whether the frame is whole. */
__noinline int box_finish_rewrite(struct context *ctx)
{
	struct work *work = own_work();
	__u64 of_options = 0;
	bool repacks;
	int growth = 0;

	if (unlikely(!work))
		return false;
	/* The checksum that covers the addresses is in another fragment. */
	if (unlikely(work->start.fragment == FRAGMENT_FIRST) && !(work->facts & FACT_FLOW) &&
	    work->facts & (is_ipv4(work) ? FACT_MAYBE_TCP | FACT_MAYBE_UDP : MAYBE_ANY) &&
	    work->address_sum != sum_pseudo_addresses(work)) {
		work->start.verdicts |= BOX_DOUBTS;
		return false;
	}
	repacks = can_edit_options(work) && work->is_repacked;
	if (unlikely(repacks)) {
		of_options = (__u16)box_pack_options();
		growth = restate_lengths(work);
	}
	if (is_ipv4(work) && !is_written(work, offsetof(struct iphdr, check)))
		mend(&work->ipv4.check,
		     change_between(work->network_sum, sum_words(work->network, 3)));
	if (work->facts & (FACT_TCP | FACT_UDP | FACT_ICMP))
		mend_body(work, of_options, growth);
	return store_headers(ctx, work) && (!repacks || box_store_options(ctx, growth));
}

/* Returns whether the frame is whole. */
static __always_inline bool rewrite(struct context *ctx, struct work *work)
{
	if (unlikely(!box_begin_rewrite(ctx)))
		return false;
	if ((work->start.wants & RULE_GROWS || work->facts & FACT_MALFORMED) &&
	    can_edit_options(work) && work->is_resizable)
		box_measure_room(ctx);
#pragma nounroll
	for (int i = 1; i <= REWRITING_RULES && i <= work->start.rewrite_count; i++)
		box_apply_edits(
			work->rewrites[below(work->start.rewrite_count - i, REWRITING_RULES)]);
	if (unlikely(work->start.fragment == FRAGMENT_FOLLOWER)) {
		for (int i = 0; i < NETWORK_WORDS; i++)
			set_bits(work, i, work->fate.written[i], work->fate.network[i]);
	}
	return box_finish_rewrite(ctx);
}
