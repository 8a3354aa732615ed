/* An application that notes the latest record. For port 777 it appends DIGIT to the last byte. */
#include "shunt_app.h"

struct note {
	struct shunt_record record;
	__u64 visits;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct note);
} notes SEC(".maps");

SHUNT_APP(record, packet, packet_end)
{
	__u8 *last = (__u8 *)packet + ((record->bytes - 1) & 0xff);
	__u32 zero = 0;
	struct note *note = bpf_map_lookup_elem(&notes, &zero);

	if (!note)
		return SHUNT_PASS;
	note->record = *record;
	__sync_fetch_and_add(&note->visits, 1);
	if (record->flow.destination_port == bpf_htons(777) && (void *)(last + 1) <= packet_end)
		*last = *last * 10 + DIGIT;
	return record->flow.destination_port == bpf_htons(666) ? SHUNT_DROP : SHUNT_PASS;
}

char LICENSE[] SEC("license") = "GPL";
