/*
 * Packets and bytes by key, in a bounded table for each CPU and interval.
 *
 * A new key in a full set replaces the one with the fewest packets. So a flood of keys neither
 * takes a lock nor pushes out the heavy ones, and those are what alerts are about.
 */
#pragma once

#include "monitor-primitive/include/shunt_app.h"
#include "toolchain/include/base.h"
#include "monitor-primitive/bpf/abi.h"

/* The loader sets the size. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct tally_set);
} tally SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, APP_COUNTERS);
	__type(key, __u32);
	__type(value, __u64);
} app_counters SEC(".maps");

static __always_inline void app_count(__u32 which, __u64 amount)
{
	__u64 *counter = bpf_map_lookup_elem(&app_counters, &which);

	if (counter)
		*counter += amount;
}

static __always_inline struct tally_set *tally_set_of(const struct shunt_record *record,
						      const __u64 *key)
{
	__u64 multiplier = KNOB(KNOB_TALLY_MULTIPLIER), bits = KNOB(KNOB_TALLY_BITS), hash = 0;
	__u32 index;

	/* An NH sum, whose multiplications do not wait for each other. */
#pragma unroll
	for (int word = 0; word < FLOW_KEY_WORDS; word++) {
		__u64 keyed = key[word] + (multiplier << word);

		hash += (keyed >> 32) * (__u32)keyed;
	}
	hash = (hash ^ hash >> 32) * multiplier;
	index = (2 * bpf_get_smp_processor_id() + record->bank) << bits | hash >> (64 - bits);
	return bpf_map_lookup_elem(&tally, &index);
}

static __always_inline bool is_same_key(const __u64 *one, const __u64 *other)
{
	return !((one[0] ^ other[0]) | (one[1] ^ other[1]) | (one[2] ^ other[2]) |
		 (one[3] ^ other[3]) | (one[4] ^ other[4]));
}

static __always_inline void tally_add(const struct shunt_record *record, const struct flow_key *key)
{
	struct tally_set *set = tally_set_of(record, (const __u64 *)key);
	struct tally_entry *lightest;

	if (!set)
		return;
	lightest = &set->ways[0];
#pragma unroll
	for (int way = 0; way < TALLY_WAYS; way++) {
		struct tally_entry *entry = &set->ways[way];

		if (!entry->packets) {
			lightest = entry;
			break;
		}
		if (likely(is_same_key((const __u64 *)&entry->key, (const __u64 *)key))) {
			entry->packets++;
			entry->bytes += record->bytes;
			return;
		}
		if (entry->packets < lightest->packets)
			lightest = entry;
	}
	if (lightest->packets)
		app_count(APP_OVERFLOW, lightest->packets);
	lightest->key = *key;
	lightest->packets = 1;
	lightest->bytes = record->bytes;
	lightest->first_seen = shunt_now(record);
}
