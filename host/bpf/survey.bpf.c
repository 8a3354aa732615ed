/*
 * Reads what netlink does not tell about the caller's network namespace. These programs are never
 * attached: the daemon runs them with BPF_PROG_TEST_RUN.
 */
#include "host/bpf/abi.h"
#include "host/bpf/kernel.h"

#define XFRM_POLICY_IN 0
#define XFRM_POLICY_OUT 1
#define XFRM_POLICY_FWD 2
#define XFRM_USERPOLICY_ACCEPT 2

#define NETNS_BPF_FLOW_DISSECTOR 0
#define NETDEV_HASHENTRIES 256
#define MAX_DEVICES_IN_BUCKET 256
#define MAX_DEVICES 65536
#define MAX_UPPERS 8192
#define RTAX_MTU 2

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct survey);
} survey SEC(".maps");

static __always_inline struct net *own_namespace(void)
{
	struct task_struct *task = (struct task_struct *)bpf_get_current_task();

	return BPF_CORE_READ(task, nsproxy, net_ns);
}

static __always_inline void name_hook(struct nf_hook_entry *entry, struct nf_hook_ops *operations,
				      struct survey_hook *out)
{
	__u64 function = (__u64)BPF_CORE_READ(entry, hook);
	struct nft_chain *chain = BPF_CORE_READ(entry, priv);

	bpf_snprintf((char *)out->function, SURVEY_NAME_SIZE, "%ps", &function, sizeof(function));
	out->priority = BPF_CORE_READ(operations, priority);
	if (bpf_core_type_exists(struct nft_chain)) {
		out->table_handle = BPF_CORE_READ(chain, table, handle);
		out->chain_handle = BPF_CORE_READ(chain, handle);
	}
}

/* Global, so that the verifier goes through it once. */
__noinline int name_hooks(__u64 address, struct survey_hooks *out)
{
	struct nf_hook_entries *entries = (void *)address;
	__u64 count = entries ? BPF_CORE_READ(entries, num_hook_entries) : 0;
	__u64 entry_size = bpf_core_type_size(struct nf_hook_entry);
	void *first = (void *)entries + bpf_core_field_offset(struct nf_hook_entries, hooks);
	/* nf_hook_entries_get_hook_ops() */
	struct nf_hook_ops **all_operations = first + count * entry_size;

	if (!out)
		return 0;
	out->count = count;
	for (__u64 i = 0; i < SURVEY_MAX_HOOKS && i < count; i++) {
		struct nf_hook_ops *operations;

		bpf_probe_read_kernel(&operations, sizeof(operations), all_operations + i);
		name_hook(first + i * entry_size, operations, &out->hooks[i]);
	}
	return 0;
}

static __always_inline void name_family(const void *lists, struct survey_hooks *out)
{
	__u64 addresses[SURVEY_HOOK_POINTS];

	bpf_probe_read_kernel(addresses, sizeof(addresses), lists);
	for (int point = 0; point < SURVEY_HOOK_POINTS; point++)
		name_hooks(addresses[point], &out[point]);
}

static __always_inline void find_generation(struct net *net, struct survey *out)
{
	const __u8 first_byte[4] = {0xff};
	__u32 word = 0;

	if (bpf_core_field_exists(net->nft.base_seq)) {
		out->generation_address = (__u64)&net->nft.base_seq;
		out->generation_mask = 0xffffffff;
	} else if (bpf_core_field_exists(net->nft.gencursor)) {
		out->generation_address = (__u64)&net->nft.gencursor;
		out->generation_mask = *(const __u32 *)first_byte;
	}
	bpf_probe_read_kernel(&word, sizeof(word), (void *)out->generation_address);
	out->generation = word & out->generation_mask;
}

SEC("xdp")
int survey_namespace(void *ctx __attribute__((unused)))
{
	struct net *net = own_namespace();
	struct survey *out = only_entry(&survey);

	if (!out)
		return 0;
	out->valid = net != NULL;
	out->namespace_address = (__u64)net;
	out->route_generation = BPF_CORE_READ(net, ipv4.rt_genid.counter);
	out->jiffies = bpf_jiffies64();
	out->veth_shows_skb = bpf_core_field_exists(struct veth_xdp_buff, skb);
	out->flow_dissector = BPF_CORE_READ(net, bpf.run_array[NETNS_BPF_FLOW_DISSECTOR]) != NULL;
	find_generation(net, out);

	if (bpf_core_field_exists(net->xfrm)) {
		out->ipsec_inbound = BPF_CORE_READ(net, xfrm.policy_count[XFRM_POLICY_IN]) ||
				     BPF_CORE_READ(net, xfrm.policy_default[XFRM_POLICY_IN]) !=
					     XFRM_USERPOLICY_ACCEPT;
		out->ipsec_policies = BPF_CORE_READ(net, xfrm.policy_count[XFRM_POLICY_OUT]) +
				      BPF_CORE_READ(net, xfrm.policy_count[XFRM_POLICY_FWD]);
		out->ipsec_blocks_by_default =
			BPF_CORE_READ(net, xfrm.policy_default[XFRM_POLICY_OUT]) !=
				XFRM_USERPOLICY_ACCEPT ||
			BPF_CORE_READ(net, xfrm.policy_default[XFRM_POLICY_FWD]) !=
				XFRM_USERPOLICY_ACCEPT;
	}

	if (bpf_core_field_exists(net->nf)) {
		name_family(&net->nf.hooks_ipv4, out->ipv4);
		name_family(&net->nf.hooks_ipv6, out->ipv6);
	}
	if (bpf_core_field_exists(net->nf.hooks_bridge))
		name_family(&net->nf.hooks_bridge, out->bridge);
	return 0;
}

struct upper_walk {
	struct list_head *head, *at;
	struct net *net;
	bool foreign;
};

static long check_upper(__u32 index __attribute__((unused)), struct upper_walk *walk)
{
	struct list_head *previous = walk->at;
	struct netdev_adjacent *upper;

	walk->at = BPF_CORE_READ(previous, next);
	if (!walk->at || walk->at == walk->head)
		return 1;
	upper = (void *)walk->at - bpf_core_field_offset(struct netdev_adjacent, list);
	walk->foreign = BPF_CORE_READ(upper, dev, nd_net.net) != walk->net;
	return walk->foreign;
}

/* Global, as name_hooks() is. */
__noinline int has_foreign_upper(__u64 address)
{
	struct net_device *dev = (void *)address;
	struct list_head *head = &dev->adj_list.upper;
	struct upper_walk walk = {head, head, BPF_CORE_READ(dev, nd_net.net), false};

	bpf_loop(MAX_UPPERS, check_upper, &walk, 0);
	return walk.foreign;
}

static __always_inline int device_facts(struct net_device *dev)
{
	int facts = DEVICE_FOUND;

	if (BPF_CORE_READ(dev, rx_handler) ||
	    (bpf_core_field_exists(dev->dsa_ptr) && BPF_CORE_READ(dev, dsa_ptr)))
		facts |= DEVICE_RX_HANDLER;
	if (bpf_core_field_exists(dev->nf_hooks_ingress) && BPF_CORE_READ(dev, nf_hooks_ingress))
		facts |= DEVICE_NETFILTER_INGRESS;
	if (bpf_core_field_exists(dev->nf_hooks_egress) && BPF_CORE_READ(dev, nf_hooks_egress))
		facts |= DEVICE_NETFILTER_EGRESS;
	if (has_foreign_upper((__u64)dev))
		facts |= DEVICE_FOREIGN_UPPER;
	return facts;
}

/* The frame starts with an ifindex, which is looked up as dev_get_by_index_rcu() does. */
SEC("xdp")
int survey_device(struct xdp_md *ctx)
{
	struct net *net = own_namespace();
	int *ifindex = frame_start(ctx);
	struct hlist_head *bucket;
	struct hlist_node *node;

	if ((void *)(ifindex + 1) > frame_end(ctx))
		return 0;
	bucket = BPF_CORE_READ(net, dev_index_head) + (__u32)*ifindex % NETDEV_HASHENTRIES;
	node = BPF_CORE_READ(bucket, first);
	for (int i = 0; node && i < MAX_DEVICES_IN_BUCKET; i++) {
		struct net_device *dev =
			(void *)node - bpf_core_field_offset(struct net_device, index_hlist);

		if (BPF_CORE_READ(dev, ifindex) == *ifindex)
			return device_facts(dev);
		node = BPF_CORE_READ(node, next);
	}
	return 0;
}

struct device_walk {
	struct list_head *head, *at;
	__u64 digest;
};

static __always_inline void digest_word(struct device_walk *walk, __u64 word)
{
	walk->digest = (walk->digest ^ word ^ word >> 32) * 0x100000001b3;
}

static long digest_device(__u32 index __attribute__((unused)), struct device_walk *walk)
{
	struct list_head *previous = walk->at;
	struct net_device *dev;
	struct inet6_dev *ipv6;
	struct in_device *ipv4;
	__u64 sysctls[4];

	walk->at = BPF_CORE_READ(previous, next);
	if (!walk->at || walk->at == walk->head)
		return 1;
	dev = (void *)walk->at - bpf_core_field_offset(struct net_device, dev_list);
	ipv4 = BPF_CORE_READ(dev, ip_ptr);
	ipv6 = BPF_CORE_READ(dev, ip6_ptr);

	digest_word(walk, device_facts(dev));
	bpf_core_read(sysctls, sizeof(sysctls), &ipv4->cnf.data);
	for (int i = 0; i < 4; i++)
		digest_word(walk, sysctls[i]);
	digest_word(walk, BPF_CORE_READ(ipv6, cnf.mtu6));
	digest_word(walk, BPF_CORE_READ(ipv6, cnf.accept_ra));
	digest_word(walk, BPF_CORE_READ(ipv6, cnf.accept_redirects));
	digest_word(walk, BPF_CORE_READ(ipv6, cnf.disable_ipv6));
	/* Each attach or detach moves the pointer. */
	if (bpf_core_field_exists(dev->tcx_ingress)) {
		digest_word(walk, (__u64)BPF_CORE_READ(dev, tcx_ingress));
		digest_word(walk, (__u64)BPF_CORE_READ(dev, tcx_egress));
	}
	return 0;
}

/* A digest of what links do not announce, at a small part of the cost of reading them. */
SEC("xdp")
int survey_links(void *ctx __attribute__((unused)))
{
	struct list_head *head = &own_namespace()->dev_base_head;
	struct device_walk walk = {.head = head, .at = head};

	bpf_loop(MAX_DEVICES, digest_device, &walk, 0);
	return walk.digest ^ walk.digest >> 32;
}

/* Each next hop of an IPv6 multipath route has its own MTU, but a dump shows only the first. */
SEC("iter/ipv6_route")
int survey_sibling_mtus(struct bpf_iter__ipv6_route *ctx)
{
	struct fib6_info *route = ctx->rt;
	struct sibling_mtu found;

	if (!route || !route->fib6_nsiblings)
		return 0;
	found.mtu = BPF_CORE_READ(route, fib6_metrics, metrics[RTAX_MTU - 1]);
	found.prefix_length = route->fib6_dst.plen;
	bpf_core_read(found.address, sizeof(found.address), &route->fib6_dst.addr);
	if (found.mtu)
		bpf_seq_write(ctx->meta->seq, &found, sizeof(found));
	return 0;
}

/* The frame starts with an IPv4 source and destination; returns the gateway for them from lo. */
SEC("xdp")
int survey_gateway(struct xdp_md *ctx)
{
	struct bpf_fib_lookup fib = {.family = AF_INET, .ifindex = ctx->ingress_ifindex};
	__be32 *addresses = frame_start(ctx);

	if ((void *)(addresses + 2) > frame_end(ctx))
		return 0;
	fib.ipv4_src = addresses[0];
	fib.ipv4_dst = addresses[1];
	bpf_fib_lookup(ctx, &fib, sizeof(fib), 0);
	return fib.ipv4_dst;
}

char survey_license[] SEC("license") = "Dual MIT/GPL";
