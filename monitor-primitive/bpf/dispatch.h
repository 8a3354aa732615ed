/*
 * The dispatch stage: makes the record, and hands it to the applications whose policies select it.
 *
 * Applications are objects of their own. The linker puts each in place of one of the weak
 * functions here, so a visit is a direct call.
 */
#pragma once

#include "monitor-primitive/bpf/control.h"
#include "monitor-primitive/bpf/record.h"
#include "nic/bpf/count.h"
#include "nic/bpf/select.h"

#define EACH_PLACE(action)                                                                         \
	action(0) action(1) action(2) action(3) action(4) action(5) action(6) action(7) action(8)  \
		action(9) action(10) action(11) action(12) action(13) action(14) action(15)

#define EMPTY_PLACE(place)                                                                         \
	__weak __hidden __noinline int shunt_app_##place(                                          \
		const struct shunt_record *record __attribute__((unused)),                         \
		const void *packet __attribute__((unused)),                                        \
		const void *packet_end __attribute__((unused)))                                    \
	{                                                                                          \
		return SHUNT_PASS;                                                                 \
	}

EACH_PLACE(EMPTY_PLACE)

/* Off the stack, which leaves that to the applications. */
struct workspace {
	struct shunt_record record;
	struct flow_key masked;
	__u32 policies;
	__u32 verdict;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct workspace);
} workspaces SEC(".maps");

/* False spares the record all that follows, which is why a dormant policy costs nothing. */
static __always_inline bool may_be_selected(struct selection by_nic)
{
	const struct dispatch *control = only_entry(&dispatch);
	__u64 work = control ? READ_ONCE(control->work) : 0;

	return work &&
	       (work & ~(__u64)by_nic.searched || READ_ONCE(control->active) & by_nic.policies);
}

static __always_inline void search_tables(const struct dispatch *control, struct workspace *space,
					  __u32 searched)
{
	const __u64 *flow = (const __u64 *)&space->record.flow;

#pragma nounroll
	for (__u64 i = 0; i < MAX_TABLES && i < READ_ONCE(control->table_count); i++) {
		const struct table *table = &control->tables[i];
		__u32 number = READ_ONCE(table->number);

		if (!(READ_ONCE(table->policies) & ~space->policies) ||
		    (number < FIRST_PREFIX_TABLE && searched >> number & 1))
			continue;
#pragma unroll
		for (int word = 0; word < FLOW_KEY_WORDS; word++)
			((__u64 *)&space->masked)[word] =
				flow[word] & ((const __u64 *)&table->mask)[word];
		space->masked.kind = number;
		space->policies |= find_policies(&space->masked);
	}
}

static __always_inline void describe_source(void *data, void *end, const struct prefix *prefix,
					    struct shunt_record *record)
{
	const struct telemetry *told = telemetry_of(data, end, prefix);

	if (!told) {
		record->source = KNOB(KNOB_MIRROR) ? SHUNT_MIRROR : SHUNT_TRAFFIC;
		record->network_offset = record->flow.version ? prefix->l3_offset : 0;
		record->transport_offset = prefix->l4_offset;
		return;
	}
	record->source = SHUNT_TELEMETRY;
	record->network_offset = record->transport_offset = 0;
	record->telemetry = (struct shunt_telemetry){
		.microseconds = (__u64)bpf_ntohs(told->microseconds[0]) << 32 |
				(__u64)bpf_ntohs(told->microseconds[1]) << 16 |
				bpf_ntohs(told->microseconds[2]),
		.ingress_port = told->ingress_port,
		.packet_count = bpf_ntohs(told->packet_count),
		.queue_depth = bpf_ntohs(told->queue_depth),
		.ip_id = bpf_ntohs(told->ip_id),
	};
}

/* Leaves the record in `space`, with the policies that select it. */
static __always_inline void receive(void *data, void *end, const struct prefix *prefix,
				    struct selection by_nic, struct workspace *space)
{
	const struct dispatch *control = only_entry(&dispatch);
	struct shunt_record *record = &space->record;
	const struct replayed *frame;

	space->policies = 0;
	if (!control)
		return;
	read_flow_key(data, end, prefix, &record->flow);
	record->bytes = record_size(data, end, prefix, original_length(record->bytes));
	record->hash = prefix->hash;
	record->tcp_flags = read_tcp_flags(data, end, prefix);
	record->bank = READ_ONCE(control->bank);
	describe_source(data, end, prefix, record);
	if (KNOB(KNOB_REPLAY) && (frame = only_entry(&replayed)))
		record->replay_time = frame->time;

	space->policies = by_nic.policies | READ_ONCE(control->unselective);
	if (READ_ONCE(control->work) & ~(by_nic.searched | (__u64)WORK_UNSELECTIVE))
		search_tables(control, space, by_nic.searched);
}

/* Results stay in memory, so that the verifier sees one state and not one for each. */
#define VISIT(place)                                                                               \
	if (KNOB(KNOB_APP_COUNT) > place &&                                                        \
	    space->policies & control->wanted_by[KNOB(KNOB_APP_NUMBER + place) % APP_NUMBERS])     \
		space->verdict |= shunt_app_##place(&space->record, data, end) == SHUNT_DROP;

static __always_inline enum shunt_verdict visit_apps(void *data, void *end, struct workspace *space)
{
	const struct dispatch *control = only_entry(&dispatch);

	if (!control)
		return SHUNT_PASS;
	space->verdict = SHUNT_PASS;
	EACH_PLACE(VISIT)
	return space->verdict;
}
