/* What the daemon publishes for all ports at once. */
#pragma once

#include <linux/types.h>

/* What a shortcut's key may leave out where there are no firewall rules. */
struct wildcards {
	/* By the lowest bits of an IPv4 source address: set if that can make a difference. */
	__u8 suspects[SUSPECT_BITS / 8];
	/* The bits of the ports that can. */
	__u32 ports;
	/* The kernel's route generation that these hold for. */
	__u32 routes;
};

struct control {
	/* The jiffy at which acceleration stops unless the daemon renews it. */
	__u64 lease_end;
	/* The nftables generation that the tables were built from. */
	__u32 generation;
	/* Raised to forget every cached route. */
	__u32 epoch;
	struct wildcards wildcards;
};

/*
 * The prefixes that a card may be making: this deployment's first, then those of the deployments
 * that it took over from. A later shunt reads this table, so its layout never changes.
 */
#define KNOWN_PREFIXES 8

struct known_prefix {
	__u32 tag;
	/* 0 for an empty entry. */
	__u32 size;
};
