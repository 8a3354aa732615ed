/* The sketch stage: HyperLogLog registers, two banks for each CPU, which intervals use in turn. */
#pragma once

#include "monitor-primitive/bpf/control.h"
#include "nic/bpf/hash.h"

#define SKETCH_REGISTERS (1 << SKETCH_BITS)

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 2);
	__type(key, __u32);
	__type(value, __u8[SKETCH_REGISTERS]);
} sketch SEC(".maps");

static __always_inline __u8 *sketch_register(__u64 bucket)
{
	const struct dispatch *control = only_entry(&dispatch);
	__u32 bank = control ? READ_ONCE(control->bank) : 0;
	__u8 *registers = bpf_map_lookup_elem(&sketch, &bank);

	barrier_var(bucket);
	return registers ? &registers[bucket & (SKETCH_REGISTERS - 1)] : NULL;
}

static __always_inline void sketch_add(const struct prefix *prefix)
{
	__u8 *known = sketch_register(prefix->bucket);

	if (known && unlikely(*known < prefix->rank))
		*known = prefix->rank;
}

/* The same from what hash_flow() gave. The rank is worked out only if it is a new record. */
static __always_inline void sketch_add_hashed(__u32 hash, __u32 rest_of_sum)
{
	__u8 *known = sketch_register(bucket_of(hash));
	__u32 noise = avalanche(rest_of_sum);

	if (known && unlikely(!(noise & ((1ull << (*known & 63)) - 1))))
		*known = trailing_zeros(noise) + 1;
}
