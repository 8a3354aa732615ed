/* Internet checksums. */
#pragma once

#include "toolchain/include/base.h"

#define TCP_CHECKSUM_OFFSET 16
#define UDP_CHECKSUM_OFFSET 6

/* The ones' complement sum of a few 32-bit words, from their plain sum, which is below 2^44. */
static __always_inline __u16 fold_checksum(__u64 sum)
{
	/* The card's registers have 32 bits. */
	__u32 rest = (__u16)sum + (__u32)(sum >> 16);

	rest = (rest & 0xffff) + (rest >> 16);
	return rest + (rest >> 16);
}

/* As csum_replace4(), this never gives 0xffff. */
static __always_inline __u16 changed_checksum(__u16 checksum, __u64 change)
{
	return ~fold_checksum((__u16)~checksum + change + 0xffff);
}

static __always_inline __u16 ipv4_header_sum(const struct iphdr *ip)
{
	const __u32 *words = (const __u32 *)ip;

	return fold_checksum((__u64)words[0] + words[1] + words[2] + words[3] + words[4]);
}

static __always_inline bool ipv4_checksum_is_right(const struct iphdr *ip)
{
	return ipv4_header_sum(ip) == 0xffff;
}
