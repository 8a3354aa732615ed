/* Conntrack's structures, relocated by CO-RE, and its kfuncs. All may be in a module, or absent. */
#pragma once

#include "helpers/bpf/kernel_memory.h"

#define IPS_SEEN_REPLY (1 << 1)
#define IPS_ASSURED (1 << 2)
#define IPS_SRC_NAT (1 << 4)
#define IPS_DST_NAT (1 << 5)
#define IPS_SEQ_ADJUST (1 << 6)
#define IPS_DYING (1 << 9)
#define IPS_FIXED_TIMEOUT (1 << 10)
#define IPS_NAT_CLASH (1 << 12)
#define IPS_HELPER (1 << 13)
#define IPS_OFFLOAD (1 << 14)

#define TCP_CONNTRACK_SYN_RECV 2
#define TCP_CONNTRACK_ESTABLISHED 3
#define TCP_ACK_SET 3

/* The values differ with the kernel's configuration. */
enum nf_ct_ext_id {
	NF_CT_EXT_HELPER,
	NF_CT_EXT_NAT,
	NF_CT_EXT_ACCT,
	NF_CT_EXT_TIMEOUT,
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

union nf_inet_addr {
	__u32 all[4];
};

union nf_conntrack_man_proto {
	__be16 all;
};

struct nf_conntrack_man {
	union nf_inet_addr u3;
	union nf_conntrack_man_proto u;
};

struct nf_conntrack_tuple {
	struct nf_conntrack_man src;
	struct {
		union nf_inet_addr u3;
		union {
			__be16 all;
		} u;
	} dst;
};

struct nf_conntrack_tuple_hash {
	struct nf_conntrack_tuple tuple;
};

struct ip_ct_tcp_state {
	__u32 td_end;
	__u8 flags;
};

struct ip_ct_tcp {
	struct ip_ct_tcp_state seen[2];
	__u8 state;
	__u8 last_index;
};

struct nf_ct_udp {
	unsigned long stream_ts;
};

union nf_conntrack_proto {
	struct ip_ct_tcp tcp;
	struct nf_ct_udp udp;
};

struct nf_ct_ext {
	__u8 offset[1];
};

struct nf_conn_nat {
	int masq_index;
};

struct nf_conn {
	__u32 timeout;
	struct nf_conntrack_tuple_hash tuplehash[2];
	unsigned long status;
	__u32 mark;
	struct nf_ct_ext *ext;
	union nf_conntrack_proto proto;
};

#pragma clang attribute pop

/* Every kernel takes these first 12 bytes. */
struct bpf_ct_opts {
	__s32 netns_id;
	__s32 error;
	__u8 l4proto;
	__u8 dir;
	__u8 reserved[2];
};

extern struct nf_conn *bpf_xdp_ct_lookup(struct xdp_md *ctx, struct bpf_sock_tuple *tuple,
					 __u32 tuple_size, struct bpf_ct_opts *options,
					 __u32 options_size) __ksym __weak;
extern struct nf_conn *bpf_skb_ct_lookup(struct __sk_buff *ctx, struct bpf_sock_tuple *tuple,
					 __u32 tuple_size, struct bpf_ct_opts *options,
					 __u32 options_size) __ksym __weak;
extern int bpf_ct_change_timeout(struct nf_conn *ct, __u32 milliseconds) __ksym __weak;
extern void bpf_ct_release(struct nf_conn *ct) __ksym __weak;

#define conntrack_lookup(ctx, ...)                                                                 \
	_Generic(ctx, struct xdp_md *: bpf_xdp_ct_lookup, struct __sk_buff *: bpf_skb_ct_lookup)(  \
		ctx, __VA_ARGS__)

/* The offset of an extension from `ext`, or 0. */
#define extension_offset(ext, id)                                                                  \
	(bpf_core_enum_value_exists(enum nf_ct_ext_id, id)                                         \
		 ? *((const __u8 *)(ext) + bpf_core_field_offset(struct nf_ct_ext, offset) +       \
		     bpf_core_enum_value(enum nf_ct_ext_id, id))                                   \
		 : 0)
