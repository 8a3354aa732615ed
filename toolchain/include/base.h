/* What every BPF source of shunt starts from. */
#pragma once

#include <stdbool.h>
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/in6.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "toolchain/include/knob.h"

/* Later releases of libbpf have these. */
#ifndef likely
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#endif

/* For a value that the daemon may change while the program runs. */
#define READ_ONCE(place) (*(const volatile typeof(place) *)&(place))

/*
 * A constant chosen at load time. The loader replaces the marked ld_imm64, and the verifier then
 * drops the code that the value makes dead. Unlike .rodata, this also works on a NIC.
 */
#define KNOB(id)                                                                                   \
	({                                                                                         \
		__u64 knob;                                                                        \
		asm volatile("%0 = %1 ll" : "=r"(knob) : "i"((__u64)KNOB_MARK << 32 | (id)));      \
		knob;                                                                              \
	})

static __always_inline void *only_entry(void *map)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(map, &zero);
}

/* Two halves as the word that they make in memory. */
static __always_inline __u64 joined(__u32 first, __u32 second)
{
	return __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? (__u64)second << 32 | first
							 : (__u64)first << 32 | second;
}

#define AF_INET 2
#define AF_INET6 10

#define TCP_SYN 0x02
#define TCP_ACK 0x10

/* For the context of either hook. */
#define frame_start(ctx) ((void *)(long)(ctx)->data)
#define frame_end(ctx) ((void *)(long)(ctx)->data_end)

/* The barrier keeps the compiler from doing 32-bit arithmetic on the pointers themselves. */
static __always_inline __u64 frame_length(const struct xdp_md *ctx)
{
	__u64 length = frame_end(ctx) - frame_start(ctx);

	barrier_var(length);
	return length;
}
