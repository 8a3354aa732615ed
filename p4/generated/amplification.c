/* Generated from amplification.p4 by p4c-ebpf and shunt-p4. Do not edit. */
/* clang-format off */
#include "p4/include/shunt_p4.h"

struct p4_shunt_packet_t {
	u8 version;
	u8 protocol;
	u8 is_fragment;
	u8 has_transport;
	u8 reserved;
	u32 hash;
	u32 egress;
	u8 ebpf_valid;
};
struct p4_ipv4_t {
	u8 version;
	u8 length;
	u8 dscp;
	u8 ecn;
	u16 total_length;
	u16 id;
	u8 flags;
	u16 fragment_offset;
	u8 ttl;
	u8 protocol;
	u16 checksum;
	u32 source;
	u32 destination;
	u8 ebpf_valid;
};
struct p4_ipv6_t {
	u8 version;
	u8 dscp;
	u8 ecn;
	u32 flow_label;
	u16 payload_length;
	u8 next_header;
	u8 hop_limit;
	u8 source[16] __attribute__((aligned(4)));
	u8 destination[16] __attribute__((aligned(4)));
	u8 ebpf_valid;
};
struct p4_ports_t {
	u16 source;
	u16 destination;
	u8 ebpf_valid;
};
struct p4_udp_t {
	u16 source_port;
	u16 destination_port;
	u16 length;
	u8 ebpf_valid;
};
struct p4_headers_t {
	struct p4_shunt_packet_t packet;
	struct p4_ipv4_t ipv4;
	struct p4_ipv6_t ipv6;
	struct p4_udp_t udp;
};
struct p4_amplification_services_key {
	u16 field0;
} __attribute__((aligned(4)));
#define AMPLIFICATION_SERVICES_ACT_AMPLIFICATION_DROP 1
#define AMPLIFICATION_SERVICES_ACT_AMPLIFICATION_LIMIT 2
struct p4_amplification_services_value {
	unsigned int action;
	union {
		struct {
		} _NoAction;
		struct {
		} amplification_drop;
		struct {
			u16 bytes;
		} amplification_limit;
	} u;
};
struct p4_amplification_trusted_ipv4_key {
	u32 field0;
} __attribute__((aligned(4)));
#define AMPLIFICATION_TRUSTED_IPV4_ACT_AMPLIFICATION_TRUST 1
struct p4_amplification_trusted_ipv4_value {
	unsigned int action;
	union {
		struct {
		} _NoAction;
		struct {
		} amplification_trust;
	} u;
};
struct p4_amplification_trusted_ipv6_key {
	u8 field0[16] __attribute__((aligned(4)));
} __attribute__((aligned(4)));
#define AMPLIFICATION_TRUSTED_IPV6_ACT_AMPLIFICATION_TRUST 1
struct p4_amplification_trusted_ipv6_value {
	unsigned int action;
	union {
		struct {
		} _NoAction;
		struct {
		} amplification_trust;
	} u;
};
enum ebpf_errorCodes {
	NoError,
	PacketTooShort,
	NoMatch,
	StackOutOfBounds,
	HeaderTooShort,
	ParserTimeout,
	ParserInvalidArgument,
};

P4_DEFAULT(amplification_services);
_Static_assert(sizeof(P4_VALUE(amplification_services)) == 8, "");
_Static_assert(sizeof(P4_KEY(amplification_services)) == 4, "");
P4_EXACT(amplification_services, 256);
P4_DEFAULT(amplification_trusted_ipv4);
_Static_assert(sizeof(P4_VALUE(amplification_trusted_ipv4)) == 4, "");
_Static_assert(sizeof(P4_KEY(amplification_trusted_ipv4)) == 4, "");
P4_EXACT(amplification_trusted_ipv4, 1024);
P4_DEFAULT(amplification_trusted_ipv6);
_Static_assert(sizeof(P4_VALUE(amplification_trusted_ipv6)) == 4, "");
_Static_assert(sizeof(P4_KEY(amplification_trusted_ipv6)) == 16, "");
P4_EXACT(amplification_trusted_ipv6, 1024);
P4_COUNTER(amplification_dropped, 7);

SHUNT_STAGE(p4_packet)
{
	P4_LOCALS;
	struct p4_headers_t headers = {
		.packet = {
			.ebpf_valid = 0
		},
		.ipv4 = {
			.ebpf_valid = 0
		},
		.ipv6 = {
			.ebpf_valid = 0
		},
		.udp = {
			.ebpf_valid = 0
		},
	};
	P4_START(p4_at_headers_ipv4);
	P4_START(p4_at_headers_ipv6);
	P4_START(p4_at_headers_udp);
	u8 pass = false;
	goto start;
	ipv4: {
		P4_NEED(20);
		headers.ipv4.version = p4_load(p4_header, 0, 4);
		headers.ipv4.length = p4_load(p4_header, 4, 4);
		headers.ipv4.dscp = p4_load(p4_header, 8, 6);
		headers.ipv4.ecn = p4_load(p4_header, 14, 2);
		headers.ipv4.total_length = p4_load(p4_header, 16, 16);
		headers.ipv4.id = p4_load(p4_header, 32, 16);
		headers.ipv4.flags = p4_load(p4_header, 48, 3);
		headers.ipv4.fragment_offset = p4_load(p4_header, 51, 13);
		headers.ipv4.ttl = p4_load(p4_header, 64, 8);
		headers.ipv4.protocol = p4_load(p4_header, 72, 8);
		headers.ipv4.checksum = p4_load(p4_header, 80, 16);
		headers.ipv4.source = p4_load(p4_header, 96, 32);
		headers.ipv4.destination = p4_load(p4_header, 128, 32);
		P4_TAKE(p4_at_headers_ipv4, 20);
		headers.ipv4.ebpf_valid = 1;
		goto udp;
	}
	ipv6: {
		P4_NEED(40);
		headers.ipv6.version = p4_load(p4_header, 0, 4);
		headers.ipv6.dscp = p4_load(p4_header, 4, 6);
		headers.ipv6.ecn = p4_load(p4_header, 10, 2);
		headers.ipv6.flow_label = p4_load(p4_header, 12, 20);
		headers.ipv6.payload_length = p4_load(p4_header, 32, 16);
		headers.ipv6.next_header = p4_load(p4_header, 48, 8);
		headers.ipv6.hop_limit = p4_load(p4_header, 56, 8);
		P4_LOAD_WIDE(headers.ipv6.source, 8);
		P4_LOAD_WIDE(headers.ipv6.destination, 24);
		P4_TAKE(p4_at_headers_ipv6, 40);
		headers.ipv6.ebpf_valid = 1;
		goto udp;
	}
	network: {
		P4_TO_NETWORK();
		u8 select_0;
		select_0 = headers.packet.version;
		if (select_0 == 4)goto ipv4;
		if (P4_BINARY(select_0, &, 0x0) == (0x0 & 0x0))goto ipv6;
		else goto reject;
	}
	start: {
		P4_PARSED(headers.packet);
		headers.packet.ebpf_valid = 1;
		u16 select_1;
		select_1 = P4_BINARY(P4_BINARY(P4_BINARY(P4_SHIFT((u16)headers.packet.has_transport, <<, 8), &, 0x1ff), |, P4_BINARY(P4_BINARY((u16)headers.packet.protocol, &, 0xff), &, 0x1ff)), &, 0x1ff);
		if (select_1 == 273)goto network;
		if (P4_BINARY(select_1, &, 0x0) == (0x0 & 0x0))goto accept;
		else goto reject;
	}
	udp: {
		P4_TO_TRANSPORT();
		P4_NEED(6);
		headers.udp.source_port = p4_load(p4_header, 0, 16);
		headers.udp.destination_port = p4_load(p4_header, 16, 16);
		headers.udp.length = p4_load(p4_header, 32, 16);
		P4_TAKE(p4_at_headers_udp, 6);
		headers.udp.ebpf_valid = 1;
		goto accept;
	}
	reject: {
		return SHUNT_TO_LINUX;
	}
	accept:
	{
		u8 hit;
		{
			pass = true;
			if (headers.udp.ebpf_valid) {
				{
					struct p4_amplification_services_key key = {};
					key.field0 = headers.udp.source_port;
					struct p4_amplification_services_value p4_found, *value = NULL;
					value = P4_LOOK_UP(amplification_services, &key);
					if (value == NULL) {
						hit = 0;
						value = P4_LOOK_UP(amplification_services_defaultAction, &ebpf_zero);
					} else {
						hit = 1;
					}
					if (value != NULL) {
						switch (value->action) {
							case AMPLIFICATION_SERVICES_ACT_AMPLIFICATION_DROP:
							{
								pass = false;
							}
							break;
							case AMPLIFICATION_SERVICES_ACT_AMPLIFICATION_LIMIT:
							{
								pass = (headers.udp.length <= value->u.amplification_limit.bytes);
							}
							break;
							case 0:
							{
							}
							break;
							default:
							return SHUNT_DROP;
						}
					} else {
						return SHUNT_DROP;
					}
				}
			}
			if (pass) {
			}
			else {
				if (headers.ipv4.ebpf_valid) {
					{
						struct p4_amplification_trusted_ipv4_key key = {};
						key.field0 = headers.ipv4.source;
						struct p4_amplification_trusted_ipv4_value p4_found, *value = NULL;
						value = P4_LOOK_UP(amplification_trusted_ipv4, &key);
						if (value == NULL) {
							hit = 0;
							value = P4_LOOK_UP(amplification_trusted_ipv4_defaultAction, &ebpf_zero);
						} else {
							hit = 1;
						}
						if (value != NULL) {
							switch (value->action) {
								case AMPLIFICATION_TRUSTED_IPV4_ACT_AMPLIFICATION_TRUST:
								{
									pass = true;
								}
								break;
								case 0:
								{
								}
								break;
								default:
								return SHUNT_DROP;
							}
						} else {
							return SHUNT_DROP;
						}
					}
				}
				else {
					{
						struct p4_amplification_trusted_ipv6_key key = {};
						__builtin_memcpy(&(key.field0[0]), &(headers.ipv6.source[0]), 16);
						struct p4_amplification_trusted_ipv6_value p4_found, *value = NULL;
						value = P4_LOOK_UP(amplification_trusted_ipv6, &key);
						if (value == NULL) {
							hit = 0;
							value = P4_LOOK_UP(amplification_trusted_ipv6_defaultAction, &ebpf_zero);
						} else {
							hit = 1;
						}
						if (value != NULL) {
							switch (value->action) {
								case AMPLIFICATION_TRUSTED_IPV6_ACT_AMPLIFICATION_TRUST:
								{
									pass = true;
								}
								break;
								case 0:
								{
								}
								break;
								default:
								return SHUNT_DROP;
							}
						} else {
							return SHUNT_DROP;
						}
					}
				}
			}
			if (pass) {
			}
			else {
				{
					P4_COUNT(amplification_dropped, (u32)headers.packet.version, 1);
				}
			}
		}
	}
	if (!pass) return SHUNT_DROP;
	return P4_VERDICT;
}

P4_SCHEMA(
	".ascii \"{\\\"tables\\\":[{\\\"name\\\":\\\"amplification.services\\\",\\\"map\\\":\\\"amplification\"\n"
	".ascii \"_services\\\",\\\"size\\\":256,\\\"keys\\\":[{\\\"field\\\":{\\\"name\\\":\\\"headers.udp.sour\"\n"
	".ascii \"ce_port\\\",\\\"bits\\\":16,\\\"format\\\":\\\"number\\\"},\\\"matching\\\":\\\"exact\\\"}],\\\"acti\"\n"
	".ascii \"ons\\\":[{\\\"name\\\":\\\"amplification.drop\\\",\\\"id\\\":1,\\\"parameters\\\":[],\\\"may_b\"\n"
	".ascii \"e_entry\\\":true,\\\"may_be_default\\\":true},{\\\"name\\\":\\\"amplification.limi\"\n"
	".ascii \"t\\\",\\\"id\\\":2,\\\"parameters\\\":[{\\\"name\\\":\\\"bytes\\\",\\\"bits\\\":16,\\\"format\\\":\\\"numb\"\n"
	".ascii \"er\\\"}],\\\"may_be_entry\\\":true,\\\"may_be_default\\\":true},{\\\"name\\\":\\\"NoActi\"\n"
	".ascii \"on\\\",\\\"id\\\":0,\\\"parameters\\\":[],\\\"may_be_entry\\\":false,\\\"may_be_default\\\"\"\n"
	".ascii \":true}],\\\"default\\\":\\\"NoAction\\\",\\\"entries\\\":[\\\"headers.udp.source_port\"\n"
	".ascii \"=11211 amplification.drop\\\",\\\"headers.udp.source_port=3702 amplifi\"\n"
	".ascii \"cation.drop\\\",\\\"headers.udp.source_port=1900 amplification.drop\\\",\\\"\"\n"
	".ascii \"headers.udp.source_port=389 amplification.drop\\\",\\\"headers.udp.sou\"\n"
	".ascii \"rce_port=137 amplification.drop\\\",\\\"headers.udp.source_port=123 am\"\n"
	".ascii \"plification.limit bytes=200\\\",\\\"headers.udp.source_port=111 amplif\"\n"
	".ascii \"ication.drop\\\",\\\"headers.udp.source_port=53 amplification.limit by\"\n"
	".ascii \"tes=1240\\\",\\\"headers.udp.source_port=19 amplification.drop\\\",\\\"heade\"\n"
	".ascii \"rs.udp.source_port=17 amplification.drop\\\"],\\\"is_default_const\\\":fa\"\n"
	".ascii \"lse,\\\"are_entries_const\\\":false},{\\\"name\\\":\\\"amplification.trusted_ip\"\n"
	".ascii \"v4\\\",\\\"map\\\":\\\"amplification_trusted_ipv4\\\",\\\"size\\\":1024,\\\"keys\\\":[{\\\"fie\"\n"
	".ascii \"ld\\\":{\\\"name\\\":\\\"headers.ipv4.source\\\",\\\"bits\\\":32,\\\"format\\\":\\\"ipv4\\\"},\\\"ma\"\n"
	".ascii \"tching\\\":\\\"exact\\\"}],\\\"actions\\\":[{\\\"name\\\":\\\"amplification.trust\\\",\\\"id\\\":\"\n"
	".ascii \"1,\\\"parameters\\\":[],\\\"may_be_entry\\\":true,\\\"may_be_default\\\":true},{\\\"n\"\n"
	".ascii \"ame\\\":\\\"NoAction\\\",\\\"id\\\":0,\\\"parameters\\\":[],\\\"may_be_entry\\\":false,\\\"may\"\n"
	".ascii \"_be_default\\\":true}],\\\"default\\\":\\\"NoAction\\\",\\\"entries\\\":[],\\\"is_defaul\"\n"
	".ascii \"t_const\\\":false,\\\"are_entries_const\\\":false},{\\\"name\\\":\\\"amplification\"\n"
	".ascii \".trusted_ipv6\\\",\\\"map\\\":\\\"amplification_trusted_ipv6\\\",\\\"size\\\":1024,\\\"k\"\n"
	".ascii \"eys\\\":[{\\\"field\\\":{\\\"name\\\":\\\"headers.ipv6.source\\\",\\\"bits\\\":128,\\\"format\\\"\"\n"
	".ascii \":\\\"ipv6\\\"},\\\"matching\\\":\\\"exact\\\"}],\\\"actions\\\":[{\\\"name\\\":\\\"amplification.\"\n"
	".ascii \"trust\\\",\\\"id\\\":1,\\\"parameters\\\":[],\\\"may_be_entry\\\":true,\\\"may_be_defaul\"\n"
	".ascii \"t\\\":true},{\\\"name\\\":\\\"NoAction\\\",\\\"id\\\":0,\\\"parameters\\\":[],\\\"may_be_entry\"\n"
	".ascii \"\\\":false,\\\"may_be_default\\\":true}],\\\"default\\\":\\\"NoAction\\\",\\\"entries\\\":[\"\n"
	".ascii \"],\\\"is_default_const\\\":false,\\\"are_entries_const\\\":false}],\\\"counters\"\n"
	".ascii \"\\\":[{\\\"name\\\":\\\"amplification.dropped\\\",\\\"map\\\":\\\"amplification_dropped\\\"\"\n"
	".ascii \",\\\"size\\\":7}]}\"\n");
