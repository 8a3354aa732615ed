/*
 * All that an application of shunt's monitor needs. See docs/monitoring.md.
 *
 *	SHUNT_APP(record, packet, packet_end)
 *	{
 *		return SHUNT_PASS;
 *	}
 */
#pragma once

#include <stdbool.h>
#include <linux/bpf.h>
#include <linux/in.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "monitor-primitive/bpf/record.h"

/*
 * `packet` is the frame from its Ethernet header on. As everywhere in BPF, compare with
 * `packet_end` before reading. For telemetry the frame is the switch's datagram.
 */
#define SHUNT_APP(record, packet, packet_end)                                                      \
	__hidden __noinline int shunt_app(const struct shunt_record *record,                       \
					  const void *packet __attribute__((unused)),              \
					  const void *packet_end __attribute__((unused)))

/* Nanoseconds: CLOCK_MONOTONIC_COARSE, or in a replay the capture's clock. */
static __always_inline __u64 shunt_now(const struct shunt_record *record)
{
	return record->replay_time ?: bpf_ktime_get_coarse_ns();
}
