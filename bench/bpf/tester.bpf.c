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
	__uint(max_entries, MAX_LANES);
	__type(key, __u32);
	__type(value, struct tally);
} tally SEC(".maps");

/* Frames as the tester took them out of each loop. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, MAX_LANES *FRAMES_IN_LOOP);
	__type(key, __u32);
	__type(value, struct head);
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

static __always_inline void advance(__be32 *word, __u32 step)
{
	*word = bpf_htonl(bpf_ntohl(*word) + step);
}

/* Moves the first flow's frame on to `flow`: prefix by prefix, then host by host, then by port. */
static __always_inline void choose_flow(struct ethhdr *eth, __u32 flow, const struct orders *todo)
{
	__u32 prefix = flow % todo->prefixes * todo->stride, source = flow & todo->source_bits;
	__u32 host = 0, port = flow / todo->prefixes;
	struct udphdr *udp;

	if (!todo->has_one_host) {
		host = port % HOSTS_IN_PREFIX;
		port /= HOSTS_IN_PREFIX;
	}
	if (eth->h_proto == bpf_htons(ETH_P_IP)) {
		struct iphdr *ip = (void *)(eth + 1);
		__u64 step = prefix << 8 | host;

		advance(&ip->daddr, step);
		advance(&ip->saddr, source);
		ip->check = raise_checksum(ip->check, step + source);
		udp = (void *)(ip + 1);
		if (ip->protocol == IPPROTO_TCP) {
			struct tcphdr *tcp = (void *)udp;

			tcp->check = raise_checksum(tcp->check, step + source + port);
		}
	} else {
		struct ipv6hdr *ip = (void *)(eth + 1);

		advance((__be32 *)&ip->daddr.in6_u.u6_addr16[1], prefix);
		advance(&ip->daddr.in6_u.u6_addr32[3], host);
		advance(&ip->saddr.in6_u.u6_addr32[3], source);
		udp = (void *)(ip + 1);
		/* The first two bytes of payload keep the UDP checksum right. */
		*(__be16 *)(udp + 1) = bpf_htons(~fold_checksum(prefix + host + source + port));
	}
	udp->source = bpf_htons(bpf_ntohs(udp->source) + port);
}

static __always_inline void copy_head(void *to, const void *from)
{
	for (int i = 0; i < HEAD_SIZE / 8; i++)
		((__u64 *)to)[i] = ((const __u64 *)from)[i];
}

static __always_inline const struct head *head_for(const struct orders *todo, __u64 length)
{
	for (int i = 0; i < MAX_SIZES; i++)
		if (likely(todo->heads[i].length == length))
			return &todo->heads[i];
	return NULL;
}

SEC("xdp")
int tester(struct xdp_md *ctx)
{
	__u32 lane = ctx->rx_queue_index;
	struct orders *todo = only_entry(&orders);
	struct tally *done = bpf_map_lookup_elem(&tally, &lane);
	struct ethhdr *eth = frame_start(ctx);
	const struct head *head;
	__u8 ttl;

	/* The router's own chatter goes to group addresses, or has other sizes. */
	if (!todo || !done || (void *)eth + HEAD_SIZE > frame_end(ctx) || eth->h_dest[0] & 1)
		return XDP_DROP;
	head = head_for(todo, frame_length(ctx));
	if (!head)
		return XDP_DROP;

	ttl = eth->h_proto == bpf_htons(ETH_P_IP) ? ((struct iphdr *)(eth + 1))->ttl
						  : ((struct ipv6hdr *)(eth + 1))->hop_limit;
	if (ttl != todo->expected_ttl || *(__u32 *)eth != *(__u32 *)todo->expected_mac ||
	    *(__u16 *)&eth->h_dest[4] != *(__u16 *)&todo->expected_mac[4])
		done->wrong++;
	if (unlikely(++done->seen > READ_ONCE(todo->budget))) {
		__u32 index = lane * FRAMES_IN_LOOP + done->removed % FRAMES_IN_LOOP;
		struct head *kept = bpf_map_lookup_elem(&specimens, &index);

		if (kept) {
			copy_head(kept->bytes, eth);
			kept->length = head->length;
		}
		done->removed++;
		return XDP_DROP;
	}

	copy_head(eth, head->bytes);
	/* As with RSS, each loop has flows of its own. */
	choose_flow(eth, ((__u32)done->seen * todo->lanes + lane) % todo->flows, todo);
	if (KNOB(KNOB_PLAY_NIC))
		nic_stages(ctx);
	return bpf_redirect_map(&way_out, 0, XDP_DROP);
}

/* Test-run on one frame. All copies are queued before the first starts to circle. */
SEC("tc")
int fill_loop(struct __sk_buff *skb)
{
	const struct orders *todo = only_entry(&orders);
	const struct head *head = todo ? head_for(todo, skb->len) : NULL;
	__u32 copies = head ? head->copies : FRAMES_IN_LOOP;

	for (__u32 i = 0; i < FRAMES_IN_LOOP && i < copies; i++)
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
