/* What an application learns about a packet, whichever source it came from. */
#pragma once

#include "nic/bpf/flow_key.h"

enum shunt_verdict {
	SHUNT_PASS,
	/* Later applications still see the record. */
	SHUNT_DROP,
};

enum shunt_source {
	SHUNT_TRAFFIC,
	SHUNT_MIRROR,
	SHUNT_TELEMETRY,
};

enum shunt_tcp_flag {
	SHUNT_FIN = 0x01,
	SHUNT_SYN = 0x02,
	SHUNT_RST = 0x04,
	SHUNT_PSH = 0x08,
	SHUNT_ACK = 0x10,
};

/* What only a switch can tell, in host order. */
struct shunt_telemetry {
	__u64 microseconds;
	__u16 ingress_port;
	__u16 packet_count;
	__u16 queue_depth;
	__u16 ip_id;
};

struct shunt_record {
	struct flow_key flow;
	/* Of the whole frame, also where a capture holds only its start. */
	__u32 bytes;
	/* Of the flow, with a key that senders do not know. */
	__u32 hash;
	__u32 ifindex;
	/* Where the IP header and the transport header start in the packet; 0 if it has none. */
	__u8 network_offset;
	__u8 transport_offset;
	__u8 tcp_flags;
	/* An enum shunt_source. */
	__u8 source;
	/* Set only for SHUNT_TELEMETRY. */
	struct shunt_telemetry telemetry;
	/* Use shunt_now(). */
	__u64 replay_time;
	/* 0 and 1 in turn, from one interval to the next. */
	__u64 bank;
};
