/* What a server on AF_XDP takes from Linux. */
#pragma once

#include "host/bpf/abi/port.h"

#define CLAIMED_ADDRESSES 8

/* The addresses that a server takes packets for. An IPv4 one is mapped into IPv6. */
struct claims {
	__u64 addresses[CLAIMED_ADDRESSES][2];
	/* A bit for each place that is in use, and for each whose other traffic is dropped. */
	__u64 used;
	__u64 filtered;
	/* The nftables generation that the rules for SYNs were built from. */
	__u64 generation;
	/* Linux does NAT, which picks ports whoever has bound them. */
	__u64 translates;
	struct port port;
};

/* By TCP port, a bit for each of those addresses. */
struct claimed_ports {
	__u8 addresses[0x10000];
};

enum steering_counter {
	STEERING_TAKEN,
	STEERING_REFUSED,
	STEERING_FILTERED,
	STEERING_COUNTERS,
};
