/*
 * A stage that holds each IPv4 address, and each IPv6 /64, to a rate.
 *
 *	shunt stage add rate_limit.c --dev eth0
 */
#include <shunt_stage.h>

#define PACKETS_PER_SECOND 1000
#define BURST 100
#define NANOSECONDS_PER_PACKET (1000000000ULL / PACKETS_PER_SECOND)

struct source {
	__u32 version;
	__be32 address[2];
};

/* When each source's bucket will be full again. The quietest source makes room for a new one. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 65536);
	__type(key, struct source);
	__type(value, __u64);
} full_at SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u64);
} over_limit SEC(".maps");

/* CPUs that meet the same source at the same moment can each let one packet too many pass. */
static __always_inline bool take_token(const struct source *source)
{
	__u64 now = bpf_ktime_get_coarse_ns(), after_one = now + NANOSECONDS_PER_PACKET;
	__u64 *full = bpf_map_lookup_elem(&full_at, source);

	if (!full)
		bpf_map_update_elem(&full_at, source, &after_one, BPF_NOEXIST);
	else if (*full <= now)
		*full = after_one;
	else if (*full < now + BURST * NANOSECONDS_PER_PACKET)
		__sync_fetch_and_add(full, NANOSECONDS_PER_PACKET);
	else
		return false;
	return true;
}

SHUNT_STAGE(packet)
{
	const struct iphdr *ipv4 = SHUNT_IPV4(packet);
	const struct ipv6hdr *ipv6 = SHUNT_IPV6(packet);
	struct source source = {.version = packet->version};
	__u32 first = 0;
	__u64 *dropped;

	if (ipv4)
		source.address[0] = ipv4->saddr;
	else if (ipv6)
		__builtin_memcpy(source.address, &ipv6->saddr, sizeof(source.address));
	else
		return SHUNT_PASS;
	if (take_token(&source))
		return SHUNT_PASS;

	dropped = bpf_map_lookup_elem(&over_limit, &first);
	if (dropped)
		++*dropped;
	return SHUNT_DROP;
}
