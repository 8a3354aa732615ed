/*
 * The hash stage: a keyed hash of one direction's 5-tuple, and its place in the sketch.
 *
 * It is an NH sum, one multiplication for two words, with MurmurHash3's finaliser to spread the
 * bits. BPF has no rotation, which makes jhash several times longer, and the NFP can multiply
 * 32-bit operands.
 */
#pragma once

#include "nic/bpf/parse.h"

#define KEYED(word, index) ((__u64)(__u32)((word) + (__u32)KNOB(KNOB_HASH_KEY + (index))))
#define KEYED_PAIR(first, second, index) (KEYED(first, index) * KEYED(second, (index) + 1))

static __always_inline __u32 avalanche(__u32 value)
{
	value = (value ^ value >> 16) * 0x85ebca6b;
	value = (value ^ value >> 13) * 0xc2b2ae35;
	return value ^ value >> 16;
}

/* Without a branch, since half of all flows would mispredict it. 32 for 0. */
static __always_inline __u32 trailing_zeros(__u32 value)
{
	__u32 ones = ~value & (value - 1);

	/* Or the compiler sees what this is, and uses a table in .rodata. */
	barrier_var(ones);
	ones -= ones >> 1 & 0x55555555;
	ones = (ones & 0x33333333) + (ones >> 2 & 0x33333333);
	return ((ones + (ones >> 4)) & 0x0f0f0f0f) * 0x01010101 >> 24;
}

/* Sets the hash, and returns what place_in_sketch() needs beside it. */
static __always_inline __u32 hash_flow(void *data, void *end, struct prefix *prefix)
{
	void *header = data + prefix->l3_offset;

	__u64 sum;

	if (prefix->flags & PREFIX_IPV4) {
		struct iphdr *ip = header;

		if ((void *)(ip + 1) > end)
			return 0;
		sum = KEYED_PAIR(ip->saddr, ip->daddr, 2);
	} else if (prefix->flags & PREFIX_IPV6) {
		struct ipv6hdr *ip = header;
		const __u32 *from = ip->saddr.in6_u.u6_addr32, *to = ip->daddr.in6_u.u6_addr32;

		if ((void *)(ip + 1) > end)
			return 0;
		sum = KEYED_PAIR(from[0], from[1], 2);
		sum += KEYED_PAIR(from[2], from[3], 4);
		sum += KEYED_PAIR(to[0], to[1], 6);
		sum += KEYED_PAIR(to[2], to[3], 8);
	} else {
		return 0;
	}
	sum += KEYED_PAIR(read_ports(data, end, prefix), prefix->protocol, 0);

	/* Hash and rank together keep all 64 bits of the sum, so the sketch does not saturate. */
	prefix->hash = avalanche(sum ^ sum >> 32);
	return sum + prefix->hash;
}

static __always_inline __u32 bucket_of(__u32 hash)
{
	return hash >> (32 - SKETCH_BITS);
}

static __always_inline void place_in_sketch(struct prefix *prefix, __u32 rest_of_sum)
{
	if (!(prefix->flags & (PREFIX_IPV4 | PREFIX_IPV6)))
		return;
	prefix->bucket = bucket_of(prefix->hash);
	prefix->rank = trailing_zeros(avalanche(rest_of_sum)) + 1;
}
