/* Generated from dscp.p4 by p4c-ebpf and shunt-p4. Do not edit. */
/* clang-format off */
#include "p4/include/shunt_p4.h"

struct p4_xdp_input {
	u32 input_port;
};
struct p4_xdp_output {
	enum xdp_action output_action;
	u32 output_port;
};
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
struct p4_headers_t {
	struct p4_shunt_packet_t packet;
	struct p4_ipv4_t ipv4;
	struct p4_ipv6_t ipv6;
	struct p4_ports_t ports;
};
struct p4_remark_classes_key {
	u16 field0;
	u16 field1;
	u8 field2;
	u8 field3;
} __attribute__((aligned(4)));
#define REMARK_CLASSES_ACT_REMARK_MARK 1
#define REMARK_CLASSES_ACT_REMARK_KEEP 2
struct p4_remark_classes_value {
	unsigned int action;
	__u32 priority;
	union {
		struct {
		} _NoAction;
		struct {
			u8 dscp;
		} remark_mark;
		struct {
		} remark_keep;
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

P4_DEFAULT(remark_classes);
_Static_assert(sizeof(P4_VALUE(remark_classes)) == 12, "");
_Static_assert(sizeof(P4_KEY(remark_classes)) == 8, "");
_Static_assert(P4_MAX_MASKS == 32 && P4_TAG_END == 0 && P4_TAG_HOLE == 1, "");
P4_TERNARY(remark_classes, 1024);
P4_COUNTER(remark_remarked, 64);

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
		.ports = {
			.ebpf_valid = 0
		},
	};
	P4_START(p4_at_headers_ipv4);
	P4_START(p4_at_headers_ipv6);
	P4_START(p4_at_headers_ports);
	struct p4_xdp_input input = {shunt_ingress(p4_packet)};
	struct p4_xdp_output output = {};
	goto start;
	ipv4: {
		P4_TO_NETWORK();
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
		goto transport;
	}
	ipv6: {
		P4_TO_NETWORK();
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
		goto transport;
	}
	ports: {
		P4_TO_TRANSPORT();
		P4_NEED(4);
		headers.ports.source = p4_load(p4_header, 0, 16);
		headers.ports.destination = p4_load(p4_header, 16, 16);
		P4_TAKE(p4_at_headers_ports, 4);
		headers.ports.ebpf_valid = 1;
		goto accept;
	}
	start: {
		P4_PARSED(headers.packet);
		headers.packet.ebpf_valid = 1;
		u8 select_0;
		select_0 = headers.packet.version;
		if (select_0 == 4)goto ipv4;
		if (select_0 == 6)goto ipv6;
		if (P4_BINARY(select_0, &, 0x0) == (0x0 & 0x0))goto accept;
		else goto reject;
	}
	transport: {
		u16 select_1;
		select_1 = P4_BINARY(P4_BINARY(P4_BINARY(P4_SHIFT((u16)P4_BINARY(P4_BINARY(P4_BINARY(P4_SHIFT((u8)headers.packet.has_transport, <<, 1), &, 0x3), |, P4_BINARY(P4_BINARY((u8)headers.packet.is_fragment, &, 0x1), &, 0x3)), &, 0x3), <<, 8), &, 0x3ff), |, P4_BINARY(P4_BINARY((u16)headers.packet.protocol, &, 0xff), &, 0x3ff)), &, 0x3ff);
		if (select_1 == 518)goto ports;
		if (select_1 == 529)goto ports;
		if (select_1 == 644)goto ports;
		if (select_1 == 648)goto ports;
		if (P4_BINARY(select_1, &, 0x0) == (0x0 & 0x0))goto accept;
		else goto reject;
	}
	reject: {
		return SHUNT_TO_LINUX;
	}
	accept:
	{
		u8 hit;
		u16 source_port_0 = 0;
		u16 destination_port_0 = 0;
		u8 present_0 = 0;
		u8 wanted_0 = 0;
		u8 hasReturned;
		{
			hasReturned = false;
			source_port_0 = 0;
			destination_port_0 = 0;
			present_0 = 0;
			output = (struct p4_xdp_output){.output_action = XDP_PASS, .output_port = 0};
			if (headers.ipv4.ebpf_valid) {
				present_0 = headers.ipv4.dscp;
			}
			else {
				if (headers.ipv6.ebpf_valid) {
					present_0 = headers.ipv6.dscp;
				}
				else {
					hasReturned = true;
				}
			}
			if (hasReturned) {
			}
			else {
				if (headers.ports.ebpf_valid) {
					source_port_0 = headers.ports.source;
					destination_port_0 = headers.ports.destination;
				}
				wanted_0 = present_0;
				{
					struct p4_remark_classes_key key = {};
					key.field0 = source_port_0;
					key.field1 = destination_port_0;
					key.field2 = headers.packet.protocol;
					key.field3 = present_0;
					struct p4_remark_classes_value p4_found, *value = NULL;
					value = P4_SEARCH(remark_classes, &key);
					if (value == NULL) {
						hit = 0;
						value = P4_LOOK_UP(remark_classes_defaultAction, &ebpf_zero);
					} else {
						hit = 1;
					}
					if (value != NULL) {
						switch (value->action) {
							case REMARK_CLASSES_ACT_REMARK_MARK:
							{
								wanted_0 = value->u.remark_mark.dscp;
							}
							break;
							case REMARK_CLASSES_ACT_REMARK_KEEP:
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
				if (wanted_0 == present_0) {
					hasReturned = true;
				}
			}
			if (hasReturned) {
			}
			else {
				{
					P4_COUNT(remark_remarked, (u32)wanted_0, 1);
				}
				if (headers.ipv4.ebpf_valid) {
					headers.ipv4.checksum = csum_replace2((const u16) headers.ipv4.checksum, (const u16) P4_SHIFT((u16)present_0, <<, 2), (const u16) P4_SHIFT((u16)wanted_0, <<, 2));
					headers.ipv4.dscp = wanted_0;
				}
				else {
					headers.ipv6.dscp = wanted_0;
				}
			}
		}
	}
	if (output.output_action != XDP_PASS) return SHUNT_DROP;
	if (headers.ipv4.ebpf_valid && P4_REACH(p4_at_headers_ipv4, 20)) {
		P4_STORE(headers.ipv4.dscp, 8, 6);
		P4_STORE(headers.ipv4.checksum, 80, 16);
	}
	if (headers.ipv6.ebpf_valid && P4_REACH(p4_at_headers_ipv6, 40)) {
		P4_STORE(headers.ipv6.dscp, 4, 6);
	}
	return P4_VERDICT;
}

P4_SCHEMA(
	".ascii \"{\\\"tables\\\":[{\\\"name\\\":\\\"remark.classes\\\",\\\"map\\\":\\\"remark_classes\\\",\\\"size\"\n"
	".ascii \"\\\":1024,\\\"keys\\\":[{\\\"field\\\":{\\\"name\\\":\\\"source_port\\\",\\\"bits\\\":16,\\\"format\\\"\"\n"
	".ascii \":\\\"number\\\"},\\\"matching\\\":\\\"ternary\\\"},{\\\"field\\\":{\\\"name\\\":\\\"destination_p\"\n"
	".ascii \"ort\\\",\\\"bits\\\":16,\\\"format\\\":\\\"number\\\"},\\\"matching\\\":\\\"ternary\\\"},{\\\"field\\\"\"\n"
	".ascii \":{\\\"name\\\":\\\"headers.packet.protocol\\\",\\\"bits\\\":8,\\\"format\\\":\\\"protocol\\\"}\"\n"
	".ascii \",\\\"matching\\\":\\\"ternary\\\"},{\\\"field\\\":{\\\"name\\\":\\\"dscp\\\",\\\"bits\\\":6,\\\"format\\\"\"\n"
	".ascii \":\\\"number\\\"},\\\"matching\\\":\\\"ternary\\\"}],\\\"actions\\\":[{\\\"name\\\":\\\"remark.mar\"\n"
	".ascii \"k\\\",\\\"id\\\":1,\\\"parameters\\\":[{\\\"name\\\":\\\"dscp\\\",\\\"bits\\\":6,\\\"format\\\":\\\"number\"\n"
	".ascii \"\\\"}],\\\"may_be_entry\\\":true,\\\"may_be_default\\\":true},{\\\"name\\\":\\\"remark.k\"\n"
	".ascii \"eep\\\",\\\"id\\\":2,\\\"parameters\\\":[],\\\"may_be_entry\\\":true,\\\"may_be_default\\\"\"\n"
	".ascii \":true}],\\\"default\\\":\\\"remark.keep\\\",\\\"entries\\\":[],\\\"is_default_const\\\":\"\n"
	".ascii \"false,\\\"are_entries_const\\\":false}],\\\"counters\\\":[{\\\"name\\\":\\\"remark.re\"\n"
	".ascii \"marked\\\",\\\"map\\\":\\\"remark_remarked\\\",\\\"size\\\":64}]}\"\n");
