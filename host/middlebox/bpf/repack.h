/*
 * Strips, changes and adds TCP options. Each has a slot while rules edit them. If their lengths
 * change, the payload moves and the header stays, since an unfinished checksum knows it by its
 * place.
 */
#pragma once

#include "host/middlebox/bpf/options.h"
#include "host/middlebox/bpf/sums.h"

#define OPTION_WORDS (OPTION_BYTES / 8)
#define MOST_CHUNKS 64

static __always_inline __u32 padded(__u32 bytes)
{
	return (bytes + 3) & ~3;
}

/* Copies the first `length` of `words` whole words, which is a constant. */
static __always_inline void overwrite(__u64 *to, const __u64 *from, __s64 length, int words)
{
#pragma nounroll
	for (int i = 0; i < words && length > 0; i++, length -= 8)
		to[i] ^= (to[i] ^ from[i]) & leading_bytes(length);
}

static __always_inline bool can_edit_options(const struct work *work)
{
	return work->start.wants & RULE_EDITS_OPTIONS && work->facts & FACT_TCP &&
	       has_whole_header(work);
}

/* Neither a fragment nor a joined packet can, nor one that is not as long as it says. */
static __always_inline bool can_resize(struct context *ctx, const struct work *work)
{
	__u32 stated = is_ipv4(work) ? bpf_ntohs(work->ipv4.tot_len)
				     : sizeof(work->ipv6) + bpf_ntohs(work->ipv6.payload_len);

	return !work->start.fragment && !is_segmented(ctx) &&
	       work->network_offset + stated == work->body_offset + work->body_length;
}

__noinline int box_take_options(void)
{
	struct work *work = own_work();

	if (!work)
		return 0;
	work->option_bytes = 0;
#pragma nounroll
	for (int i = 0; i < MOST_OPTIONS && i < work->start.option_count; i++) {
		const __u64 *from = &BODY(work, __u64, option_offset(work, i));

		for (int word = 0; word < OPTION_WORDS; word++)
			work->options[i].words[word] = from[word];
		work->option_bytes += work->options[i].length;
	}
	return 0;
}

__noinline int box_strip_options(const struct box_blob *kinds)
{
	struct work *work = own_work();
	volatile __u8 *kept;

	if (!work || !kinds)
		return 0;
	kept = &work->option_offsets[SPARE_OFFSET];
	*kept = 0;
#pragma nounroll
	for (int i = 0; i < MOST_OPTIONS && i < work->start.option_count; i++) {
		const union option *option = &work->options[i];

		if (kinds->words[option->kind / 64] >> option->kind % 64 & 1) {
			work->option_bytes -= option->length;
			work->is_repacked = true;
		} else {
			work->options[below((*kept)++, 32)] = *option;
		}
	}
	work->start.option_count = *kept;
	return 0;
}

/* Makes `new` the option at `index`, which may be one past the last. */
__noinline int box_put_option(__u32 index, const union option *new)
{
	struct work *work = own_work();
	union option *slot;
	__u32 bytes;

	if (!work || !new)
		return 0;
	slot = &work->options[below(index, 32)];
	bytes = work->option_bytes + new->length -
		(index < work->start.option_count ? slot->length : 0);
	if (padded(bytes) > work->option_room) {
		count_event(COUNTER_OPTIONS_LEFT_OUT);
		return 0;
	}
	work->is_repacked |= bytes != work->option_bytes;
	work->option_bytes = bytes;
	work->start.option_count += index == work->start.option_count;
	*slot = *new;
	if (!work->is_repacked)
		overwrite(&BODY(work, __u64, option_offset(work, index)), new->words, new->length,
			  OPTION_WORDS);
	return 0;
}

__noinline int box_set_option(const union option *new, int adds)
{
	struct work *work = own_work();

	if (!work || !new)
		return 0;
#pragma nounroll
	for (int i = 0; i < MOST_OPTIONS && i < work->start.option_count; i++) {
		if (work->options[i].kind != new->kind)
			continue;
		box_put_option(i, new);
		adds = false;
	}
	return adds ? box_put_option(work->start.option_count, new) : 0;
}

/* Packs the options aside, and leaves zeros in the body. Returns the sum of the packed ones. */
__noinline int box_pack_options(void)
{
	struct work *work = own_work();
	volatile __u8 *at;
	__u64 *end;

	if (!work)
		return 0;
	at = &work->option_offsets[SPARE_OFFSET];
	*at = 0;
#pragma nounroll
	for (int i = 0; i < MOST_OPTIONS && i < work->start.option_count; i++) {
		*(union option *)((void *)work + offsetof(struct work, packed) + below(*at, 64)) =
			work->options[i];
		*at += work->options[i].length;
	}
	end = (__u64 *)&work->packed[below(*at, 64)];
	for (int i = 0; i < OPTION_WORDS; i++)
		end[i] = 0;
	overwrite((__u64 *)&work->body[TCP_FIXED_BYTES], end, work->header_length - TCP_FIXED_BYTES,
		  OPTION_WORDS);
	return fold_checksum(sum_words(work->packed, OPTION_WORDS));
}

/* Moves `length` bytes by `shift`, starting at the end that they move toward. */
__noinline int box_move(struct context *ctx, __u32 from, __u32 length, int shift)
{
	struct work *work = own_work();

	if (!work)
		return false;
	work->moved = 0;
#pragma nounroll
	for (int i = 0; i < MOST_CHUNKS && READ_ONCE(work->moved) < length; i++) {
		__u32 rest = length - work->moved, size = at_most(rest, sizeof(work->chunk));
		__u32 at = from + (shift > 0 ? rest - size : work->moved);

		work->moved += size;
		if (!load_some(ctx, at, work->chunk, size, sizeof(work->chunk)) ||
		    !store_some(ctx, at + shift, work->chunk, size, sizeof(work->chunk)))
			return false;
	}
	return true;
}

static __always_inline bool make_room(struct context *ctx, const struct work *work, int growth)
{
	__u32 end = work->body_offset + work->body_length + growth;
	__u32 payload = work->body_offset + work->header_length;

	if (growth < 0)
		return box_move(ctx, payload, end - growth - payload, growth) &&
		       resize_frame(ctx, end);
	if (resize_frame(ctx, end))
		return box_move(ctx, payload, end - growth - payload, growth);
	/* A veth gives a local sender's frame little room behind it. */
	return HOOK == HOOK_XDP && !work->is_unfinished &&
	       !bpf_xdp_adjust_head(AS_XDP(ctx), -growth) &&
	       box_move(ctx, growth, payload, -growth) && resize_frame(ctx, end);
}

/* Returns whether the frame has the packed options now. */
__noinline int box_store_options(struct context *ctx, int growth)
{
	struct work *work = own_work();
	__u32 length;

	if (!work || (growth && !make_room(ctx, work, growth)))
		return false;
	length = work->header_length - TCP_FIXED_BYTES + growth;
	return !length || store_some(ctx, work->body_offset + TCP_FIXED_BYTES, work->packed, length,
				     OPTION_BYTES);
}
