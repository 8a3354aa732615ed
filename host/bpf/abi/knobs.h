/* The constants that specialise a host program. */
#pragma once

/* The size of the `arrivals` map. */
#define ARRIVAL_BITS 13

enum host_knob {
	KNOB_EMULATE_NIC = 0x300,
	KNOB_EXPECT_PREFIX,
	/* The card may still run, or have queued frames from, an earlier program. */
	KNOB_STRIP_FORMER,
	KNOB_HOST_TELEMETRY,
	KNOB_HOST_HASH,
	KNOB_HOST_COUNT,
	KNOB_ROUTE_IPV4,
	KNOB_ROUTE_IPV6,
	/* The port is a veth, whose frames can have state that XDP does not show. */
	KNOB_VETH,
	KNOB_GENERATION_ADDRESS,
	KNOB_GENERATION_MASK,
	/* Cache entries for each CPU, as a power of two. */
	KNOB_CACHE_BITS,
	/* A cached route lives until these low bits of jiffies overflow. */
	KNOB_CACHE_JIFFY_BITS,
	/* The kernel tracks connections, so their types and kfuncs may be there. */
	KNOB_TRACK,
	KNOB_CPUS,
	/* The program follows stacks of devices. The next five choose its stages. */
	KNOB_STACKED,
	KNOB_FILTER,
	KNOB_BRIDGE,
	KNOB_VLAN,
	/* The UDP port to decapsulate, as on the wire; or 0. */
	KNOB_TUNNEL_PORT,
	KNOB_ENCAPSULATE,
	/* The address of the kernel's struct net. */
	KNOB_NAMESPACE,
	/* A server has claims on the port. */
	KNOB_STEER,
	/* For the server's own program: a SYN must pass the firewall. */
	KNOB_JUDGE_SYNS,
	/* Each has a bit for the slots of the custom stages at that position. */
	KNOB_STAGES_AT_START,
	KNOB_STAGES_AT_MIDDLE,
	KNOB_STAGES_AT_END,
	/* The KNOB_STAGE_BIT of all those at the start. */
	KNOB_START_BITS,
	/* There is one stage, and it has been copied into the program's gaps. */
	KNOB_STAGE_IN_GAP,
	/* It may read the argument that has the flow hash. */
	KNOB_GAP_READS_HASH,
	/* As those of the cache. With 0 bits there are no shortcuts. */
	KNOB_SHORTCUT_BITS,
	KNOB_SHORTCUT_JIFFY_BITS,
	/* No prefix, telemetry, middlebox, server or called stage comes before a shortcut. */
	KNOB_SHORTCUT_FIRST,
	KNOB_CAPTURE,
	/* It takes what goes to Linux too. */
	KNOB_CAPTURE_SLOW,
	/* Each is the first for CAPTURE_ENTRIES flow keys. */
	KNOB_CAPTURE_MASKS = 0x380,
	KNOB_CAPTURE_VALUES = 0x3a0,
};
