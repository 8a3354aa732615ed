/* Generated from acl.p4 by p4c-ebpf and shunt-p4. Do not edit. */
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
struct p4_fragment_t {
	u16 unused;
	u16 offset;
	u8 flags;
	u8 ebpf_valid;
};
struct p4_tags_t {
	u64 destination;
	u64 source;
	u16 first;
	u16 first_control;
	u16 second;
	u16 second_control;
	u16 third;
	u8 ebpf_valid;
};
struct p4_headers_t {
	struct p4_shunt_packet_t packet;
	struct p4_tags_t tags;
	struct p4_ipv4_t ipv4;
	struct p4_ipv6_t ipv6;
	struct p4_fragment_t fragment;
	struct p4_ports_t ports;
};
struct p4_acl_ipv4_key {
	u32 field0;
	u32 field1;
	u16 field2;
	u16 field3;
	u8 field4;
	u8 field5;
} __attribute__((aligned(4)));
#define ACL_IPV4_ACT_ACL_PERMIT 1
#define ACL_IPV4_ACT_ACL_DENY 2
struct p4_acl_ipv4_value {
	unsigned int action;
	__u32 priority;
	union {
		struct {
		} _NoAction;
		struct {
		} acl_permit;
		struct {
		} acl_deny;
	} u;
};
struct p4_acl_ipv6_key {
	u8 field0[16] __attribute__((aligned(4)));
	u8 field1[16] __attribute__((aligned(4)));
	u16 field2;
	u16 field3;
	u8 field4;
	u8 field5;
} __attribute__((aligned(4)));
#define ACL_IPV6_ACT_ACL_PERMIT 1
#define ACL_IPV6_ACT_ACL_DENY 2
struct p4_acl_ipv6_value {
	unsigned int action;
	__u32 priority;
	union {
		struct {
		} _NoAction;
		struct {
		} acl_permit;
		struct {
		} acl_deny;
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

P4_DEFAULT(acl_ipv4);
_Static_assert(sizeof(P4_VALUE(acl_ipv4)) == 8, "");
_Static_assert(sizeof(P4_KEY(acl_ipv4)) == 16, "");
_Static_assert(P4_MAX_MASKS == 32 && P4_TAG_END == 0 && P4_TAG_HOLE == 1, "");
P4_TERNARY(acl_ipv4, 16384);
P4_DEFAULT(acl_ipv6);
_Static_assert(sizeof(P4_VALUE(acl_ipv6)) == 8, "");
_Static_assert(sizeof(P4_KEY(acl_ipv6)) == 40, "");
_Static_assert(P4_MAX_MASKS == 32 && P4_TAG_END == 0 && P4_TAG_HOLE == 1, "");
P4_TERNARY(acl_ipv6, 16384);
P4_COUNTER(acl_denied, 7);
P4_COUNTER(acl_unreadable, 7);

SHUNT_STAGE(p4_packet)
{
	P4_LOCALS;
	struct p4_headers_t headers = {
		.packet = {
			.ebpf_valid = 0
		},
		.tags = {
			.ebpf_valid = 0
		},
		.ipv4 = {
			.ebpf_valid = 0
		},
		.ipv6 = {
			.ebpf_valid = 0
		},
		.fragment = {
			.ebpf_valid = 0
		},
		.ports = {
			.ebpf_valid = 0
		},
	};
	P4_START(p4_at_headers_fragment);
	P4_START(p4_at_headers_ipv4);
	P4_START(p4_at_headers_ipv6);
	P4_START(p4_at_headers_ports);
	P4_START(p4_at_headers_tags);
	u8 pass = false;
	goto start;
	fragment: {
		P4_NEED(4);
		headers.fragment.unused = p4_load(p4_header, 0, 16);
		headers.fragment.offset = p4_load(p4_header, 16, 13);
		headers.fragment.flags = p4_load(p4_header, 29, 3);
		P4_TAKE(p4_at_headers_fragment, 4);
		headers.fragment.ebpf_valid = 1;
		goto transport;
	}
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
		u16 select_0;
		select_0 = P4_BINARY(P4_BINARY(P4_BINARY(P4_SHIFT((u16)headers.packet.is_fragment, <<, 8), &, 0x1ff), |, P4_BINARY(P4_BINARY((u16)headers.ipv6.next_header, &, 0xff), &, 0x1ff)), &, 0x1ff);
		if (select_0 == 300)goto fragment;
		if (P4_BINARY(select_0, &, 0x0) == (0x0 & 0x0))goto transport;
		else goto reject;
	}
	other: {
		P4_NEED(22);
		headers.tags.destination = p4_load(p4_header, 0, 48);
		headers.tags.source = p4_load(p4_header, 48, 48);
		headers.tags.first = p4_load(p4_header, 96, 16);
		headers.tags.first_control = p4_load(p4_header, 112, 16);
		headers.tags.second = p4_load(p4_header, 128, 16);
		headers.tags.second_control = p4_load(p4_header, 144, 16);
		headers.tags.third = p4_load(p4_header, 160, 16);
		P4_TAKE(p4_at_headers_tags, 22);
		headers.tags.ebpf_valid = 1;
		goto accept;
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
		u8 select_1;
		select_1 = headers.packet.version;
		if (select_1 == 4)goto ipv4;
		if (select_1 == 6)goto ipv6;
		if (P4_BINARY(select_1, &, 0x0) == (0x0 & 0x0))goto other;
		else goto reject;
	}
	transport: {
		u16 select_2;
		select_2 = P4_BINARY(P4_BINARY(P4_BINARY(P4_SHIFT((u16)headers.packet.has_transport, <<, 8), &, 0x1ff), |, P4_BINARY(P4_BINARY((u16)headers.packet.protocol, &, 0xff), &, 0x1ff)), &, 0x1ff);
		if (select_2 == 262)goto ports;
		if (select_2 == 273)goto ports;
		if (select_2 == 388)goto ports;
		if (select_2 == 392)goto ports;
		if (P4_BINARY(select_2, &, 0x0) == (0x0 & 0x0))goto accept;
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
		u8 protocol_0 = 0;
		u8 is_later_fragment_0;
		u8 tmp;
		u8 tmp_0;
		u8 tmp_1;
		u8 tmp_2;
		u8 tmp_3;
		u8 hasReturned;
		u16 type = 0;
		u8 retval;
		u16 type_3 = 0;
		u8 retval_1;
		u16 type_4 = 0;
		u8 retval_2;
		{
			hasReturned = false;
			source_port_0 = 0;
			destination_port_0 = 0;
			pass = true;
			if (headers.ports.ebpf_valid) {
				source_port_0 = headers.ports.source;
				destination_port_0 = headers.ports.destination;
			}
			if (headers.ipv4.ebpf_valid) {
				{
					struct p4_acl_ipv4_key key = {};
					key.field0 = headers.ipv4.source;
					key.field1 = headers.ipv4.destination;
					key.field2 = source_port_0;
					key.field3 = destination_port_0;
					key.field4 = headers.packet.protocol;
					key.field5 = headers.packet.is_fragment;
					struct p4_acl_ipv4_value p4_found, *value = NULL;
					value = P4_SEARCH(acl_ipv4, &key);
					if (value == NULL) {
						hit = 0;
						value = P4_LOOK_UP(acl_ipv4_defaultAction, &ebpf_zero);
					} else {
						hit = 1;
					}
					if (value != NULL) {
						switch (value->action) {
							case ACL_IPV4_ACT_ACL_PERMIT:
							{
								pass = true;
							}
							break;
							case ACL_IPV4_ACT_ACL_DENY:
							{
								pass = false;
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
				if (headers.ipv6.ebpf_valid) {
					protocol_0 = headers.packet.protocol;
					is_later_fragment_0 = (headers.fragment.ebpf_valid && headers.fragment.offset != 0);
					if ((headers.packet.has_transport == 0 && !is_later_fragment_0) && (((((((protocol_0 == 6 || protocol_0 == 17) || protocol_0 == 132) || protocol_0 == 136) || protocol_0 == 0) || protocol_0 == 43) || protocol_0 == 44) || protocol_0 == 60)) {
						{
							P4_COUNT(acl_unreadable, 6, 1);
						}
						pass = false;
						hasReturned = true;
					}
					if (hasReturned) {
					}
					else {
						{
							struct p4_acl_ipv6_key key = {};
							__builtin_memcpy(&(key.field0[0]), &(headers.ipv6.source[0]), 16);
							__builtin_memcpy(&(key.field1[0]), &(headers.ipv6.destination[0]), 16);
							key.field2 = source_port_0;
							key.field3 = destination_port_0;
							key.field4 = headers.packet.protocol;
							key.field5 = headers.packet.is_fragment;
							struct p4_acl_ipv6_value p4_found, *value = NULL;
							value = P4_SEARCH(acl_ipv6, &key);
							if (value == NULL) {
								hit = 0;
								value = P4_LOOK_UP(acl_ipv6_defaultAction, &ebpf_zero);
							} else {
								hit = 1;
							}
							if (value != NULL) {
								switch (value->action) {
									case ACL_IPV6_ACT_ACL_PERMIT:
									{
										pass = true;
									}
									break;
									case ACL_IPV6_ACT_ACL_DENY:
									{
										pass = false;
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
				else {
					type = headers.tags.first;
					retval = (type == 0x8100 || type == 0x88a8);
					tmp = retval;
					if (tmp) {
						type_3 = headers.tags.second;
						retval_1 = (type_3 == 0x8100 || type_3 == 0x88a8);
						tmp_1 = retval_1;
						tmp_0 = tmp_1;
					}
					else {
						tmp_0 = false;
					}
					if (tmp_0) {
						type_4 = headers.tags.third;
						retval_2 = (type_4 == 0x8100 || type_4 == 0x88a8);
						tmp_3 = retval_2;
						tmp_2 = tmp_3;
					}
					else {
						tmp_2 = false;
					}
					if (tmp_2) {
						{
							P4_COUNT(acl_unreadable, 0, 1);
						}
						pass = false;
						hasReturned = true;
					}
				}
			}
			if (hasReturned) {
			}
			else {
				if (pass) {
				}
				else {
					{
						P4_COUNT(acl_denied, (u32)headers.packet.version, 1);
					}
				}
			}
		}
	}
	if (!pass) return SHUNT_DROP;
	return P4_VERDICT;
}

P4_SCHEMA(
	".ascii \"{\\\"tables\\\":[{\\\"name\\\":\\\"acl.ipv4\\\",\\\"map\\\":\\\"acl_ipv4\\\",\\\"size\\\":16384,\\\"key\"\n"
	".ascii \"s\\\":[{\\\"field\\\":{\\\"name\\\":\\\"headers.ipv4.source\\\",\\\"bits\\\":32,\\\"format\\\":\\\"i\"\n"
	".ascii \"pv4\\\"},\\\"matching\\\":\\\"ternary\\\"},{\\\"field\\\":{\\\"name\\\":\\\"headers.ipv4.desti\"\n"
	".ascii \"nation\\\",\\\"bits\\\":32,\\\"format\\\":\\\"ipv4\\\"},\\\"matching\\\":\\\"ternary\\\"},{\\\"field\"\n"
	".ascii \"\\\":{\\\"name\\\":\\\"source_port\\\",\\\"bits\\\":16,\\\"format\\\":\\\"number\\\"},\\\"matching\\\":\"\n"
	".ascii \"\\\"ternary\\\"},{\\\"field\\\":{\\\"name\\\":\\\"destination_port\\\",\\\"bits\\\":16,\\\"format\"\n"
	".ascii \"\\\":\\\"number\\\"},\\\"matching\\\":\\\"ternary\\\"},{\\\"field\\\":{\\\"name\\\":\\\"headers.pack\"\n"
	".ascii \"et.protocol\\\",\\\"bits\\\":8,\\\"format\\\":\\\"protocol\\\"},\\\"matching\\\":\\\"ternary\\\"}\"\n"
	".ascii \",{\\\"field\\\":{\\\"name\\\":\\\"headers.packet.is_fragment\\\",\\\"bits\\\":1,\\\"format\\\"\"\n"
	".ascii \":\\\"number\\\"},\\\"matching\\\":\\\"ternary\\\"}],\\\"actions\\\":[{\\\"name\\\":\\\"acl.permit\"\n"
	".ascii \"\\\",\\\"id\\\":1,\\\"parameters\\\":[],\\\"may_be_entry\\\":true,\\\"may_be_default\\\":tr\"\n"
	".ascii \"ue},{\\\"name\\\":\\\"acl.deny\\\",\\\"id\\\":2,\\\"parameters\\\":[],\\\"may_be_entry\\\":tru\"\n"
	".ascii \"e,\\\"may_be_default\\\":true}],\\\"default\\\":\\\"acl.permit\\\",\\\"entries\\\":[],\\\"i\"\n"
	".ascii \"s_default_const\\\":false,\\\"are_entries_const\\\":false},{\\\"name\\\":\\\"acl.i\"\n"
	".ascii \"pv6\\\",\\\"map\\\":\\\"acl_ipv6\\\",\\\"size\\\":16384,\\\"keys\\\":[{\\\"field\\\":{\\\"name\\\":\\\"hea\"\n"
	".ascii \"ders.ipv6.source\\\",\\\"bits\\\":128,\\\"format\\\":\\\"ipv6\\\"},\\\"matching\\\":\\\"ternar\"\n"
	".ascii \"y\\\"},{\\\"field\\\":{\\\"name\\\":\\\"headers.ipv6.destination\\\",\\\"bits\\\":128,\\\"form\"\n"
	".ascii \"at\\\":\\\"ipv6\\\"},\\\"matching\\\":\\\"ternary\\\"},{\\\"field\\\":{\\\"name\\\":\\\"source_port\\\"\"\n"
	".ascii \",\\\"bits\\\":16,\\\"format\\\":\\\"number\\\"},\\\"matching\\\":\\\"ternary\\\"},{\\\"field\\\":{\\\"n\"\n"
	".ascii \"ame\\\":\\\"destination_port\\\",\\\"bits\\\":16,\\\"format\\\":\\\"number\\\"},\\\"matching\\\":\"\n"
	".ascii \"\\\"ternary\\\"},{\\\"field\\\":{\\\"name\\\":\\\"headers.packet.protocol\\\",\\\"bits\\\":8,\\\"\"\n"
	".ascii \"format\\\":\\\"protocol\\\"},\\\"matching\\\":\\\"ternary\\\"},{\\\"field\\\":{\\\"name\\\":\\\"head\"\n"
	".ascii \"ers.packet.is_fragment\\\",\\\"bits\\\":1,\\\"format\\\":\\\"number\\\"},\\\"matching\\\":\\\"\"\n"
	".ascii \"ternary\\\"}],\\\"actions\\\":[{\\\"name\\\":\\\"acl.permit\\\",\\\"id\\\":1,\\\"parameters\\\":[\"\n"
	".ascii \"],\\\"may_be_entry\\\":true,\\\"may_be_default\\\":true},{\\\"name\\\":\\\"acl.deny\\\",\"\n"
	".ascii \"\\\"id\\\":2,\\\"parameters\\\":[],\\\"may_be_entry\\\":true,\\\"may_be_default\\\":true\"\n"
	".ascii \"}],\\\"default\\\":\\\"acl.permit\\\",\\\"entries\\\":[],\\\"is_default_const\\\":false,\"\n"
	".ascii \"\\\"are_entries_const\\\":false}],\\\"counters\\\":[{\\\"name\\\":\\\"acl.denied\\\",\\\"ma\"\n"
	".ascii \"p\\\":\\\"acl_denied\\\",\\\"size\\\":7},{\\\"name\\\":\\\"acl.unreadable\\\",\\\"map\\\":\\\"acl_un\"\n"
	".ascii \"readable\\\",\\\"size\\\":7}]}\"\n");
