/*
 * Remembers, for each CPU, which rules of the main list a key has matched. Among many rules or
 * masks, a flow then costs one cache line and not a walk through pages that the processor has
 * forgotten.
 */
#pragma once

#include "host/middlebox/bpf/apply.h"

#define MEMO_PAIRS 4096

struct memo_pair {
	struct memo ways[2];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, MEMO_PAIRS);
	__type(key, __u32);
	__type(value, struct memo_pair);
} box_memos SEC(".maps");

static __always_inline struct memo_pair *memos_of(const struct work *work)
{
	__u32 index = work->hash % MEMO_PAIRS;

	return bpf_map_lookup_elem(&box_memos, &index);
}

static __always_inline bool has_key(const struct memo *memo, const struct memo *wanted, __u64 words)
{
	if (memo->generation != wanted->generation)
		return false;
#pragma unroll
	for (__u64 i = 0; i < MEMO_WORDS; i++) {
		barrier_var(words);
		if (i >= words)
			break;
		if (memo->key[i] != wanted->key[i])
			return false;
	}
	return true;
}

/* Returns whether it has applied the main list's rules. If not, `memo` has the key, and wants them.
 */
__noinline int box_recall(void)
{
	struct work *work = own_work();
	const struct box_header *header = work ? box_header_of(work) : NULL;
	const struct memo_pair *pair = header ? memos_of(work) : NULL;
	const struct memo_key *shape;
	const struct memo *memo;
	__u64 words;

	if (unlikely(!pair))
		return false;
	work->memo.generation = READ_ONCE(header->generation) + work->version;
	shape = &header->memo_keys[below(work->version, 4)];
	words = READ_ONCE(shape->length);
#pragma unroll
	for (__u64 i = 0; i < MEMO_WORDS; i++) {
		barrier_var(words);
		if (i >= words)
			break;
		work->memo.key[i] = work->key[shape->words[i] % BOX_WORDS] & shape->masks[i];
	}
	memo = &pair->ways[0];
	if (unlikely(!words) ||
	    (!has_key(memo, &work->memo, words) && !has_key(++memo, &work->memo, words))) {
		work->memo.count = 0;
		work->start.is_noting = words != 0;
		return false;
	}
#pragma nounroll
	for (__u32 i = 0; i < MEMO_RULES && i < memo->count; i++)
		note_match(work, header, memo->matches[i]);
	return true;
}

/* The newer of a pair comes first. */
__noinline int box_remember(void)
{
	struct work *work = own_work();
	struct memo_pair *pair = work && work->memo.count <= MEMO_RULES ? memos_of(work) : NULL;

	if (!pair)
		return 0;
	if ((pair->ways[0].generation ^ work->memo.generation) < GENERATION_STEP)
		pair->ways[1] = pair->ways[0];
	pair->ways[0] = work->memo;
	return 0;
}

static __always_inline void add_to_memo(struct work *work, struct match match)
{
	__u64 count = work->memo.count++;

	barrier_var(count);
	if (count < MEMO_RULES)
		work->memo.matches[count] = match;
}
