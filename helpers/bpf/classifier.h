/*
 * Rule and set lookup: walks an image that helpers/src/classifier/ has laid out.
 *
 * A search looks for the matching candidate of the lowest rank, in a list or in a few hash tables,
 * and ends in an action, which says where the next search starts. The state lives in a map, so the
 * verifier sees one short step however large the image is.
 */
#pragma once

#include "toolchain/include/base.h"
#include "helpers/bpf/abi.h"

#define NO_RANK 0xffffffff
#define FAILURE (WALK_FAILED << LINK_KIND_BITS | LINK_STOP)

/* So many steps share one call of the loop's body. */
#define STEPS_IN_A_RUN 8

/* Pages have one size, since only then does the verifier inline a lookup in them. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, 2 * BANK_PAGES);
	__type(key, __u32);
	__array(
		values, struct {
			__uint(type, BPF_MAP_TYPE_ARRAY);
			__uint(map_flags, BPF_F_MMAPABLE);
			__uint(max_entries, PAGE_CELLS);
			__uint(key_size, sizeof(__u32));
			__uint(value_size, sizeof(struct cell));
		});
} rule_pages SEC(".maps");

/* The first page of the image that is in force. A packet reads it once. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u64);
} rule_image SEC(".maps");

struct walker {
	struct walk *walk;
	__u32 image;
};

static __always_inline __u32 current_image(void)
{
	const __u64 *image = only_entry(&rule_image);

	return image ? READ_ONCE(*image) : 0;
}

static __always_inline void *image_cell(__u32 image, __u32 index)
{
	__u32 key = image + index / PAGE_CELLS;
	void *page = bpf_map_lookup_elem(&rule_pages, &key);

	key = index % PAGE_CELLS;
	return likely(page) ? bpf_map_lookup_elem(page, &key) : NULL;
}

static __always_inline enum link_kind link_kind(__u32 link)
{
	return link & ((1 << LINK_KIND_BITS) - 1);
}

static __always_inline __u32 try_candidate(struct walk *walk, const struct candidate *candidate)
{
	if (candidate->rank >= walk->best_rank)
		return LINK_END;
	if (candidate->rank < walk->at.floor)
		return candidate->on_miss;
#pragma unroll
	for (int i = 0; i < CANDIDATE_TESTS; i++) {
		__u32 word = walk->key[candidate->words[i] % KEY_WORDS];

		if ((word & candidate->masks[i]) - candidate->lows[i] > candidate->spans[i])
			return candidate->on_miss;
	}
	if (link_kind(candidate->on_match) == LINK_CANDIDATE)
		return candidate->on_match;
	walk->best = candidate->on_match;
	walk->best_rank = candidate->rank;
	return LINK_END;
}

static __always_inline __u64 probe_hash(const struct walk *walk, const struct probe *probe)
{
	__u64 sum = 0, multiplier = 1;

#pragma unroll
	for (int i = 0; i < PROBE_WORDS; i++) {
		if (i == 2 && !probe->masks[i])
			break;
		multiplier *= PROBE_MULTIPLIER;
		sum += (walk->key[probe->words[i] % KEY_WORDS] & probe->masks[i]) * multiplier;
	}
	return (sum ^ sum >> 32) * PROBE_MULTIPLIER;
}

static __always_inline __u32 try_probe(__u32 image, struct walk *walk, const struct probe *probe)
{
	const struct cell *buckets;
	__u32 index, bucket;
	__u64 hash;

	if (probe->least_rank >= walk->best_rank)
		return walk->best;
	if (walk->best_rank == NO_RANK)
		walk->best = probe->otherwise;
	walk->next_probe = probe->next;

	hash = probe_hash(walk, probe);
	index = hash >> 32 & probe->bucket_mask;
	buckets = image_cell(image, probe->first_bucket_cell + index / 16);
	if (!buckets)
		return FAILURE;
	bucket = buckets->words[index % 16];
	if (!(bucket >> (hash >> 61) & 1))
		return LINK_END;
	return bucket >> BUCKET_TAG_BITS << LINK_KIND_BITS | LINK_CANDIDATE;
}

static __always_inline void start_search(struct walk *walk, struct place place)
{
	walk->at = place;
	walk->next_probe = LINK_END;
	walk->best = FAILURE;
	walk->best_rank = NO_RANK;
}

static __always_inline __u32 act(struct walk *walk, const struct action *action)
{
	__u32 *word = &walk->key[action->word % KEY_WORDS];
	__u64 counted = walk->counted, depth = walk->depth;
	struct place next = action->next;

	*word = (*word & action->keep) ^ (walk->key[action->source % KEY_WORDS] & action->take) ^
		action->flip;
	if (action->label)
		walk->labels[walk->labelled++ % WALK_LABELS] = action->label;
	if (action->counter) {
		barrier_var(counted);
		if (counted >= WALK_COUNTERS)
			return FAILURE;
		walk->counters[counted] = action->counter;
		walk->counted++;
	}

	if (action->stack == STACK_PUSH) {
		if (depth >= WALK_DEPTH - 1)
			return FAILURE;
		walk->stack[++walk->depth % WALK_DEPTH] = action->pushed;
	} else if (action->stack == STACK_POP && depth) {
		next = walk->stack[walk->depth-- % WALK_DEPTH];
	} else if (action->stack == STACK_CLEAR) {
		walk->depth = 0;
	}
	start_search(walk, next);
	return next.link;
}

/* Returns whether the walk is over. */
static __always_inline bool step(const struct walker *walker)
{
	struct walk *walk = walker->walk;
	__u32 link = walk->at.link;
	void *cell = image_cell(walker->image, link >> LINK_KIND_BITS);

	if (!cell)
		link = FAILURE;
	else if (link_kind(link) == LINK_PROBE)
		link = try_probe(walker->image, walk, cell);
	else if (link_kind(link) == LINK_CANDIDATE)
		link = try_candidate(walk, cell);
	else
		link = act(walk, cell);
	walk->at.link = link ?: walk->next_probe ?: walk->best;
	return link_kind(walk->at.link) == LINK_STOP;
}

static long run_steps(__u32 index __attribute__((unused)), const struct walker *walker)
{
#pragma nounroll
	for (int i = 0; i < STEPS_IN_A_RUN; i++) {
		if (step(walker))
			return 1;
	}
	return 0;
}

/*
 * Walks from `link` with the key in `walk`, adding to its counters and labels. Global, so that the
 * verifier goes through the loop once.
 */
__noinline __u32 classify(__u32 image, struct walk *walk, __u32 link)
{
	struct walker walker = {walk, image};

	if (!walk)
		return WALK_FAILED;
	walk->depth = 0;
	start_search(walk, (struct place){link, 0});
	bpf_loop(WALK_STEPS / STEPS_IN_A_RUN, run_steps, &walker, 0);
	link = walk->at.link;
	return link_kind(link) == LINK_STOP ? link >> LINK_KIND_BITS : WALK_FAILED;
}
