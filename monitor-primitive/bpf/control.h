/* What the daemon tells the monitor's stages. */
#pragma once

#include "toolchain/include/base.h"
#include "monitor-primitive/bpf/abi.h"

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct dispatch);
} dispatch SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct replayed);
} replayed SEC(".maps");

/* `length` is what the hook says. */
static __always_inline __u64 original_length(__u64 length)
{
	const struct replayed *frame = KNOB(KNOB_REPLAY) ? only_entry(&replayed) : NULL;

	return frame ? frame->length : length;
}
