/* DNS flows: queries or responses from one address to another, whatever the client's port. */
#include "monitor-primitive/apps/tally.h"

#define DNS_PORT bpf_htons(53)
/* After the UDP header and the message's id. */
#define DNS_FLAGS_OFFSET 10
#define DNS_IS_RESPONSE 0x80

/* By flow: when its block ends. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, DNS_BLOCKS);
	__type(key, struct flow_key);
	__type(value, __u64);
} blocks SEC(".maps");

static __always_inline bool is_response(const struct shunt_record *record, const void *packet,
					const void *packet_end)
{
	const __u8 *flags = packet + record->transport_offset + DNS_FLAGS_OFFSET;

	if (record->flow.source_port != record->flow.destination_port)
		return record->flow.source_port == DNS_PORT;
	return record->transport_offset && record->flow.protocol == IPPROTO_UDP &&
	       (const void *)(flags + 1) <= packet_end && *flags & DNS_IS_RESPONSE;
}

static __noinline void add(const struct shunt_record *record, const struct flow_key *key)
{
	tally_add(record, key);
}

SHUNT_APP(record, packet, packet_end)
{
	struct flow_key key = record->flow;
	const __u64 *block_ends;

	if (key.source_port != DNS_PORT && key.destination_port != DNS_PORT)
		return SHUNT_PASS;
	key.kind = is_response(record, packet, packet_end) ? DNS_RESPONSE : 0;
	/* A client's bare acknowledgements ask nothing. */
	if (!key.kind && key.protocol == IPPROTO_TCP &&
	    !(record->tcp_flags & (SHUNT_SYN | SHUNT_PSH)))
		return SHUNT_PASS;
	key.source_port = key.destination_port = 0;
	block_ends = KNOB(KNOB_DNS_BLOCKS) ? bpf_map_lookup_elem(&blocks, &key) : NULL;
	add(record, &key);

	/* Forged addresses make more flows than fit, so the sums are kept too. */
	key.kind |= DNS_BY_SOURCE;
	__builtin_memset(key.destination, 0, sizeof(key.destination));
	add(record, &key);
	key.kind ^= DNS_BY_SOURCE | DNS_BY_DESTINATION;
	__builtin_memset(key.source, 0, sizeof(key.source));
	__builtin_memcpy(key.destination, record->flow.destination, sizeof(key.destination));
	add(record, &key);

	if (!block_ends || *block_ends <= shunt_now(record))
		return SHUNT_PASS;
	app_count(APP_BLOCKED, 1);
	return SHUNT_DROP;
}
