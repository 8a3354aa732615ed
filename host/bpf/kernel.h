/* The few kernel structures that shunt reads, relocated by CO-RE. */
#pragma once

#include "helpers/bpf/kernel_memory.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct hlist_node {
	struct hlist_node *next;
};

struct hlist_head {
	struct hlist_node *first;
};

struct nf_hook_entry {
	void *hook;
	void *priv;
};

struct nf_hook_ops {
	int priority;
};

struct nft_table {
	__u64 handle;
};

struct nft_chain {
	struct nft_table *table;
	__u64 handle;
};

struct nf_hook_entries {
	__u16 num_hook_entries;
	struct nf_hook_entry hooks[];
};

struct netns_nf {
	struct nf_hook_entries *hooks_ipv4[5];
	struct nf_hook_entries *hooks_ipv6[5];
	struct nf_hook_entries *hooks_bridge[5];
};

struct netns_nftables {
	unsigned int base_seq;
	__u8 gencursor;
};

struct netns_xfrm {
	unsigned int policy_count[6];
	__u8 policy_default[3];
};

struct netns_bpf {
	void *run_array[2];
};

struct list_head {
	struct list_head *next;
};

typedef struct {
	int counter;
} atomic_t;

struct netns_ipv4 {
	atomic_t rt_genid;
};

struct net {
	struct netns_ipv4 ipv4;
	struct list_head dev_base_head;
	struct hlist_head *dev_index_head;
	struct netns_nf nf;
	struct netns_nftables nft;
	struct netns_xfrm xfrm;
	struct netns_bpf bpf;
};

struct ipv4_devconf {
	int data[8];
};

struct in_device {
	struct ipv4_devconf cnf;
};

struct ipv6_devconf {
	__s32 mtu6;
	__s32 accept_ra;
	__s32 accept_redirects;
	__s32 disable_ipv6;
};

struct inet6_dev {
	struct ipv6_devconf cnf;
};

typedef struct {
	struct net *net;
} possible_net_t;

struct net_device {
	int ifindex;
	struct list_head dev_list;
	struct {
		struct list_head upper;
	} adj_list;
	possible_net_t nd_net;
	struct in_device *ip_ptr;
	struct inet6_dev *ip6_ptr;
	const unsigned char *dev_addr;
	void *dsa_ptr;
	void *tcx_ingress;
	void *tcx_egress;
	struct hlist_node index_hlist;
	void *rx_handler;
	struct nf_hook_entries *nf_hooks_ingress;
	struct nf_hook_entries *nf_hooks_egress;
};

struct netdev_adjacent {
	struct net_device *dev;
	struct list_head list;
};

struct xdp_rxq_info {
	struct net_device *dev;
};

struct xdp_buff {
	struct xdp_rxq_info *rxq;
};

struct dst_metrics {
	__u32 metrics[2];
};

struct rt6key {
	struct in6_addr addr;
	int plen;
};

struct fib6_info {
	struct dst_metrics *fib6_metrics;
	struct rt6key fib6_dst;
	unsigned int fib6_nsiblings;
};

struct bpf_iter_meta {
	struct seq_file *seq;
};

struct bpf_iter__ipv6_route {
	struct bpf_iter_meta *meta;
	struct fib6_info *rt;
};

struct nsproxy {
	struct net *net_ns;
};

struct task_struct {
	struct nsproxy *nsproxy;
};

struct sk_buff {
	struct net_device *dev;
	__u8 ip_summed : 2;
	__u8 encapsulation : 1;
	__u32 vlan_all;
};

struct sk_buff_list {
	struct sk_buff *next;
};

struct veth_xdp_buff {
	struct sk_buff *skb;
};

#pragma clang attribute pop

#define CHECKSUM_PARTIAL 3

static __always_inline bool shows_veth_skb(void)
{
	return KNOB(KNOB_KERNEL_CASTS) && bpf_core_field_exists(struct veth_xdp_buff, skb);
}

/* For the XDP context of a veth; NULL unless the frame is a local sender's. */
static __always_inline struct sk_buff *skb_from_veth(void *ctx)
{
	void *field = bpf_cast_to_kern_ctx(ctx) + bpf_core_field_offset(struct veth_xdp_buff, skb);

	/* veth may be a module, and casts know only the kernel's own types. */
	return kernel_cast(field, struct sk_buff_list)->next;
}
