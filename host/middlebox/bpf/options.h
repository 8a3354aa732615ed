/* Finds and tests TCP options. */
#pragma once

#include "host/middlebox/bpf/access.h"

/* With their NOPs. */
#define USUAL_OPTIONS 8

enum option_kind {
	OPTION_END,
	OPTION_NOP,
	OPTION_MSS,
	OPTION_WINDOW_SCALE,
	OPTION_SACK_PERMITTED,
	OPTION_SACK,
	OPTION_TIMESTAMP = 8,
};

/* With its options. */
static __always_inline bool has_whole_header(const struct work *work)
{
	return work->header_length <= work->body_length &&
	       (!(work->facts & FACT_TCP) || work->header_length >= TCP_FIXED_BYTES);
}

/* 0 for a kind whose length varies. */
static __always_inline __u32 fixed_length(__u32 kind)
{
	const __u64 lengths = 4ull << 4 * OPTION_MSS | 3ull << 4 * OPTION_WINDOW_SCALE |
			      2ull << 4 * OPTION_SACK_PERMITTED | 10ull << 4 * OPTION_TIMESTAMP;

	return kind < 16 ? lengths >> 4 * kind & 0xf : 0;
}

/* Spares a call, where the frame has them in one piece. */
static __always_inline bool copy_options(struct context *ctx, struct work *work)
{
	const __u32 *from = frame_start(ctx) + below(work->body_offset, NEAR_BYTES);
	__u32 length = work->header_length, *to = (__u32 *)work->body;
	void *end = frame_end(ctx);

	if (length <= work->loaded)
		return true;
	if (unlikely(work->body_offset >= NEAR_BYTES || length > work->body_length))
		return false;
#pragma unroll
	for (__u32 i = TCP_FIXED_BYTES / 4; i < (TCP_FIXED_BYTES + OPTION_BYTES) / 4; i++) {
		if (unlikely((void *)&from[i + 1] > end))
			return false;
		to[i] = from[i];
		if (4 * (i + 1) >= length)
			break;
	}
	work->loaded = length;
	return true;
}

/* As tcp_parse_options(), it stops at a length that it cannot skip, and passes over a wrong one. */
__noinline int box_parse_options(struct context *ctx)
{
	struct work *work = own_work();
	__u64 at = TCP_FIXED_BYTES, kinds = 0, end;
	__u32 facts = 0;

	if (unlikely(!work))
		return 0;
	if (unlikely(!copy_options(ctx, work) && !reach(ctx, work, READ_ONCE(work->header_length))))
		work->start.is_over_limits = true;
	barrier();
	end = at_most(work->header_length, work->loaded);
	barrier_var(end);
#pragma nounroll
	for (int i = 0; i < OPTION_BYTES && at < end; i++) {
		const __u8 *option = &BODY(work, __u8, at);
		__u64 kind = option[0], length = option[1];

		if (kind <= OPTION_NOP) {
			facts |= FACT_END_OPTION << kind;
			if (kind == OPTION_END)
				break;
			length = 1;
		} else if (unlikely(length < 2 || at + length > end)) {
			facts |= FACT_MALFORMED;
			work->is_repacked = true;
			break;
		} else {
			facts |= FACT_OPTION | (kinds >> kind % 64 & 1) * FACT_REPEATS;
			kinds |= 1ull << kind % 64;
			if (unlikely(fixed_length(kind) != length && fixed_length(kind)))
				facts |= FACT_MALFORMED;
			work->option_offsets[below(work->start.option_count++, 32)] = at;
		}
		/* Through memory, so that each round looks the same to the verifier. */
		work->option_offsets[SPARE_OFFSET] = at + length;
		at = READ_ONCE(work->option_offsets[SPARE_OFFSET]);
	}
	work->facts |= facts;
	return 0;
}

static __always_inline void read_options(struct context *ctx, struct work *work)
{
	work->is_repacked = false;
	work->start.option_count = 0;
	if (unlikely(!has_whole_header(work)))
		work->facts |= FACT_MALFORMED;
	if (work->header_length <= TCP_FIXED_BYTES)
		return;
	box_parse_options(ctx);
}

/* Does the same without a call, for a few well-formed options. Returns whether they are such. */
static __always_inline bool read_usual_options(struct context *ctx, struct work *work)
{
	__u64 at = TCP_FIXED_BYTES, kinds = 0;

	work->is_repacked = false;
	if (work->header_length == TCP_FIXED_BYTES)
		return true;
	if (unlikely(work->header_length < TCP_FIXED_BYTES || !copy_options(ctx, work)))
		return false;
#pragma nounroll
	for (int i = 0; i < USUAL_OPTIONS; i++) {
		const __u8 *option = &BODY(work, __u8, at);
		__u64 kind = option[0], length = 1;

		if (kind != OPTION_NOP) {
			length = option[1];
			if (unlikely(kind > OPTION_TIMESTAMP || length < 2 ||
				     fixed_length(kind) != length || kinds >> kind & 1))
				return false;
			work->option_offsets[below(work->start.option_count++, 32)] = at;
		}
		kinds |= 1ull << kind;
		at += length;
		if (at == READ_ONCE(work->header_length)) {
			work->facts |= (kinds & 1 << OPTION_NOP ? FACT_NOP_OPTION : 0) |
				       (kinds >> OPTION_MSS ? FACT_OPTION : 0);
			return true;
		}
	}
	return false;
}

static __always_inline __u32 option_offset(const struct work *work, __u32 index)
{
	return work->option_offsets[below(index, 32)];
}

/* Eight bytes of an option's data from `skip` on, with zeros behind its end. */
static __always_inline __u64 option_data(struct work *work, __u32 at, __u32 skip)
{
	return BODY(work, __u64, at + 2 + skip) &
	       leading_bytes((__s64)BODY(work, __u8, at + 1) - 2 - skip);
}

__noinline int box_option_ends_with(__u32 at, const struct box_blob *rest)
{
	struct work *work = own_work();
	__u64 difference = 0;

	if (!work || !rest)
		return false;
#pragma nounroll
	for (int i = 0; i < 4; i++)
		difference |= option_data(work, at, 8 + 8 * i) ^ rest->words[i];
	return !difference;
}

/* The number of the first option that passes, from 1; or 0. */
__noinline int box_find_option(const struct box_check *check, const struct box_blob *rest)
{
	struct work *work = own_work();

	if (unlikely(!work || !check))
		return 0;
#pragma nounroll
	for (int i = 0; i < MOST_OPTIONS && i < work->start.option_count; i++) {
		__u32 at = option_offset(work, i);
		bool is_same;

		if (BODY(work, __u8, at) != check->option_kind)
			continue;
		is_same = (!check->option_length ||
			   BODY(work, __u8, at + 1) == check->option_length) &&
			  (bpf_be64_to_cpu(option_data(work, at, 0)) & check->mask) - check->low <=
				  check->span &&
			  (!check->blob || box_option_ends_with(at, rest));
		if (is_same != !!(check->flags & CHECK_OTHER_DATA))
			return i + 1;
	}
	return 0;
}
