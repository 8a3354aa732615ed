/* What the C from p4c-ebpf runs on. It keeps to what the card can do wherever the program does. */
#pragma once

#include "host/include/shunt_stage.h"

#pragma clang diagnostic ignored "-Wunused-label"
#pragma clang diagnostic ignored "-Wunused-variable"
#pragma clang diagnostic ignored "-Wunused-but-set-variable"
#pragma clang diagnostic ignored "-Wparentheses-equality"

typedef __u8 u8;
typedef __u16 u16;
typedef __u32 u32;
typedef __u64 u64;
typedef __s8 i8;
typedef __s16 i16;
typedef __s32 i32;
typedef __s64 i64;

#include "p4/include/shunt_p4/frame.h"
#include "p4/include/shunt_p4/tables.h"

#define P4_LOCALS                                                                                  \
	u64 p4_offset = 0;                                                                         \
	void *p4_header;                                                                           \
	int p4_verdict = SHUNT_PASS;                                                               \
	u64 p4_changes = 0;                                                                        \
	enum ebpf_errorCodes ebpf_errorCode;                                                       \
	u32 ebpf_zero = 0

#define P4_LENGTH ((u32)(p4_packet->end - p4_packet->data))
#define P4_VERDICT (p4_verdict | (p4_changes ? SHUNT_CHANGED : 0))

#define bpf_htonll bpf_cpu_to_be64

#define P4_SCHEMA(json) asm(".pushsection .shunt.p4.v1, \"\", @progbits\n" json ".popsection\n")

/* Arithmetic wraps at the width of its operands, where C's would widen them to int. */

#define P4_UNARY(op, operand)                                                                      \
	({                                                                                         \
		__auto_type p4_operand = (operand);                                                \
		(typeof(p4_operand))op p4_operand;                                                 \
	})

#define P4_BINARY(left, op, right)                                                                 \
	({                                                                                         \
		__auto_type p4_left = (left);                                                      \
		(typeof(p4_left))(p4_left op(typeof(p4_left))(right));                             \
	})

#define P4_SHIFT(left, op, right)                                                                  \
	({                                                                                         \
		__auto_type p4_left = (left);                                                      \
		const u32 p4_most = 8 * sizeof(p4_left) - 1, p4_by = (right);                      \
		(typeof(p4_left))(p4_by > p4_most ? p4_left op p4_most op 1 : p4_left op p4_by);   \
	})

/* The externs of shunt.p4 and xdp_model.p4. */

#define shunt_send_to_linux() (p4_verdict = SHUNT_TO_LINUX)
#define shunt_send_to_socket() (p4_verdict = SHUNT_TAKEN)
#define P4_TO_SOCKET(sockets)                                                                      \
	if (p4_verdict == SHUNT_TAKEN && (p4_verdict = shunt_to_socket(p4_packet, &sockets)))      \
	return p4_verdict
#define BPF_KTIME_GET_NS() ((u32)bpf_ktime_get_ns())

static __always_inline u16 p4_checksum_of(u32 sum)
{
	sum = (sum & 0xffff) + (sum >> 16);
	return ~(sum + (sum >> 16));
}

/* RFC 1624, equation 3. */
static __always_inline u16 csum_replace2(u16 checksum, u16 old, u16 new)
{
	return p4_checksum_of((u16)~checksum + (u16)~old + new);
}

static __always_inline u16 csum_replace4(u16 checksum, u32 old, u32 new)
{
	return csum_replace2(csum_replace2(checksum, old >> 16, new >> 16), old, new);
}

static __always_inline u16 ebpf_ipv4_checksum(u8 version, u8 ihl, u8 tos, u16 length, u16 id,
					      u8 flags, u16 offset, u8 ttl, u8 protocol, u32 source,
					      u32 destination)
{
	return p4_checksum_of((version << 12 | ihl << 8 | tos) + length + id +
			      (flags << 13 | offset) + (ttl << 8 | protocol) + (source >> 16) +
			      (source & 0xffff) + (destination >> 16) + (destination & 0xffff));
}
