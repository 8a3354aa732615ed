/*
 * Finds every rule that matches. Rules that test the same bits share a hash table, and a rule that
 * a table names is then checked in full.
 */
#pragma once

#include "host/middlebox/bpf/apply.h"
#include "host/middlebox/bpf/options.h"

/* So many tables share one call of the loop's body. */
#define TABLES_IN_A_RUN 16
#define MOST_STEPS (1 << 23)

static __always_inline __u32 table_hash(const struct work *work, const struct box_table *table)
{
	__u64 hash = 0;

#pragma unroll
	for (int i = 0; i < TABLE_WORDS; i++) {
		if (i && !table->masks[i])
			break;
		hash ^= work->key[table->words[i] % BOX_WORDS] & table->masks[i];
		hash = (hash ^ hash >> 32) * TABLE_MULTIPLIER;
	}
	return hash >> 32;
}

static __always_inline void start_list(struct work *work, const struct box_header *header,
				       enum box_list list)
{
	__u64 index = below(work->version * LIST_COUNT + list, 16);

	work->table = index * LIST_TABLES;
	work->tables_end = work->table + READ_ONCE(((const __u64 *)header->lengths)[index]);
}

static __always_inline bool is_odd(const struct work *work)
{
	const __u64 depths = (__u64)DEPTH_ALL << SUMMARY_DEPTH | (__u64)DEPTH_ALL
									 << SUMMARY_IP_DEPTH;

	return (work->key[WORD_SUMMARY] & depths) != depths || work->facts & FACT_MALFORMED;
}

/* After the main list come the option tables for each option, and then those for odd packets. */
static __always_inline bool start_next_list(struct work *work, const struct box_header *header)
{
	__u32 pass = work->pass++, at;

	if (pass >= work->start.option_count) {
		if (likely(!is_odd(work)) || pass > work->start.option_count)
			return false;
		start_list(work, header, LIST_ODD);
		return true;
	}
	at = option_offset(work, pass);
	work->key[WORD_OPTION_HEAD] = bpf_ntohs(BODY(work, __be16, at));
	work->key[WORD_OPTION_DATA] = bpf_be64_to_cpu(option_data(work, at, 0));
	start_list(work, header, LIST_OPTION);
	return true;
}

/* Goes through some of the list's tables, and returns the link to the first candidates, or 0. */
static __always_inline __u32 probe_tables(struct work *work, const struct box_header *header)
{
	const struct box_table *tables = (const void *)(header + 1);
	const __u64 *bucket = NULL;
	__u32 hash;

#pragma nounroll
	for (int i = 0; i < TABLES_IN_A_RUN; i++) {
		const struct box_table *table = &tables[below(work->table, 16 * LIST_TABLES)];
		__u64 buckets;

		if (work->table >= work->tables_end)
			return 0;
		work->table++;
		hash = table_hash(work, table);
		buckets = READ_ONCE(table->buckets);
		bucket = image_at(work, (buckets >> 32) + (hash & (__u32)buckets) * 8);
		if (!bucket || READ_ONCE(*bucket))
			break;
	}
#pragma nounroll
	for (int i = 0; bucket && i < TABLE_PROBES; i++) {
		__u64 entry = READ_ONCE(bucket[i]);

		if (!entry || entry >> 32 == hash)
			return entry;
	}
	return 0;
}

static __always_inline bool words_hold(const struct work *work, const struct box_rule *rule)
{
	const struct box_check *check = (const void *)(rule + 1);
	__u32 holds = 0;

#pragma nounroll
	for (__u32 i = 0; i < RULE_CHECKS && i < READ_ONCE(rule->word_checks); i++, check++) {
		if ((work->key[check->word % BOX_WORDS] & check->mask) - check->low <= check->span)
			holds = check->flags ^ CHECK_ENDS_CLAUSE;
		else if (check->flags > holds)
			return false;
		else
			holds &= ~check->flags;
	}
	return true;
}

static __always_inline bool options_hold(const struct work *work, const struct box_rule *rule)
{
#pragma nounroll
	for (__u32 i = 0; i < RULE_OPTION_CHECKS && i < READ_ONCE(rule->option_checks); i++) {
		const struct box_check *check =
			after_checks(rule, READ_ONCE(rule->word_checks) + i);
		__u32 found = box_find_option(check, blob_of(rule, check->blob));

		/* An option that occurs twice must not find the rule twice. */
		if (!i && rule->flags & RULE_ANCHORED ? found != work->pass
						      : !found == !(check->flags & CHECK_NO_OPTION))
			return false;
	}
	return true;
}

static __always_inline void note_opener(struct work *work, __u32 address)
{
	if (work->start.opener_count >= CONNECTION_RULES)
		work->start.is_over_limits = true;
	else
		work->openers[below(work->start.opener_count++, CONNECTION_RULES)] = address;
}

/* Returns the first of the candidates if it matches, and leaves the link to the others. */
__noinline int box_try_candidate(__u32 link)
{
	struct work *work = own_work();
	const struct box_rule *rule;

	if (unlikely(!work))
		return 0;
	work->start.link = 0;
	if (link & 1) {
		const struct box_node *node = image_at(work, link);

		if (!node)
			return 0;
		link = node->rule;
		work->start.link = node->next;
	}
	rule = image_at(work, link);
	return rule && READ_ONCE(rule->rank) && words_hold(work, rule) && options_hold(work, rule)
		       ? link
		       : 0;
}

struct searcher {
	struct work *work;
	const struct box_header *header;
};

static long search_step(__u32 step __attribute__((unused)), const struct searcher *searcher)
{
	struct work *work = searcher->work;
	__u32 link = work->start.link ?: probe_tables(work, searcher->header);
	const struct box_rule *rule;

	link = link ? box_try_candidate(link) : 0;
	rule = link ? image_at(work, link) : NULL;
	if (rule && rule->flags & RULE_STATEFUL)
		note_opener(work, link);
	else if (rule)
		work->start.verdicts |= apply_rule(work, rule, link);
	if (work->start.link || work->table < work->tables_end ||
	    start_next_list(work, searcher->header))
		return 0;
	return 1;
}

static __always_inline void search(struct work *work)
{
	struct searcher searcher = {work, box_header_of(work)};

	if (unlikely(!searcher.header))
		return;
	work->pass = 0;
	start_list(work, searcher.header, LIST_MAIN);
	bpf_loop(MOST_STEPS, search_step, &searcher, 0);
}
