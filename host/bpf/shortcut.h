/*
 * Remembers all that the pipeline did to a plain packet, so that xdp/shortcut.h can do the same to
 * the next in one step. The lookup fills in the key; the stages that forward complete the entry.
 *
 * The stamp is as in route_cache.h. What can change sooner is kept in the annex, and is checked for
 * each packet.
 */
#pragma once

#include "helpers/bpf/witness.h"
#include "host/bpf/decide.h"

enum shortcut_flag {
	SHORTCUT_PADDED = DEPARTURE_PADDED,
	SHORTCUT_ROUTES = 2,
	/* A bridge sends on what follows the packet too. */
	SHORTCUT_KEEPS_PADDING = 4,
	/* The next three each stand for a part of the annex. */
	SHORTCUT_COUNTS = 8,
	SHORTCUT_TRACKS = 16,
	SHORTCUT_HAS_DETAILS = 32,
	SHORTCUT_JUDGED = 64,
};

struct shortcut {
	/* The key starts with both MAC addresses and the ingress port. */
	__u64 first_macs;
	__u32 last_macs;
	__u32 ifindex;
	/* The source and the ports are 0 where they make no difference. */
	__u64 addresses;
	__u64 ports_and_stamp;
	/* The protocol above the DSCP. */
	__u16 service;
	/* 0 until the entry is complete. */
	__u16 mtu;
	__u16 flags;
	/* Slots: of the two ports, and of the device that a stage in the middle is told of. */
	__u16 ingress;
	__u16 egress;
	__u16 chosen;
	__u32 macs[3];
	/* The source and ports of the last flow that it took, which the sketch has. */
	__u64 sketched;
} __attribute__((aligned(64)));

#define ANNEX_COUNTERS 14

struct annex {
	__u32 image;
	__u32 counted;
	__u32 counters[ANNEX_COUNTERS];
	struct connection connection;
	struct witness witness;
	/* The bits that rules read, and their values. */
	union details read;
	union details details;
} __attribute__((aligned(64)));

/* Mappable only to align them; the loader sets the sizes. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct shortcut);
} shortcuts SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct annex);
} annexes SEC(".maps");

static __always_inline struct shortcut *shortcut_at(__u32 index)
{
	return bpf_map_lookup_elem(&shortcuts, &index);
}

static __always_inline struct annex *annex_at(__u32 index)
{
	return bpf_map_lookup_elem(&annexes, &index);
}

static __always_inline bool wants_shortcut(const struct packet *packet)
{
	return HOOK == HOOK_XDP && KNOB(KNOB_SHORTCUT_BITS) && packet->shortcut > 0;
}

/* For a packet that is about to depart. `hop` is NULL if it is not routed. */
static __always_inline void keep_shortcut(__u32 index, __u16 ingress,
					  const struct departure *departure,
					  const struct next_hop *hop, __u16 flags)
{
	struct shortcut *entry = shortcut_at(index);

	if (!entry || departure->tag || departure->flags & (DEPARTURE_TUNNEL | DEPARTURE_REBRIDGED))
		return;
	entry->mtu = hop ? hop->mtu : departure->mtu;
	entry->flags = flags | (departure->flags & DEPARTURE_PADDED) | (hop ? SHORTCUT_ROUTES : 0);
	entry->ingress = ingress;
	entry->egress = departure->slot;
	entry->chosen = hop ? hop->slot : departure->slot;
	entry->sketched = 0;
	for (int i = 0; hop && i < 3; i++)
		entry->macs[i] = hop->macs[i];
}

/* Copies what `decision` rests on. Returns the flags for that, or -1 if there can be no shortcut.
 */
static __always_inline int keep_annex(__u32 index, __u32 image, const struct decision *decision)
{
	const struct filter_header *header = header_of(image, AF_INET);
	const struct inquiry *inquiry = own_inquiry();
	struct annex *annex = annex_at(index);
	int flags = SHORTCUT_JUDGED;

	if (!header || !inquiry || !annex || decision->counted > ANNEX_COUNTERS)
		return -1;
	if (decision->counted) {
		flags |= SHORTCUT_COUNTS;
		annex->image = image;
		annex->counted = decision->counted;
		for (int i = 0; i < ANNEX_COUNTERS; i++)
			annex->counters[i] = decision->counters[i];
	}
	if (header->flags & FILTER_DETAILS) {
		/* has_details() takes it that there are no traits. */
		if (((const __u16 *)&decision->details.words[DETAIL_TRAITS])[1])
			return -1;
		flags |= SHORTCUT_HAS_DETAILS;
		annex->read = *(const union details *)header->details;
		annex->details = decision->details;
	}
	if (KNOB(KNOB_TRACK) && conntrack_is_reachable() && decision->tracked) {
		flags |= SHORTCUT_TRACKS;
		annex->connection = decision->connection;
		if (!take_witness(&decision->connection, &inquiry->upkeep, &annex->witness))
			return -1;
	}
	return flags;
}

/* The same for one that judge() has passed. Global, so that it costs the pipeline no stack. */
__noinline int keep_judged(__u32 index, __u32 ingress, __u64 departure, __u32 image,
			   const struct decision *decision)
{
	int flags;

	if (HOOK != HOOK_XDP || !KNOB(KNOB_SHORTCUT_BITS) || !decision)
		return 0;
	flags = KNOB(KNOB_FILTER) ? keep_annex(index, image, decision) : 0;
	if (flags >= 0)
		keep_shortcut(index, ingress, (const struct departure *)&departure,
			      decision->departure.flags & DEPARTURE_AS_BRIDGED
				      ? NULL
				      : &decision->route.hop,
			      flags);
	return 0;
}
