/* The rules as the daemon has laid them out. */
#pragma once

#include "host/middlebox/bpf/work.h"

/* A page is a single value, so that a place in it is an addition away. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, 2 * BOX_BANK_PAGES);
	__type(key, __u32);
	__array(
		values, struct {
			__uint(type, BPF_MAP_TYPE_ARRAY);
			__uint(map_flags, BPF_F_MMAPABLE);
			__uint(max_entries, 1);
			__uint(key_size, sizeof(__u32));
			__uint(value_size, BOX_PAGE_BYTES + 2 * RULE_BYTES);
		});
} box_pages SEC(".maps");

static __always_inline void *page_of(const struct work *work, __u32 address)
{
	__u32 key = work->bank + address / BOX_PAGE_BYTES;
	void *page = bpf_map_lookup_elem(&box_pages, &key);

	key = 0;
	return likely(page) ? bpf_map_lookup_elem(page, &key) : NULL;
}

/* `address` is a multiple of eight. */
static __always_inline void *image_at(const struct work *work, __u32 address)
{
	void *page = page_of(work, address);

	return likely(page) ? page + below(address / 8, BOX_PAGE_BYTES / 8) * 8 : NULL;
}

static __always_inline const struct box_header *box_header_of(const struct work *work)
{
	return page_of(work, 0);
}

/* The same, without a lookup for what lies in the header's page. */
static __always_inline void *image_near(const struct work *work, const struct box_header *header,
					__u64 address)
{
	barrier_var(address);
	return likely(address < BOX_PAGE_BYTES) ? (void *)header + address
						: image_at(work, address);
}

static __always_inline const void *after_checks(const struct box_rule *rule, __u32 count)
{
	return (const void *)(rule + 1) + below(count, 256) * sizeof(struct box_check);
}

static __always_inline const struct box_edit *edits_of(const struct box_rule *rule)
{
	return after_checks(rule, rule->word_checks + rule->option_checks);
}

static __always_inline const struct box_blob *blob_of(const struct box_rule *rule, __u32 offset)
{
	return (const void *)rule + below(offset / 8, RULE_BYTES / 8) * 8;
}

/* 0 if the rule is gone. */
static __always_inline __u32 address_of(const struct work *work, const struct box_header *header,
					struct rule_name name)
{
	__u32 slot = name.slot & BRIEF_SLOT;
	const __u64 *entry = slot < header->ledger.slots
				     ? image_near(work, header, header->ledger.directory + slot * 8)
				     : NULL;
	__u64 found = entry ? READ_ONCE(*entry) : 0;

	return found >> 32 == name.serial ? found : 0;
}
