/* The sketch stage: HyperLogLog registers, two banks for each CPU, which intervals use in turn. */
#pragma once

#include "monitor-primitive/bpf/control.h"
#include "nic/bpf/abi.h"

#define SKETCH_REGISTERS (1 << SKETCH_BITS)

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 2);
	__type(key, __u32);
	__type(value, __u8[SKETCH_REGISTERS]);
} sketch SEC(".maps");

static __always_inline void sketch_add(const struct prefix *prefix)
{
	const struct dispatch *control = only_entry(&dispatch);
	__u32 bank = control ? READ_ONCE(control->bank) : 0;
	__u8 *registers = bpf_map_lookup_elem(&sketch, &bank);
	__u64 bucket = prefix->bucket;

	barrier_var(bucket);
	bucket &= SKETCH_REGISTERS - 1;
	if (registers && unlikely(registers[bucket] < prefix->rank))
		registers[bucket] = prefix->rank;
}
