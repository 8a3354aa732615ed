/*
 * Half-open TCP: keeps each SYN until the same client acknowledges. The daemon collects those that
 * stay. It needs only the client's direction.
 *
 * A full set refuses a SYN instead of forgetting an older one, so that under any flood a sample
 * lives long enough to be judged.
 */
#include "monitor-primitive/apps/tally.h"

#define NS_PER_MS 1000000

/* Shared, since a flow's packets need not come on one CPU. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, HANDSHAKE_SETS);
	__type(key, __u32);
	__type(value, struct handshake_set);
} handshakes SEC(".maps");

static __always_inline __u32 client_digest(const struct flow_key *flow)
{
	return flow->source[0] ^ flow->source[1] ^ flow->source[2] ^ flow->source[3] ^
	       *(const __u32 *)&flow->source_port;
}

static __always_inline struct handshake *find(struct handshake_set *set,
					      const struct shunt_record *record)
{
#pragma unroll
	for (int way = 0; way < HANDSHAKE_WAYS; way++) {
		struct handshake *entry = &set->ways[way];
		__u64 state = READ_ONCE(entry->state);

		if ((__u32)state == record->hash && state &&
		    entry->client_digest == client_digest(&record->flow))
			return entry;
	}
	return NULL;
}

static __always_inline void open(struct handshake_set *set, const struct shunt_record *record)
{
	__u64 state = (shunt_now(record) / NS_PER_MS | 1) << 32 | record->hash;

#pragma unroll
	for (int way = 0; way < HANDSHAKE_WAYS; way++) {
		struct handshake *entry = &set->ways[way];

		if (READ_ONCE(entry->state) || __sync_val_compare_and_swap(&entry->state, 0, state))
			continue;
		__builtin_memcpy(entry->server, record->flow.destination, sizeof(entry->server));
		entry->client_digest = client_digest(&record->flow);
		entry->port = record->flow.destination_port;
		entry->version = record->flow.version;
		app_count(APP_TRACKED, 1);
		return;
	}
	app_count(APP_REFUSED, 1);
}

static __always_inline void finish(struct handshake *entry, const struct shunt_record *record)
{
	struct flow_key server = {.version = record->flow.version};

	entry->state = 0;
	__builtin_memcpy(server.destination, record->flow.destination, sizeof(server.destination));
	tally_add(record, &server);
}

SHUNT_APP(record, packet, packet_end)
{
	__u8 flags = record->tcp_flags & (SHUNT_SYN | SHUNT_ACK | SHUNT_RST);
	__u32 index = record->hash % HANDSHAKE_SETS;
	struct handshake_set *set;
	struct handshake *known;

	if (flags != SHUNT_SYN && flags != SHUNT_ACK)
		return SHUNT_PASS;
	set = bpf_map_lookup_elem(&handshakes, &index);
	if (!set)
		return SHUNT_PASS;
	known = find(set, record);
	/* Or the compiler tests a flag instead, which the verifier cannot relate to the pointer. */
	barrier_var(known);
	if (flags == SHUNT_SYN && !known)
		open(set, record);
	else if (flags == SHUNT_ACK && known)
		finish(known, record);
	return SHUNT_PASS;
}
