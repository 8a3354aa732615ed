/* Checksums are mended by the difference between the sums before and after all rewrites. */
#pragma once

#include "nic/bpf/checksum.h"
#include "host/middlebox/bpf/work.h"

#define ICMP_CHECKSUM_OFFSET 2

/* Of a constant number of 64-bit words. Halves are loaded, as they may just have been stored so. */
static __always_inline __u64 sum_words(const void *words, int count)
{
	__u64 sum = 0;

#pragma unroll
	for (int i = 0; i < 2 * count; i++) {
		sum += ((const __u32 *)words)[i];
		barrier_var(sum);
	}
	return sum;
}

static __always_inline __u64 sum_addresses(const struct work *work, const void *ip)
{
	return is_ipv4(work) ? sum_words(ip + offsetof(struct iphdr, saddr), 1)
			     : sum_words(ip + offsetof(struct ipv6hdr, saddr), 4);
}

/* 0 for no change. Every sum here is less than the multiple of 0xffff that is added. */
static __always_inline __u64 change_between(__u64 before, __u64 after)
{
	return before == after ? 0 : after + (0xffffull << 24) - before;
}

static __always_inline void mend(__u16 *checksum, __u64 change)
{
	if (change)
		*checksum = changed_checksum(*checksum, change);
}

/* In UDP, 0 stands for no checksum. */
static __always_inline void mend_transport(__u16 *checksum, __u8 protocol, __u64 change)
{
	if (protocol == IPPROTO_UDP && !*checksum)
		return;
	mend(checksum, change);
	if (protocol == IPPROTO_UDP && !*checksum)
		*checksum = 0xffff;
}

/* 0 for a protocol whose checksum is not known. */
static __always_inline __u32 checksum_offset(__u8 protocol)
{
	return protocol == IPPROTO_TCP                                  ? TCP_CHECKSUM_OFFSET
	       : protocol == IPPROTO_UDP                                ? UDP_CHECKSUM_OFFSET
	       : protocol == IPPROTO_ICMP || protocol == IPPROTO_ICMPV6 ? ICMP_CHECKSUM_OFFSET
									: 0;
}
