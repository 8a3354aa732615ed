/* What the monitor's stages and built-in applications share with Rust. */
#pragma once

#include "nic/bpf/flow_key.h"

#define MAX_POLICIES 32
#define MAX_APPS 16
#define MAX_TABLES 16
/* An application keeps its number across changes, while the old program and the new both run. */
#define APP_NUMBERS (2 * MAX_APPS)
/* Tables with a prefix are numbered from here on, and no NIC searches them. */
#define FIRST_PREFIX_TABLE 32
/* The bit of table 0, which has no field and so takes every record. */
#define WORK_UNSELECTIVE 1

struct table {
	/* Its `kind` is 0. */
	struct flow_key mask;
	/* The active policies that have entries in it. */
	__u32 policies;
	__u32 number;
};

/* The daemon stores one word at a time, in order, so the last ones publish the rest. */
struct dispatch {
	struct table tables[MAX_TABLES];
	/* By application number: the active policies that list it. */
	__u32 wanted_by[APP_NUMBERS];
	/* The active policies that select every record. */
	__u32 unselective;
	/* No table from here on is in use. */
	__u32 table_count;
	/* A bit for each table in use, by its number. */
	__u64 work;
	__u32 active;
	__u32 bank;
};

/* What a test run cannot tell the program about a captured frame. */
struct replayed {
	__u64 time;
	__u64 length;
};

#define TALLY_WAYS 4

/* An entry without packets is free. */
struct tally_entry {
	struct flow_key key;
	__u64 packets;
	__u64 bytes;
	__u64 first_seen;
};

struct tally_set {
	struct tally_entry ways[TALLY_WAYS];
};

#define HANDSHAKE_WAYS 4
#define HANDSHAKE_SETS 32768

struct handshake {
	__be32 server[4];
	__u32 client_digest;
	__be16 port;
	__u16 version;
	/* The SYN's time in ms above the flow's hash; 0 if free. Last, since freeing ends with it.
	 */
	__u64 state;
};

struct handshake_set {
	struct handshake ways[HANDSHAKE_WAYS];
};

/* Each application's own counters, for each CPU. */
enum app_counter {
	/* Packets whose count a full table has lost. */
	APP_OVERFLOW,
	/* SYNs that found room, and those that did not. */
	APP_TRACKED,
	APP_REFUSED,
	APP_BLOCKED,
	APP_COUNTERS,
};

#define DNS_BLOCKS 4096

/* The `kind` of a key in the DNS analyzer's tally. */
enum dns_kind {
	DNS_RESPONSE = 1,
	/* With neither of these it is a flow; with one, the sum for that address. */
	DNS_BY_SOURCE = 2,
	DNS_BY_DESTINATION = 4,
};

enum monitor_knob {
	KNOB_SKETCH = 0x400,
	KNOB_MIRROR,
	KNOB_REPLAY,
	KNOB_APP_COUNT,
	/* Each bank of each CPU has 1 << this many sets. */
	KNOB_TALLY_BITS,
	/* Random and odd. */
	KNOB_TALLY_MULTIPLIER,
	KNOB_DNS_BLOCKS,
	/* The first of MAX_APPS: the number of the application in each place. */
	KNOB_APP_NUMBER = 0x420,
	/* Each the first of FLOW_KEY_WORDS: the bits that accounting keeps. */
	KNOB_ACCOUNT_IPV4 = 0x440,
	KNOB_ACCOUNT_IPV6 = 0x448,
};
