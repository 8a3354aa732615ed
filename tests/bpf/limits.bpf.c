/* Small programs that each break one limit of the NFP, and some that keep just within them. */
#include <linux/bpf.h>

#define PROGRAM(name) __attribute__((section("xdp"))) int name(struct xdp_md *ctx)

#define MAP(name, kind, flags, entries, key_bytes, value_bytes)                                    \
	struct {                                                                                   \
		int (*type)[kind];                                                                 \
		int (*map_flags)[flags];                                                           \
		int (*max_entries)[entries];                                                       \
		int (*key_size)[key_bytes];                                                        \
		int (*value_size)[value_bytes];                                                    \
	} name __attribute__((section(".maps")))

/* A program that only looks a key up in a map of that shape. */
#define LOOKUP_IN(name, kind, flags, entries, key_bytes, value_bytes)                              \
	MAP(name##_map, kind, flags, entries, key_bytes, value_bytes);                             \
	PROGRAM(name)                                                                              \
	{                                                                                          \
		__u32 key[(key_bytes) / 4] = {};                                                   \
		return lookup(&name##_map, key) ? XDP_PASS : XDP_DROP;                             \
	}

/* A program that is one piece of assembly, with a random number in r0. */
#define ASSEMBLY(name, text)                                                                       \
	PROGRAM(name)                                                                              \
	{                                                                                          \
		asm volatile("call 7;" text ::: "r0", "r1", "r2", "r3", "r4", "r5");               \
		return XDP_PASS;                                                                   \
	}

/* A program that does `work` with the `value` of a map of its own. */
#define WITH_VALUE(name, work)                                                                     \
	MAP(name##_map, BPF_MAP_TYPE_ARRAY, 0, 1, 4, 16);                                          \
	PROGRAM(name)                                                                              \
	{                                                                                          \
		__u32 key = 0;                                                                     \
		volatile __u64 *value = lookup(&name##_map, &key);                                 \
		if (value) {                                                                       \
			work;                                                                      \
		}                                                                                  \
		return XDP_PASS;                                                                   \
	}

static void *(*const lookup)(void *map, const void *key) = (void *)BPF_FUNC_map_lookup_elem;
static long (*const update)(void *, void *, void *, __u64) = (void *)BPF_FUNC_map_update_elem;
static __u32 (*const random)(void) = (void *)BPF_FUNC_get_prandom_u32;

ASSEMBLY(clock, "call 5")
ASSEMBLY(redirect, "r1 = 1; r2 = 0; call 23")
WITH_VALUE(map_update, __u64 fresh[2] = {}; update(&map_update_map, &key, fresh, 0))

LOOKUP_IN(per_cpu_map, BPF_MAP_TYPE_PERCPU_ARRAY, 0, 1, 4, 8)
LOOKUP_IN(lru_map, BPF_MAP_TYPE_LRU_HASH, 0, 1, 4, 8)
LOOKUP_IN(map_flags, BPF_MAP_TYPE_HASH, BPF_F_NO_PREALLOC, 1, 4, 8)
LOOKUP_IN(wide_value, BPF_MAP_TYPE_ARRAY, 0, 1, 4, 64)
LOOKUP_IN(wide_entry, BPF_MAP_TYPE_HASH, 0, 1, 36, 28)
LOOKUP_IN(many_entries, BPF_MAP_TYPE_HASH, 0, 2048001, 4, 8)
/* The kernel frees maps a while later, so this leaves room for those of its neighbours. */
LOOKUP_IN(fine_largest_map, BPF_MAP_TYPE_HASH, 0, 2047900, 8, 56)

WITH_VALUE(map_store, *value = 1)
WITH_VALUE(read_and_add, __sync_fetch_and_add(value, 1); if (*value) return XDP_DROP)
WITH_VALUE(fetching_add, if (__sync_fetch_and_add(value, 1)) return XDP_DROP)
WITH_VALUE(variable_value, if (value[random() & 1]) return XDP_DROP)
WITH_VALUE(key_in_map, if (lookup(&key_in_map_map, (void *)value)) return XDP_DROP)
WITH_VALUE(fine_read_beside_add, __sync_fetch_and_add(value, 1); if (value[1]) return XDP_DROP)

ASSEMBLY(modulo, "w0 %%= 10")
ASSEMBLY(variable_divisor, "w0 = w0; w1 = 1000; w1 /= w0")
ASSEMBLY(wide_multiply, "r0 <<= 20; r0 *= r0")
ASSEMBLY(variable_stack, "r1 = 0; *(u64 *)(r10 - 8) = r1; r0 &= 7; r0 += r10; r1 = *(u8 *)(r0 - 8)")
ASSEMBLY(stack_atomic, "r1 = 0; *(u64 *)(r10 - 8) = r1; lock *(u64 *)(r10 - 8) += r1")
ASSEMBLY(too_long, ".rept 2600; r0 += 1000000; .endr")
ASSEMBLY(v4_byte_swap, "r0 = bswap32 r0")
ASSEMBLY(v4_signed_load, "*(u64 *)(r10 - 8) = r0; r0 = *(s8 *)(r10 - 8)")
ASSEMBLY(v4_store_immediate, "*(u64 *)(r10 - 8) = 1")
ASSEMBLY(mistranslated_move, "r0 = (s8)r0")
ASSEMBLY(mistranslated_division, "w0 = w0; w0 s/= 7")
ASSEMBLY(fine_arithmetic, "w0 = w0; r0 *= r0; w0 = w0; w0 /= 7; r0 <<= 3; r0 = be32 r0")
ASSEMBLY(fine_bounded_multiply, "if r0 > 1000 goto +1; r0 *= r0")
ASSEMBLY(fine_loop, "r1 = 0; r1 += 1; if r1 < 10 goto -2")
ASSEMBLY(fine_dead_code, "r1 = 0; if r1 == 0 goto +1; call 5")
ASSEMBLY(fine_whole_stack, "*(u64 *)(r10 - 512) = r0")

PROGRAM(ingress_ifindex)
{
	return ctx->ingress_ifindex ? XDP_PASS : XDP_DROP;
}

PROGRAM(read_queue)
{
	return ctx->rx_queue_index ? XDP_PASS : XDP_DROP;
}

PROGRAM(fine_choose_queue)
{
	ctx->rx_queue_index = random() & 3;
	return XDP_PASS;
}

volatile int setting;

PROGRAM(global_variable)
{
	return setting ? XDP_PASS : XDP_DROP;
}

/* Within the kernel's 512 bytes, but not once the card has added what a call saves. */
static __attribute__((noinline)) int deep_callee(void)
{
	asm volatile("r6 = 0; *(u64 *)(r10 - 480) = r6" ::: "r6");
	return random() & XDP_PASS;
}

PROGRAM(deep_stack)
{
	return deep_callee();
}

char terms[] __attribute__((section("license"))) = "Dual MIT/GPL";
