/*
 * Tells without a lookup that a conntrack entry is still as it was: by reading it where it lay.
 *
 * No reference is held, so the memory may have gone to another entry. The timeout gives that away.
 * A witness's is earlier than any that Linux can have set since the lookup, for this connection or
 * for a new one. An entry that was deleted has IPS_DYING.
 */
#pragma once

#include "helpers/bpf/conntrack.h"

/* A timeout that was just found or refreshed is less than this part of a second behind. */
#define WITNESSED_PER_SECOND 10

struct witness {
	__u64 address;
	__u32 timeout;
	__u32 tcp_state;
};

#define entry_word(address, field)                                                                 \
	cast_kernel_word((void *)(address) + bpf_core_field_offset(struct nf_conn, field))

/* After connection_find() and any refresh. False if the entry is not at rest. */
static __always_inline bool take_witness(const struct connection *connection,
					 const struct upkeep *upkeep, struct witness *out)
{
	__u32 behind;

	*out = (struct witness){.address = upkeep->address,
				.timeout = entry_word(upkeep->address, timeout),
				.tcp_state = upkeep->tcp_state};
	behind = upkeep->earned_expiry - out->timeout;
	/* Until UDP is assured, time alone changes what a packet does to it. */
	return behind - 1 < (__u32)KNOB(KNOB_HZ) / WITNESSED_PER_SECOND &&
	       connection->status & IPS_ASSURED && upkeep->window == WINDOW_FREE &&
	       tcp_state_is_one_word();
}

static __always_inline bool witness_holds(const struct witness *witness,
					  const struct connection *connection)
{
	void *entry = (void *)witness->address;
	void *status = entry + bpf_core_field_offset(struct nf_conn, status);

	if (bpf_core_field_exists(struct nf_conn, mark) &&
	    unlikely(entry_word(entry, mark) != connection->mark))
		return false;
	return likely(entry_word(entry, timeout) == witness->timeout &&
		      (__u16)cast_kernel_word(low_word(status)) == connection->status &&
		      entry_word(entry, proto.tcp.state) == witness->tcp_state);
}
