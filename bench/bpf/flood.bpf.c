/* Makes a flood from few frames, at less cost to the sender than any socket. */
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

/* Each entry is the same device, and gets a copy. Rust sets the size. */
struct {
	__uint(type, BPF_MAP_TYPE_DEVMAP);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} copies SEC(".maps");

SEC("xdp")
int multiply(void *ctx __attribute__((unused)))
{
	return bpf_redirect_map(&copies, 0, BPF_F_BROADCAST);
}

/* Test-run on one frame, which leaves by the device that it is said to have come from. */
SEC("tc")
int seed(struct __sk_buff *skb)
{
	return bpf_clone_redirect(skb, skb->ifindex, 0);
}

char flood_license[] SEC("license") = "Dual MIT/GPL";
