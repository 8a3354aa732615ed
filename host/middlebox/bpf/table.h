/*
 * The connection table. Each direction is an entry of its own, so a packet needs one lookup.
 *
 * Every entry's key is in a queue, from which dead entries are removed and live ones go to the
 * back. The daemon turns that queue, and so do new connections once the table is half full. A dead
 * entry is replaced or removed only by the CPU that has taken its cookie.
 */
#pragma once

#include "host/middlebox/bpf/image.h"

/* Both are empty until there is a stateful rule. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, 1);
	__type(key, __u32);
	__array(
		values, struct {
			__uint(type, BPF_MAP_TYPE_HASH);
			__uint(map_flags, BPF_F_NO_PREALLOC);
			__uint(max_entries, 1);
			__uint(key_size, sizeof(struct flow_key));
			__uint(value_size, sizeof(struct direction));
		});
} box_table SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, 1);
	__type(key, __u32);
	__array(
		values, struct {
			__uint(type, BPF_MAP_TYPE_QUEUE);
			__uint(max_entries, 1);
			__uint(value_size, sizeof(struct flow_key));
		});
} box_queue SEC(".maps");

static __always_inline struct direction *find_direction(const struct flow_key *key)
{
	void *table = only_entry(&box_table);

	return likely(table) ? bpf_map_lookup_elem(table, key) : NULL;
}

static __always_inline struct direction *find_twin(const struct direction *direction)
{
	struct direction *twin = find_direction(&direction->twin);

	return twin && twin->cookie == direction->cookie ? twin : NULL;
}

static __always_inline bool is_closing(const struct direction *direction)
{
	return (direction->seen | direction->seen_by_twin) & (SEEN_FIN | SEEN_RST);
}

static __always_inline __s64 timeout_of(const struct direction *direction)
{
	const struct box_state *state = only_entry(&box_state);
	__u8 protocol = direction->twin.protocol;

	if (unlikely(!state))
		return 0;
	if (protocol == IPPROTO_TCP)
		return direction->seen & direction->seen_by_twin & SEEN_ACK &&
				       !is_closing(direction)
			       ? state->timeouts[TIMEOUT_ESTABLISHED]
			       : state->timeouts[TIMEOUT_TCP];
	return protocol == IPPROTO_ICMP || protocol == IPPROTO_ICMPV6
		       ? state->timeouts[TIMEOUT_ICMP]
		       : state->timeouts[TIMEOUT_UDP];
}

static __always_inline bool is_fresh(const struct direction *direction)
{
	__s64 oldest = bpf_jiffies64() - timeout_of(direction);
	const struct direction *twin;

	if (likely((__s64)direction->last_seen >= oldest))
		return direction->cookie;
	twin = find_twin(direction);
	return twin && twin->cookie && (__s64)twin->last_seen >= oldest;
}

/* Leaves its rules in `members`. */
static __always_inline bool is_alive(struct work *work, const struct direction *direction)
{
	const struct box_header *header = is_fresh(direction) ? box_header_of(work) : NULL;

	if (unlikely(!header))
		return false;
#pragma nounroll
	for (int i = 0; i < CONNECTION_RULES; i++) {
		work->members[i].address = 0;
		if (i >= direction->rule_count)
			break;
		work->members[i] = (struct match){address_of(work, header, direction->rules[i]),
						  direction->rules[i].slot};
		if (unlikely(!work->members[i].address))
			return false;
	}
	return true;
}

/* Returns the cookie that it took from a dead entry, or 0. */
static __always_inline __u32 claim(struct work *work, struct direction *direction)
{
	__u32 cookie = READ_ONCE(direction->cookie);

	return cookie && !is_alive(work, direction) &&
			       __sync_val_compare_and_swap(&direction->cookie, cookie, 0) == cookie
		       ? cookie
		       : 0;
}

static __always_inline void add_directions(__s64 number)
{
	struct box_state *state = only_entry(&box_state);

	if (state)
		__sync_fetch_and_add(&state->directions, number);
}

/* Returns whether there was an entry to look at. */
__noinline int box_sweep_one(void)
{
	struct work *work = own_work();
	void *queue = only_entry(&box_queue), *table;
	struct direction *direction;
	__u32 cookie;

	if (!work || !queue || bpf_map_pop_elem(queue, &work->swept))
		return false;
	direction = find_direction(&work->swept);
	cookie = direction ? claim(work, direction) : 0;
	table = cookie ? only_entry(&box_table) : NULL;
	if (table && !bpf_map_delete_elem(table, &work->swept)) {
		add_directions(-1);
		return true;
	}
	if (direction && cookie)
		direction->cookie = cookie;
	queue = only_entry(&box_queue);
	if (queue)
		bpf_map_push_elem(queue, &work->swept, 0);
	return true;
}

enum placing {
	PLACED,
	PLACE_TAKEN,
	/* Another CPU is just replacing or removing the dead entry that is there. */
	PLACE_BUSY,
	PLACE_FULL,
	PLACE_FAILED,
};

static __always_inline enum placing insert(const struct flow_key *key, const struct direction *new)
{
	struct box_state *state = only_entry(&box_state);
	enum placing outcome = PLACE_FULL;
	void *table, *queue;

	if (!state)
		return PLACE_FAILED;
	if (__sync_fetch_and_add(&state->directions, 1) < state->most_directions) {
		table = only_entry(&box_table);
		queue = only_entry(&box_queue);
		if (!table || !queue)
			outcome = PLACE_FAILED;
		else if (bpf_map_update_elem(table, key, new, BPF_NOEXIST))
			outcome = bpf_map_lookup_elem(table, key) ? PLACE_TAKEN : PLACE_FAILED;
		else if (!bpf_map_push_elem(queue, key, 0) || bpf_map_delete_elem(table, key))
			return PLACED;
	}
	add_directions(-1);
	return outcome;
}

/* Puts one of the two directions in `work` into the table. */
__noinline int box_place(int is_reply)
{
	struct work *work = own_work();
	const struct direction *new;
	const struct flow_key *key;
	struct direction *old;
	__u32 cookie;
	void *table;

	if (!work)
		return PLACE_FAILED;
	key = is_reply ? &work->direction.twin : &work->flow;
	new = is_reply ? &work->reply : &work->direction;
	old = find_direction(key);
	if (KNOB(KNOB_DRY_RUN))
		return old && is_alive(work, old) ? PLACE_TAKEN : PLACED;
	if (!old)
		return insert(key, new);
	cookie = claim(work, old);
	if (!cookie)
		return READ_ONCE(old->cookie) ? PLACE_TAKEN : PLACE_BUSY;
	table = only_entry(&box_table);
	if (table && !bpf_map_update_elem(table, key, new, BPF_EXIST))
		return PLACED;
	old->cookie = cookie;
	return PLACE_FAILED;
}
