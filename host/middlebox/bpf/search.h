/*
 * Finds every rule that matches. Rules that test the same bits share a hash table, and a rule that
 * a table names is then checked in full.
 */
#pragma once

#include "host/middlebox/bpf/memo.h"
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
	work->tables_end = index * LIST_TABLES + READ_ONCE(((const __u64 *)header->lengths)[index]);
}

/*
 * Returns whether tables are left. After the main list come the tables that have each option's
 * kind, and then those for odd packets.
 */
static __always_inline bool find_tables(struct work *work, const struct box_header *header)
{
	if (work->table < work->tables_end)
		return true;
#pragma nounroll
	for (int i = 0; i < MOST_OPTIONS && READ_ONCE(work->start.pass) < work->start.option_count;
	     i++) {
		__u32 at = option_offset(work, work->start.pass++);
		__u64 tables = READ_ONCE(
			header->option_tables[below(work->version, 2)][BODY(work, __u8, at)]);

		if (!tables)
			continue;
		work->table = tables;
		work->tables_end = tables >> 32;
		work->key[WORD_OPTION_HEAD] = bpf_ntohs(BODY(work, __be16, at));
		work->key[WORD_OPTION_DATA] = bpf_be64_to_cpu(option_data(work, at, 0));
		return true;
	}
	if (likely(!work->start.is_odd))
		return false;
	work->start.is_odd = false;
	start_list(work, header, LIST_ODD);
	return true;
}

/* Goes through some of the list's tables, and returns the link to the first candidates, or 0. */
static __always_inline __u32 probe_tables(struct work *work, const struct box_header *header)
{
	const struct box_table *table =
		(const struct box_table *)(header + 1) + below(work->table, 16 * LIST_TABLES);
	__u32 left = work->tables_end - work->table, hash;
	const __u64 *bucket = NULL;

#pragma nounroll
	for (__u32 i = 0; i < TABLES_IN_A_RUN && left; i++, table++) {
		__u64 buckets = READ_ONCE(table->buckets);

		left--;
		hash = table_hash(work, table);
		bucket = image_near(work, header, (buckets >> 32) + (hash & (__u32)buckets) * 8);
		if (!bucket || READ_ONCE(*bucket))
			break;
	}
	work->table = work->tables_end - left;
#pragma nounroll
	for (int i = 0; bucket && i < TABLE_PROBES; i++) {
		__u64 entry = READ_ONCE(bucket[i]);

		if (!entry || entry >> 32 == hash)
			return entry;
	}
	return 0;
}

static __always_inline bool check_holds(const struct work *work, const struct box_check *check)
{
	return (work->key[check->word % BOX_WORDS] & check->mask) - check->low <= check->span;
}

static __always_inline bool words_hold(const struct work *work, const struct box_rule *rule)
{
	const struct box_check *check = (const void *)(rule + 1);
	__u32 holds = 0;

#pragma nounroll
	for (__u32 i = 0; i < RULE_CHECKS && i < READ_ONCE(rule->word_checks); i++, check++) {
		if (check_holds(work, check))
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
		if (!i && rule->flags & RULE_ANCHORED ? found != work->start.pass
						      : !found == !(check->flags & CHECK_NO_OPTION))
			return false;
	}
	return true;
}

__noinline int box_rule_holds(__u32 address)
{
	struct work *work = own_work();
	const struct box_rule *rule = work ? image_at(work, address) : NULL;

	return rule && words_hold(work, rule) && options_hold(work, rule);
}

static __always_inline bool rule_holds(const struct work *work, const struct box_rule *rule,
				       __u32 address)
{
	const struct box_check *check = (const void *)(rule + 1);
	__u32 count = rule->word_checks;

	if (unlikely(!(rule->flags & RULE_SIMPLE) || work->facts & FACT_REPEATS))
		return box_rule_holds(address);
#pragma unroll
	for (__u32 i = 0; i < SIMPLE_CHECKS && i < count; i++) {
		if (!check_holds(work, &check[i]))
			return false;
	}
	return true;
}

/* Tries the first of the candidates, and leaves the link to the others. */
static __always_inline void try_rule(struct work *work, const struct box_header *header, __u32 link)
{
	const struct box_rule *rule;

	if (unlikely(link & 1)) {
		const struct box_node *node = image_at(work, link);

		work->start.link = node ? node->next : 0;
		link = node ? node->rule : 0;
	}
	rule = link ? image_near(work, header, link) : NULL;
	if (!rule || !READ_ONCE(rule->rank) || !rule_holds(work, rule, link))
		return;
	if (unlikely(work->start.is_noting) && !work->start.pass)
		add_to_memo(work, (struct match){link, rule->brief});
	note_match(work, header, (struct match){link, rule->brief});
}

struct searcher {
	struct work *work;
	const struct box_header *header;
};

static long search_step(__u32 step __attribute__((unused)), const struct searcher *searcher)
{
	const struct box_header *header = searcher->header;
	struct work *work = searcher->work;
	__u32 link = work->start.link;

	if (unlikely(link))
		work->start.link = 0;
	else if (!find_tables(work, header))
		return 1;
	else
		link = probe_tables(work, header);
	if (link)
		try_rule(work, header, link);
	if (work->start.link || find_tables(work, header))
		return 0;
	return 1;
}

static __always_inline void search(struct work *work, const struct box_header *header)
{
	struct searcher searcher = {work, header};

	if (header->memo_keys[below(work->version, 4)].length && !work->start.is_odd &&
	    !KNOB(KNOB_DRY_RUN) && box_recall()) {
		if (!work->start.option_count)
			return;
		work->table = work->tables_end;
	} else {
		start_list(work, header, LIST_MAIN);
	}
	bpf_loop(MOST_STEPS, search_step, &searcher, 0);
	if (unlikely(work->start.is_noting))
		box_remember();
}
