/*
 * The program of a server on AF_XDP. The steer stage calls it; without a daemon it is on the hook
 * itself. Once the server's sockets are closed it passes everything.
 */
#define context xdp_md
#define HOOK HOOK_XDP

#include "helpers/bpf/classifier.h"
#include "host/bpf/guard.h"
#include "host/bpf/key.h"
#include "host/bpf/xdp/steer.h"

/* By receive queue. The loader sets the size. */
struct {
	__uint(type, BPF_MAP_TYPE_XSKMAP);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} server_sockets SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, STEERING_COUNTERS);
	__type(key, __u32);
	__type(value, __u64);
} server_counters SEC(".maps");

struct hearing {
	struct walk walk;
	struct flow flow;
	struct connection connection;
	union details details;
	struct segment_start segment;
	struct upkeep upkeep;
	struct packet packet;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct hearing);
} hearings SEC(".maps");

static __always_inline int counted(__u32 counter, int verdict)
{
	__u64 *count = bpf_map_lookup_elem(&server_counters, &counter);

	if (count)
		++*count;
	return verdict;
}

static __always_inline bool is_of_ipv4(const struct ethhdr *eth)
{
	return eth->h_proto == bpf_htons(ETH_P_IP);
}

static __always_inline bool may_open_connection(struct xdp_md *ctx)
{
	const struct ethhdr *eth = frame_start(ctx);
	const __u8 *flags;

	if ((void *)(eth + 1) > frame_end(ctx))
		return false;
	flags = (const void *)(eth + 1) +
		network_header_size(is_of_ipv4(eth) ? AF_INET : AF_INET6) + 13;
	return (void *)(flags + 1) <= frame_end(ctx) && (*flags & (TCP_SYN | TCP_ACK)) == TCP_SYN;
}

static __always_inline bool read_segment(struct xdp_md *ctx, struct hearing *hearing)
{
	const struct ethhdr *eth = frame_start(ctx);
	const struct ipv6hdr *six = (const void *)(eth + 1);
	const struct iphdr *four = (const void *)(eth + 1);
	struct flow *flow = &hearing->flow;

	/* As much as IPv4 and TCP take together. */
	if ((void *)(six + 1) > frame_end(ctx))
		return false;
	if (is_of_ipv4(eth)) {
		flow->family = AF_INET;
		flow->addresses[0] = joined(four->saddr, four->daddr);
		hearing->packet.length = bpf_ntohs(four->tot_len);
	} else {
		flow->family = AF_INET6;
		__builtin_memcpy(flow->addresses, &six->saddr, sizeof(flow->addresses));
		hearing->packet.length = sizeof(*six) + bpf_ntohs(six->payload_len);
	}
	flow->protocol = IPPROTO_TCP;
	read_details(ctx, &hearing->packet, flow, &hearing->details, &hearing->segment);
	hearing->connection.ports = flow->ports = hearing->details.words[DETAIL_TRANSPORT];
	__builtin_memcpy(hearing->connection.addresses, flow->addresses, sizeof(flow->addresses));
	return true;
}

/* Whether it belongs to a connection that Linux translates. */
__noinline int is_translated(struct xdp_md *ctx)
{
	struct hearing *hearing = only_entry(&hearings);
	struct nf_conn *entry;
	__u32 status;

	if (!conntrack_is_reachable() || !hearing || !read_segment(ctx, hearing))
		return false;
	entry = find_entry(ctx, &hearing->flow, &hearing->upkeep);
	if (!entry)
		return false;
	status = entry->status;
	bpf_ct_release(entry);
	return status & (IPS_SRC_NAT | IPS_DST_NAT);
}

__noinline int passes_chains(__u32 image, __u32 link)
{
	struct hearing *hearing = only_entry(&hearings);

	if (!hearing)
		return false;
	hearing->walk.counted = 0;
	for (int i = KEY_MEMO; i < KEY_MEMO_END; i++)
		hearing->walk.key[i] = 0;
	return classify(image, &hearing->walk, link) == SEGMENT_ACCEPTS;
}

/* Whether the chains on the way to a local socket are sure to accept this SYN. */
__noinline int is_admitted(struct xdp_md *ctx)
{
	const struct claims *known = only_entry(&claims);
	struct hearing *hearing = only_entry(&hearings);
	const struct filter_header *header;
	__u32 image = current_image(), *key;

	if (!known || !hearing || !read_segment(ctx, hearing))
		return false;
	header = image_cell(image, hearing->flow.family == AF_INET6);
	if (!header || header->flags & FILTER_ABSENT)
		return false;
	key = hearing->walk.key;
	key_start(key, &hearing->flow, &hearing->details, &known->port, hearing->packet.length);
	key[KEY_TRAITS] = TRAIT_DELIVERED;
#pragma unroll
	for (int segment = 0; segment < SEGMENT_COUNT; segment++) {
		if (header->segments[segment] && !passes_chains(image, header->segments[segment]))
			return false;
		if (segment == SEGMENT_BEFORE_TRACKING && header->flags & FILTER_TRACKS &&
		    key[KEY_CT_STATE] != CT_STATE_UNTRACKED) {
			key_track(key, &hearing->flow, &hearing->connection);
			key[KEY_CT_STATE] = CT_STATE_NEW;
		}
	}
	return true;
}

SEC("xdp")
int shunt_server(struct xdp_md *ctx)
{
	const struct claims *known = only_entry(&claims);
	__u32 queue = ctx->rx_queue_index;
	enum claim claim = claim_of(ctx);

	if (claim == CLAIM_NONE || !known || !bpf_map_lookup_elem(&server_sockets, &queue))
		return XDP_PASS;
	if (claim == CLAIM_SEGMENT && READ_ONCE(known->translates) && is_translated(ctx))
		return XDP_PASS;
	if (claim == CLAIM_FILTERED)
		return counted(STEERING_FILTERED, XDP_DROP);
	if (KNOB(KNOB_JUDGE_SYNS) && claim == CLAIM_SEGMENT && may_open_connection(ctx)) {
		/* Its sender tries again, whereas Linux would turn it away for good. */
		if (nftables_generation(false) != READ_ONCE(known->generation))
			return counted(STEERING_REFUSED, XDP_DROP);
		/* Linux then drops, rejects or logs it as its rules say. */
		if (!is_admitted(ctx))
			return counted(STEERING_REFUSED, XDP_PASS);
	}
	return counted(STEERING_TAKEN, bpf_redirect_map(&server_sockets, queue, XDP_PASS));
}

char server_license[] SEC("license") = "Dual MIT/GPL";
