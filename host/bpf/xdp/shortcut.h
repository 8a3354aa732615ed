/* Forwards a plain packet as the last one like it was forwarded, with one lookup for all stages. */
#pragma once

#include "host/bpf/custom.h"
#include "host/bpf/observe.h"
#include "host/bpf/rewrite.h"
#include "host/bpf/xdp/frame.h"
#include "host/bpf/xdp/shortcut_lookup.h"

/* From the forwarding decision on, as send_judged() and its callers. */
static __always_inline enum reason follow(struct xdp_md *ctx, struct packet *packet,
					  const struct shortcut *entry, const struct annex *annex)
{
	struct departure departure = {.slot = entry->egress,
				      .flags = entry->flags & SHORTCUT_PADDED};
	__u32 padded_length = frame_length(ctx) - ETH_HLEN;
	enum reason reason =
		pass_middle(ctx, packet, entry->chosen, entry->flags & SHORTCUT_JUDGED);

	if (unlikely(reason))
		return reason;
	packet->slot = entry->ingress;
	reason = start_departure(ctx, packet, &departure,
				 ETH_HLEN + (entry->flags & SHORTCUT_KEEPS_PADDING
						     ? padded_length
						     : packet->length));
	if (unlikely(reason))
		return reason;
	if (entry->flags & SHORTCUT_ROUTES)
		take_hop(ctx, entry->macs, AF_INET);
	if (annex && entry->flags & SHORTCUT_TRACKS)
		translate(ctx, &annex->connection, AF_INET, packet->prefix.protocol);
	if (annex && entry->flags & SHORTCUT_COUNTS)
		count_places(annex->image, annex->counters, annex->counted, ANNEX_COUNTERS,
			     packet->length, padded_length);
	packet->slot = entry->egress;
	return pass_end(ctx, packet);
}

static __always_inline void take(struct xdp_md *ctx, struct packet *packet,
				 const struct shortcut *entry, const struct annex *annex)
{
	enum reason reason = follow(ctx, packet, entry, annex);
	struct port_stats *stats = port_stats_at(entry->ingress);

	if (likely(stats))
		port_count(stats, reason ?: REASON_SHORTCUT);
}

#define FOUND_SHORTCUT 0x40000000

/* Returns that flag and an index, or what the packet wants. Global, to spare its caller's stack. */
__noinline int find_late_shortcut(struct xdp_md *ctx)
{
	const void *frame = frame_start(ctx);
	const struct annex *annex;
	int wanted = NO_SHORTCUT;
	__u32 index;

	if (KNOB(KNOB_SHORTCUT_BITS) && is_plain(ctx, frame) &&
	    find_shortcut(ctx, PROGRAM_STACK, frame, &index, &annex, &wanted))
		return FOUND_SHORTCUT | index;
	return wanted;
}

/* Behind the stages that come before forwarding. Returns whether the frame has been dealt with. */
static __always_inline bool take_late_shortcut(struct xdp_md *ctx, struct packet *packet,
					       enum program program)
{
	int found = find_late_shortcut(ctx);
	const struct shortcut *entry;
	const struct annex *annex;
	const void *frame;

	if (found < FOUND_SHORTCUT) {
		packet->shortcut = found;
		return false;
	}
	entry = shortcut_at(found - FOUND_SHORTCUT);
	annex = has_rules(program) ? annex_at(found - FOUND_SHORTCUT) : NULL;
	frame = frame_start(ctx);
	if (!entry || frame + PLAIN_SIZE > frame_end(ctx))
		return false;
	packet->length = plain_length(frame);
	take(ctx, packet, entry, annex);
	return true;
}

/* What parse() finds in a plain frame, in a form that lets the compiler simplify later stages. */
static __always_inline struct prefix plain_prefix(const void *frame)
{
	struct prefix prefix = {.flags = PREFIX_IPV4 | PREFIX_TRANSPORT,
				.protocol = ip_field(frame, __u8, protocol),
				.l3_offset = ETH_HLEN,
				.l4_offset = PLAIN_L4_OFFSET};

	if (!has_ports(&prefix))
		__builtin_unreachable();
	return prefix;
}

/* Packets come in trains, so the last flow is worth remembering. No source is 0. */
static __always_inline void sketch_plain(void *frame, struct shortcut *entry)
{
	__u64 flow = (__u64)ip_field(frame, __u32, saddr) << 32 | transport_field(frame, __u32, 0);
	struct prefix prefix;
	__u32 rest_of_sum;

	if (likely(entry->sketched == flow))
		return;
	entry->sketched = flow;
	prefix = plain_prefix(frame);
	rest_of_sum = hash_flow(frame, frame + PLAIN_SIZE, &prefix);
	sketch_add_hashed(prefix.hash, rest_of_sum);
}

/*
 * The whole pipeline, where the frame's known shape spares parsing. Until the frame is counted,
 * this can give up and leave it to the ordinary one: a stage in a gap stores nothing.
 */
static __always_inline bool take_early_shortcut(struct xdp_md *ctx, enum program program,
						volatile int *wanted, int *verdict)
{
	struct packet packet = {.verdict = XDP_PASS};
	void *frame = frame_start(ctx);
	const struct annex *annex;
	struct shortcut *entry;
	__u32 index;

	if (unlikely(!KNOB(KNOB_SHORTCUT_FIRST)) || unlikely(!is_plain(ctx, frame)) ||
	    (unlikely(KNOB(KNOB_APP_COUNT)) && may_be_selected((struct selection){})))
		return false;
	entry = find_shortcut(ctx, program, frame, &index, &annex, wanted);
	if (unlikely(!entry))
		return false;

	/* With rules the key is the flow, which the sketch has had since the entry was made. */
	if (!has_rules(program) && likely(KNOB(KNOB_SKETCH)))
		sketch_plain(frame, entry);
	packet.prefix = plain_prefix(frame);
	if (unlikely(KNOB(KNOB_GAP_READS_HASH)))
		hash_flow(frame, frame + PLAIN_SIZE, &packet.prefix);
	if (KNOB(KNOB_STAGES_AT_START) && unlikely(run_gap(ctx, pack_headers(&packet.prefix), 0)))
		return false;
	if (likely(KNOB(KNOB_HOST_COUNT)))
		count(&host_counters, false, frame, frame + PLAIN_SIZE, &packet.prefix,
		      frame_length(ctx));
	packet.length = plain_length(frame);
	take(ctx, &packet, entry, annex);
	*verdict = packet.verdict;
	return true;
}
