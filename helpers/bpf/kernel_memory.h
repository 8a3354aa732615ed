/* Reading the kernel's memory without a call, where the kernel allows that. */
#pragma once

#include "toolchain/include/base.h"
#include "helpers/bpf/abi.h"
#include <bpf/bpf_core_read.h>

/* Call these only where KNOB_KERNEL_CASTS is set. */
extern void *bpf_cast_to_kern_ctx(void *ctx) __ksym __weak;
extern void *bpf_rdonly_cast(const void *object, __u32 btf_id) __ksym __weak;

#define kernel_cast(address, type)                                                                 \
	((type *)bpf_rdonly_cast((const void *)(address), bpf_core_type_id_kernel(type)))

/* Stands for any 32-bit word, since a cast needs the name of a structure. */
struct in_addr___word {
	__u32 s_addr;
} __attribute__((preserve_access_index));

static __always_inline __u32 cast_kernel_word(const void *address)
{
	return kernel_cast(address, struct in_addr___word)->s_addr;
}

static __always_inline __u32 read_kernel_word(const void *address)
{
	__u32 word = 0;

	if (KNOB(KNOB_KERNEL_CASTS))
		return cast_kernel_word(address);
	bpf_probe_read_kernel(&word, sizeof(word), address);
	return word;
}
