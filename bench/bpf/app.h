/* The application that is measured: it adds to ACCESSES hash entries of the packet's /24. */

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_HASH);
	__uint(max_entries, 1024);
	__type(key, __u64);
	__type(value, __u64);
} sums SEC(".maps");

static __always_inline void work(__u32 destination, __u64 bytes)
{
	for (__u64 access = 0; access < ACCESSES; access++) {
		__u64 key = access << 32 | (destination & bpf_htonl(0xffffff00));
		__u64 *sum = bpf_map_lookup_elem(&sums, &key);

		if (sum)
			*sum += bytes;
		else
			bpf_map_update_elem(&sums, &key, &bytes, BPF_NOEXIST);
	}
}
