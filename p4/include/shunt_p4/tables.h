/* Tables and counters, in maps that the card has, but for LPM. Part of shunt_p4.h. */
#pragma once

#define P4_MAP(name, kind, flags, key_type, value_type, size)                                      \
	struct {                                                                                   \
		__uint(type, kind);                                                                \
		__uint(map_flags, flags);                                                          \
		__uint(max_entries, size);                                                         \
		__type(key, key_type);                                                             \
		__type(value, value_type);                                                         \
	} name SEC(".maps")

#define P4_KEY(table) struct p4_##table##_key
#define P4_VALUE(table) struct p4_##table##_value
#define P4_TAGGED(table) struct p4_##table##_tagged

#define P4_MAX_MASKS 32
#define P4_TAG_END 0
#define P4_TAG_HOLE 1

#define P4_COUNTER(name, size) P4_MAP(name, BPF_MAP_TYPE_ARRAY, 0, u32, u64, size)
#define P4_DEFAULT(table)                                                                          \
	P4_MAP(table##_defaultAction, BPF_MAP_TYPE_ARRAY, 0, u32, P4_VALUE(table), 1)
#define P4_EXACT(table, size)                                                                      \
	P4_MAP(table, BPF_MAP_TYPE_HASH, 0, P4_KEY(table), P4_VALUE(table), size)
#define P4_LPM(table, size)                                                                        \
	P4_MAP(table, BPF_MAP_TYPE_LPM_TRIE, BPF_F_NO_PREALLOC, P4_KEY(table), P4_VALUE(table),    \
	       size)
#define P4_TERNARY(table, size)                                                                    \
	P4_TAGGED(table)                                                                           \
	{                                                                                          \
		u32 words[sizeof(P4_KEY(table)) / 4];                                              \
		u32 tag;                                                                           \
	}                                                                                          \
	__attribute__((aligned(8)));                                                               \
	P4_MAP(table##_masks, BPF_MAP_TYPE_ARRAY, 0, u32, P4_TAGGED(table), P4_MAX_MASKS);         \
	P4_MAP(table, BPF_MAP_TYPE_HASH, 0, P4_TAGGED(table), P4_VALUE(table), size)

/* The card refuses an instruction that serves two maps, so clang must not merge what precedes. */
#define P4_DONE_WITH(map) asm volatile("/* " #map " */" ::: "memory")

/* Gives a pointer to a copy, which is p4_found, or NULL. */
#define P4_LOOK_UP(map, key)                                                                       \
	({                                                                                         \
		typeof(p4_found) *p4_entry = bpf_map_lookup_elem(&map, key);                       \
		if (p4_entry) {                                                                    \
			p4_found = *p4_entry;                                                      \
			P4_DONE_WITH(map);                                                         \
		}                                                                                  \
		p4_entry ? &p4_found : NULL;                                                       \
	})

/* The same for a ternary table: one lookup for each mask in use, of which the highest rank wins. */
#define P4_SEARCH(table, key)                                                                      \
	({                                                                                         \
		P4_TAGGED(table) p4_probe = {};                                                    \
		u32 p4_best = 0;                                                                   \
		p4_found = (typeof(p4_found)){};                                                   \
		_Pragma("nounroll") for (u32 p4_place = 0; p4_place < P4_MAX_MASKS; p4_place++)    \
		{                                                                                  \
			u32 p4_index = p4_place;                                                   \
			P4_TAGGED(table) *p4_mask =                                                \
				bpf_map_lookup_elem(&table##_masks, &p4_index);                    \
			if (!p4_mask || (p4_probe.tag = p4_mask->tag) == P4_TAG_END)               \
				break;                                                             \
			if (p4_probe.tag == P4_TAG_HOLE)                                           \
				continue;                                                          \
			_Pragma("unroll") for (u32 i = 0; i < sizeof(*(key)) / 4; i++)             \
				p4_probe.words[i] = ((u32 *)(key))[i] & p4_mask->words[i];         \
			typeof(p4_found) *p4_entry = bpf_map_lookup_elem(&table, &p4_probe);       \
			if (p4_entry && p4_entry->priority > p4_best) {                            \
				p4_found = *p4_entry;                                              \
				p4_best = p4_found.priority;                                       \
				P4_DONE_WITH(table);                                               \
			}                                                                          \
		}                                                                                  \
		p4_best ? &p4_found : NULL;                                                        \
	})

#define P4_COUNT(counter, index, amount)                                                           \
	({                                                                                         \
		u32 p4_index = (index);                                                            \
		u64 *p4_cell = bpf_map_lookup_elem(&counter, &p4_index);                           \
		if (p4_cell) {                                                                     \
			__atomic_fetch_add(p4_cell, (u32)(amount), __ATOMIC_RELAXED);              \
			P4_DONE_WITH(counter);                                                     \
		}                                                                                  \
	})
