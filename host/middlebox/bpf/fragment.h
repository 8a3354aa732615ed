/* Gives later fragments the fate of their first. */
#pragma once

#include "host/middlebox/bpf/work.h"

#define FRAGMENT_SECONDS 30

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 32768);
	__type(key, struct flow_key);
	__type(value, struct fate);
} box_fragments SEC(".maps");

/* The addresses of the header at `ip`, and zeros. */
static __always_inline void start_key(struct flow_key *key, const void *ip, bool of_ipv4)
{
	const __u64 *addresses = ip + offsetof(struct ipv6hdr, saddr);
	const struct iphdr *four = ip;
	__u64 *words = (__u64 *)key;

	if (of_ipv4) {
		words[0] = joined(four->saddr, 0);
		words[2] = joined(four->daddr, 0);
		words[1] = words[3] = 0;
	} else {
		for (int i = 0; i < 4; i++)
			words[i] = addresses[i];
	}
}

static __always_inline void finish_key(struct flow_key *key, __u32 ports, __u32 protocol,
				       bool of_ipv4, __u16 kind)
{
	union {
		struct {
			__u8 protocol, version;
			__u16 kind;
		};
		__u32 word;
	} rest = {.protocol = protocol, .version = of_ipv4 ? 4 : 6, .kind = kind};

	((__u64 *)key)[4] = joined(ports, rest.word);
}

/* Returns whether it is the first. */
static __always_inline bool note_fragment(struct work *work, __u32 id, __u32 offset)
{
	start_key(&work->fragment_key, work->network, is_ipv4(work));
	finish_key(&work->fragment_key, id, 0, is_ipv4(work), 0);
	work->fragment_offset = offset;
	work->fate.covered = work->body_length;
	work->start.fragment = offset ? FRAGMENT_ORPHAN : FRAGMENT_FIRST;
	return !offset;
}

/* One that overlaps its first could replace the header that the rules have seen. */
__noinline int box_find_first(void)
{
	struct work *work = own_work();
	const struct fate *fate =
		work ? bpf_map_lookup_elem(&box_fragments, &work->fragment_key) : NULL;

	if (!fate || work->fragment_offset < fate->covered ||
	    (__s64)(bpf_jiffies64() - fate->seen_at) > (__s64)(FRAGMENT_SECONDS * KNOB(KNOB_HZ)))
		return false;
	work->fate = *fate;
	work->start.verdicts = work->fate.verdicts;
	work->start.wants = work->fate.wants;
	work->start.fragment = FRAGMENT_FOLLOWER;
	return true;
}

__noinline int box_leave_fate(int is_dropped, int is_rewritten)
{
	struct work *work = own_work();
	__u8 verdicts;

	if (!work || KNOB(KNOB_DRY_RUN))
		return 0;
	verdicts = (work->start.verdicts | work->start.stateful_verdicts) & BOX_ACCEPTS;
	work->fate.seen_at = bpf_jiffies64();
	work->fate.verdicts = is_dropped ? BOX_DROPS : verdicts;
	work->fate.wants = is_rewritten ? work->start.wants & RULE_RESHAPES : 0;
	for (int i = 0; i < NETWORK_WORDS; i++) {
		work->fate.written[i] = is_rewritten ? work->written[i] : 0;
		work->fate.network[i] = work->network[i];
	}
	return bpf_map_update_elem(&box_fragments, &work->fragment_key, &work->fate, BPF_ANY);
}
