/* The sketch stage: HyperLogLog registers, one set for each CPU. */
#pragma once

#include "toolchain/include/base.h"
#include "nic/bpf/abi.h"

#define SKETCH_REGISTERS (1 << SKETCH_BITS)

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u8[SKETCH_REGISTERS]);
} sketch SEC(".maps");

static __always_inline void sketch_add(const struct prefix *prefix)
{
	__u64 bucket = prefix->bucket;
	__u32 zero = 0;
	__u8 *registers = bpf_map_lookup_elem(&sketch, &zero);

	barrier_var(bucket);
	bucket &= SKETCH_REGISTERS - 1;
	if (registers && unlikely(registers[bucket] < prefix->rank))
		registers[bucket] = prefix->rank;
}
