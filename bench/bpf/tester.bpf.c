/* The far side of the closed loop, and the bare redirect that is its ceiling. */
#include <linux/tcp.h>
#include <linux/udp.h>

#include "nic/bpf/checksum.h"
#include "bench/bpf/abi.h"

/* From the NIC's object, joined by the linker. */
extern __hidden int nic_stages(struct xdp_md *ctx);

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct orders);
} orders SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct tally);
} tally SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, FRAMES_IN_LOOP);
	__type(key, __u32);
	__type(value, struct specimen);
} specimens SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_DEVMAP);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} way_out SEC(".maps");

static __always_inline __sum16 raise_checksum(__sum16 check, __u64 step)
{
	return bpf_htons(~fold_checksum((__u16)~bpf_ntohs(check) + step));
}

/* Moves the first flow's frame on to `flow`: prefix by prefix, then host by host, then by port. */
static __always_inline void choose_flow(struct ethhdr *eth, __u32 flow, __u32 prefixes)
{
	__u32 prefix = flow % prefixes, rest = flow / prefixes;
	__u32 host = rest % HOSTS_IN_PREFIX, port = rest / HOSTS_IN_PREFIX;
	struct udphdr *udp;

	if (eth->h_proto == bpf_htons(ETH_P_IP)) {
		struct iphdr *ip = (void *)(eth + 1);
		__u32 step = prefix << 8 | host;

		ip->daddr = bpf_htonl(bpf_ntohl(ip->daddr) + step);
		ip->check = raise_checksum(ip->check, step);
		udp = (void *)(ip + 1);
		if (ip->protocol == IPPROTO_TCP) {
			struct tcphdr *tcp = (void *)udp;

			tcp->check = raise_checksum(tcp->check, step + port);
		}
	} else {
		struct ipv6hdr *ip = (void *)(eth + 1);
		__be16 *words = ip->daddr.in6_u.u6_addr16;

		words[2] = bpf_htons(bpf_ntohs(words[2]) + prefix);
		words[7] = bpf_htons(bpf_ntohs(words[7]) + host);
		udp = (void *)(ip + 1);
		/* The two bytes of payload keep the UDP checksum right. */
		*(__be16 *)(udp + 1) = bpf_htons(~fold_checksum(prefix + host + port));
	}
	udp->source = bpf_htons(bpf_ntohs(udp->source) + port);
}

SEC("xdp")
int tester(struct xdp_md *ctx)
{
	__u32 zero = 0;
	struct orders *todo = bpf_map_lookup_elem(&orders, &zero);
	struct tally *done = bpf_map_lookup_elem(&tally, &zero);
	struct ethhdr *eth = frame_start(ctx);
	__u8 ttl;

	/* The router's own chatter has other sizes. */
	if (!todo || !done || (void *)eth + FRAME_SIZE > frame_end(ctx) ||
	    (void *)eth + FRAME_SIZE + 1 <= frame_end(ctx))
		return XDP_DROP;

	ttl = eth->h_proto == bpf_htons(ETH_P_IP) ? ((struct iphdr *)(eth + 1))->ttl
						  : ((struct ipv6hdr *)(eth + 1))->hop_limit;
	if (ttl != todo->expected_ttl || *(__u32 *)eth != *(__u32 *)todo->expected_mac ||
	    *(__u16 *)&eth->h_dest[4] != *(__u16 *)&todo->expected_mac[4])
		done->wrong++;
	if (++done->seen > READ_ONCE(todo->budget)) {
		__u32 index = done->removed;
		struct specimen *kept = bpf_map_lookup_elem(&specimens, &index);

		if (kept)
			__builtin_memcpy(kept->frame, eth, FRAME_SIZE);
		done->removed++;
		return XDP_DROP;
	}

	for (int i = 0; i < FRAME_SIZE / 8; i++)
		((__u64 *)eth)[i] = ((__u64 *)todo->frame)[i];
	choose_flow(eth, (__u32)done->seen % todo->flows, todo->prefixes);
	if (KNOB(KNOB_PLAY_NIC))
		nic_stages(ctx);
	return bpf_redirect_map(&way_out, 0, XDP_DROP);
}

/* Test-run on one frame. All copies are queued before the first starts to circle. */
SEC("tc")
int fill_loop(struct __sk_buff *skb)
{
	for (int i = 0; i < FRAMES_IN_LOOP; i++)
		bpf_clone_redirect(skb, KNOB(KNOB_INJECT_IFINDEX), 0);
	return 0;
}

SEC("tc")
int send_one(struct __sk_buff *skb)
{
	return bpf_clone_redirect(skb, KNOB(KNOB_INJECT_IFINDEX), 0);
}

SEC("tc")
int send_reply(struct __sk_buff *skb)
{
	return bpf_clone_redirect(skb, KNOB(KNOB_REPLY_IFINDEX), 0);
}

SEC("xdp")
int bare_redirect(void *ctx __attribute__((unused)))
{
	return bpf_redirect_map(&way_out, 0, XDP_DROP);
}

char tester_license[] SEC("license") = "Dual MIT/GPL";
