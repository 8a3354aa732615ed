/* Generated from protocols.p4 by p4c-ebpf and shunt-p4. Do not edit. */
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
struct p4_headers_t {
	struct p4_shunt_packet_t packet;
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

P4_COUNTER(protocols_ipv4, 256);
P4_COUNTER(protocols_ipv6, 256);
P4_COUNTER(protocols_other, 1);

SHUNT_STAGE(p4_packet)
{
	P4_LOCALS;
	struct p4_headers_t headers = {
		.packet = {
			.ebpf_valid = 0
		},
	};
	u8 pass = false;
	goto start;
	start: {
		P4_PARSED(headers.packet);
		headers.packet.ebpf_valid = 1;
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
			if (headers.packet.version == 4) {
				{
					P4_COUNT(protocols_ipv4, (u32)headers.packet.protocol, 1);
				}
			}
			else {
				if (headers.packet.version == 6) {
					{
						P4_COUNT(protocols_ipv6, (u32)headers.packet.protocol, 1);
					}
				}
				else {
					{
						P4_COUNT(protocols_other, 0, 1);
					}
				}
			}
		}
	}
	if (!pass) return SHUNT_DROP;
	return P4_VERDICT;
}

P4_SCHEMA(
	".ascii \"{\\\"tables\\\":[],\\\"counters\\\":[{\\\"name\\\":\\\"protocols.ipv4\\\",\\\"map\\\":\\\"protoco\"\n"
	".ascii \"ls_ipv4\\\",\\\"size\\\":256},{\\\"name\\\":\\\"protocols.ipv6\\\",\\\"map\\\":\\\"protocols_i\"\n"
	".ascii \"pv6\\\",\\\"size\\\":256},{\\\"name\\\":\\\"protocols.other\\\",\\\"map\\\":\\\"protocols_othe\"\n"
	".ascii \"r\\\",\\\"size\\\":1}]}\"\n");
