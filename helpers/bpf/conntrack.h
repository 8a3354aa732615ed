/*
 * Conntrack lookup in the kernel's own table. Every packet reads its entry, so deleting it stops a
 * flow. A packet may pass Linux by only if all that it would change in its entry is the timeout.
 */
#pragma once

#include "helpers/bpf/conntrack_kernel.h"
#include "helpers/bpf/route.h"

/* FIN, SYN, RST and ACK. */
#define TCP_TRACKED_FLAGS 0x17
#define TCP_HEADER_SIZE 20
#define UDP_HEADER_SIZE 8
/* A timeout is left alone until it is this part of a second behind. */
#define REFRESHES_PER_SECOND 50

enum standing {
	/* No entry, or one whose state this packet could move. */
	STANDING_UNSETTLED,
	/* More than tracking and NAT hangs on the entry. */
	STANDING_EXTENDED,
	STANDING_ESTABLISHED,
};

/* All of an entry that can bear on a packet's fate. */
struct connection {
	/* The other direction's tuple turned round, laid out as in a flow. */
	__u64 addresses[4];
	__u32 ports;
	/* Masquerade ends a connection that leaves by another interface than this. */
	__u32 masqueraded_on;
	__u32 mark;
	__u16 status;
	__u8 is_reply;
	__u8 standing;
};

enum window_check {
	WINDOW_FREE,
	/* Linux has seen a packet since the handover, and has taken notes again. */
	WINDOW_STALE,
	WINDOW_CHECKED,
};

/* What an entry needs if the packet does pass Linux by. */
struct upkeep {
	/* In seconds; 0 if the timeout is recent enough. */
	__u32 timeout;
	enum window_check window;
	/* For a witness: where the entry lay, its state, and the jiffy that Linux would give it. */
	__u64 address;
	__u32 tcp_state;
	__u32 earned_expiry;
	/* Room for a lookup's arguments, which the stack lacks. */
	struct bpf_ct_opts options;
	__u64 tuple[5];
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct connection_timeouts);
} ct_timeouts SEC(".maps");

/* The start of a TCP or UDP header, and how many bytes the packet has from there on. */
struct segment_start {
	union {
		__be32 sequence;
		__be16 udp_length;
	};
	__be32 acknowledged;
	__u8 data_offset;
	__u8 flags;
	__u16 length;
};

static __always_inline bool conntrack_is_reachable(void)
{
	return bpf_core_type_exists(struct bpf_ct_opts);
}

static __always_inline struct nf_conn *find_entry(struct context *ctx, const struct flow *flow,
						  struct upkeep *room)
{
	int words = flow->family == AF_INET ? 1 : 4;

	room->options =
		(struct bpf_ct_opts){.netns_id = BPF_F_CURRENT_NETNS, .l4proto = flow->protocol};
	for (int i = 0; i < words; i++)
		room->tuple[i] = flow->addresses[i];
	*(__u32 *)&room->tuple[words] = flow->ports;
	return conntrack_lookup(ctx, (void *)room->tuple, words * 8 + 4, &room->options,
				sizeof(room->options));
}

/* tcp_error() and udp_error() but for the checksum; and no TCP flag that moves the state. */
static __always_inline bool is_ordinary(const struct segment_start *segment, __u8 protocol)
{
	__u32 claimed = bpf_ntohs(segment->udp_length), least = UDP_HEADER_SIZE;

	if (protocol == IPPROTO_TCP) {
		if ((segment->flags & TCP_TRACKED_FLAGS) != TCP_ACK)
			return false;
		claimed = (segment->data_offset >> 4) * 4;
		least = TCP_HEADER_SIZE;
	}
	return claimed >= least && claimed <= segment->length;
}

/* Linux 6.1 lets no plain load read more of a union than its first member has there. */
static __always_inline __u32 window_end(const struct ip_ct_tcp_state *side)
{
	return read_kernel_word(&side->td_end);
}

static __always_inline const void *low_word(const unsigned long *word)
{
	return (const __u32 *)word + (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__);
}

/* nf_conntrack_tcp_packet(). The handshake's last segment counts, so that it starts the handover.
 */
static __always_inline bool tcp_is_settled(const struct nf_conn *entry,
					   const struct segment_start *segment, bool is_reply,
					   struct upkeep *upkeep)
{
	__u8 original = entry->proto.tcp.seen[0].flags, reply = entry->proto.tcp.seen[1].flags;

	upkeep->window = WINDOW_CHECKED;
	if (unlikely(entry->proto.tcp.state != TCP_CONNTRACK_ESTABLISHED))
		return entry->proto.tcp.state == TCP_CONNTRACK_SYN_RECV && !is_reply &&
		       bpf_ntohl(segment->sequence) == window_end(&entry->proto.tcp.seen[0]) &&
		       bpf_ntohl(segment->acknowledged) == window_end(&entry->proto.tcp.seen[1]);
	if (likely(original & reply & TCP_BE_LIBERAL))
		upkeep->window =
			(original | reply) & TCP_PROGRESS_NOTES ? WINDOW_STALE : WINDOW_FREE;
	/* After a stray SYN or RST, Linux waits to see what follows. */
	return entry->status & IPS_ASSURED && entry->proto.tcp.last_index == TCP_ACK_SET;
}

/* The timeout that this packet earns, or 0 if Linux must see it. */
static __always_inline __u32 earned_timeout(const struct nf_conn *entry, __u8 protocol,
					    const struct segment_start *segment, bool is_reply,
					    __u64 now, struct upkeep *upkeep)
{
	const struct connection_timeouts *timeouts = only_entry(&ct_timeouts);

	if (!timeouts || (entry->status & (IPS_SEEN_REPLY | IPS_DYING)) != IPS_SEEN_REPLY)
		return 0;
	if (protocol == IPPROTO_TCP)
		return tcp_is_settled(entry, segment, is_reply, upkeep) ? timeouts->tcp_established
									: 0;
	/* nf_conntrack_udp_packet(): the first packet after two seconds makes it a stream. */
	if ((__s32)(read_kernel_word(low_word(&entry->proto.udp.stream_ts)) - now) >= 0)
		return timeouts->udp;
	return entry->status & IPS_ASSURED ? timeouts->udp_stream : 0;
}

static __always_inline bool is_extended(const struct nf_conn *entry)
{
	const struct nf_ct_ext *ext = entry->ext;

	return entry->status & (IPS_SEQ_ADJUST | IPS_NAT_CLASH | IPS_HELPER | IPS_OFFLOAD) ||
	       (ext &&
		(extension_offset(ext, NF_CT_EXT_HELPER) | extension_offset(ext, NF_CT_EXT_ACCT) |
		 extension_offset(ext, NF_CT_EXT_TIMEOUT)));
}

/* nf_nat_oif_changed() */
static __always_inline __u32 masquerade_interface(const struct nf_conn *entry)
{
	const struct nf_ct_ext *ext = entry->ext;
	__u32 offset = ext ? extension_offset(ext, NF_CT_EXT_NAT) : 0;

	if (!offset || !bpf_core_field_exists(struct nf_conn_nat, masq_index))
		return 0;
	return read_kernel_word((void *)ext + offset +
				bpf_core_field_offset(struct nf_conn_nat, masq_index));
}

static __always_inline void turn_round(const struct nf_conntrack_tuple *tuple, __u8 family,
				       struct connection *out)
{
	__u32 *words = (__u32 *)out->addresses;
	__be16 *ports = (__be16 *)&out->ports;

	copy_address(words, tuple->dst.u3.all, family);
	copy_address(words + (family == AF_INET ? 1 : 4), tuple->src.u3.all, family);
	ports[0] = tuple->dst.u.all;
	ports[1] = tuple->src.u.all;
}

static __always_inline void read_entry(const struct nf_conn *entry, __u8 family,
				       struct connection *out)
{
	out->standing = STANDING_ESTABLISHED;
	out->status = entry->status;
	if (bpf_core_field_exists(entry->mark))
		out->mark = entry->mark;
	if (out->is_reply) {
		turn_round(&entry->tuplehash[0].tuple, family, out);
	} else {
		turn_round(&entry->tuplehash[1].tuple, family, out);
		out->masqueraded_on = masquerade_interface(entry);
	}
}

/* Whether one word has all of a TCP entry that a packet can change without a new timeout. */
static __always_inline bool tcp_state_is_one_word(void)
{
	return bpf_core_field_offset(struct ip_ct_tcp, last_index) -
		       bpf_core_field_offset(struct ip_ct_tcp, state) <
	       sizeof(__u32);
}

/* For whole TCP and UDP. Changes nothing; `out` starts zeroed. */
static __always_inline void connection_find(struct context *ctx, const struct flow *flow,
					    const struct segment_start *segment, __u64 now,
					    struct connection *out, struct upkeep *upkeep)
{
	__u32 hz = KNOB(KNOB_HZ), timeout;
	struct nf_conn *entry;

	upkeep->timeout = 0;
	upkeep->window = WINDOW_FREE;
	if (!is_ordinary(segment, flow->protocol))
		return;
	entry = find_entry(ctx, flow, upkeep);
	if (!entry)
		return;
	if (KNOB(KNOB_KERNEL_CASTS)) {
		upkeep->address = (__u64)entry;
		upkeep->tcp_state = read_kernel_word(&entry->proto.tcp.state);
	}
	out->is_reply = upkeep->options.dir;
	timeout = earned_timeout(entry, flow->protocol, segment, out->is_reply, now, upkeep);
	if (unlikely(is_extended(entry))) {
		out->standing = STANDING_EXTENDED;
	} else if (likely(timeout)) {
		read_entry(entry, flow->family, out);
		upkeep->earned_expiry = now + timeout * hz;
		if (upkeep->earned_expiry - entry->timeout > hz / REFRESHES_PER_SECOND &&
		    !(entry->status & IPS_FIXED_TIMEOUT))
			upkeep->timeout = timeout;
	}
	bpf_ct_release(entry);
}

static __always_inline void connection_refresh(struct context *ctx, const struct flow *flow,
					       struct upkeep *upkeep)
{
	struct nf_conn *entry = find_entry(ctx, flow, upkeep);

	if (entry) {
		/* A jiffy short, which tells it from one that Linux sets; see witness.h. */
		bpf_ct_change_timeout(entry,
				      upkeep->timeout * 1000 - 1 - 999 / (__u32)KNOB(KNOB_HZ));
		bpf_ct_release(entry);
	}
}

/* nf_nat_packet(): replies undo at one hook what originals get at the other. */
static __always_inline bool translates_source(const struct connection *connection)
{
	return connection->status & (connection->is_reply ? IPS_DST_NAT : IPS_SRC_NAT);
}

static __always_inline bool translates_destination(const struct connection *connection)
{
	return connection->status & (connection->is_reply ? IPS_SRC_NAT : IPS_DST_NAT);
}
