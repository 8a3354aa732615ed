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

/* The parser and the deparser. */

#define P4_LOCALS                                                                                  \
	u64 p4_offset = 0;                                                                         \
	void *p4_header;                                                                           \
	int p4_verdict = SHUNT_PASS;                                                               \
	u64 p4_changes = 0;                                                                        \
	enum ebpf_errorCodes ebpf_errorCode;                                                       \
	u32 ebpf_zero = 0

#define P4_LENGTH ((u32)(p4_packet->end - p4_packet->data))
#define P4_VERDICT (p4_verdict | (p4_changes ? SHUNT_CHANGED : 0))

/* Points p4_header at `bytes` of the frame, if it has them. */
#define P4_REACH(offset, bytes)                                                                    \
	({                                                                                         \
		p4_header = p4_packet->data + (offset);                                            \
		/* Or clang may check one pointer and load through an equal one. */                \
		asm("" : "+r"(p4_header));                                                         \
		p4_header + (bytes) <= p4_packet->end;                                             \
	})

#define P4_NEED(bytes)                                                                             \
	if (!P4_REACH(p4_offset, bytes))                                                           \
	goto reject

/* The start of a header that was not extracted. */
#define P4_NOWHERE 0xffff

#define P4_TAKE(start, bytes) (start = p4_offset, p4_offset += (bytes))

#define P4_SKIP(bytes)                                                                             \
	P4_NEED(bytes);                                                                            \
	p4_offset += (bytes)

#define P4_RESIZE(surplus)                                                                         \
	if (surplus && !shunt_move_front(p4_packet, surplus))                                      \
		return SHUNT_DROP;                                                                 \
	p4_changes = surplus;                                                                      \
	p4_offset = 0

/* Sets a header's bytes aside, which takes far less stack than its fields would. */
#define P4_KEEP(kept, start, bytes)                                                                \
	u8 kept[bytes] __attribute__((aligned(4))) = {};                                           \
	if (start != P4_NOWHERE && P4_REACH(start, bytes))                                         \
		P4_LOAD_WIDE(kept, 0);                                                             \
	asm volatile("" : : "r"(kept) : "memory")

#define P4_APPEND(kept)                                                                            \
	if (!P4_REACH(p4_offset, sizeof(kept)))                                                    \
		return SHUNT_DROP;                                                                 \
	p4_offset += sizeof(kept);                                                                 \
	P4_STORE_WIDE(kept, 0)

#define P4_SEEK(is_there, offset)                                                                  \
	if (!(is_there))                                                                           \
		goto reject;                                                                       \
	p4_offset = (offset)

#define P4_TO_NETWORK() P4_SEEK(p4_packet->version, p4_packet->network_offset)
#define P4_TO_TRANSPORT() P4_SEEK(p4_packet->transport_offset, p4_packet->transport_offset)

#define P4_PARSED(header)                                                                          \
	header = (typeof(header))                                                                  \
	{                                                                                          \
		.version = p4_packet->version, .protocol = p4_packet->protocol,                    \
		.is_fragment = p4_packet->is_fragment,                                             \
		.has_transport = p4_packet->transport_offset != 0, .hash = p4_packet->hash,        \
		.egress = p4_packet->egress,                                                       \
	}

#define P4_ONES(width) (~0ull >> (64 - (width)))

/* One to eight bytes in network order, and not a byte more: the frame may end there. */
static __always_inline u64 p4_load_bytes(const void *at, u32 bytes)
{
	u64 value = 0;

	if (bytes == 8)
		return bpf_be64_to_cpu(*(u64 *)at);
	if (bytes & 4)
		value = bpf_ntohl(*(u32 *)at);
	if (bytes & 2)
		value = value << 16 | bpf_ntohs(*(u16 *)(at + (bytes & 4)));
	if (bytes & 1)
		value = value << 8 | *(u8 *)(at + bytes - 1);
	return value;
}

static __always_inline void p4_store_bytes(void *at, u32 bytes, u64 value)
{
	if (bytes == 8)
		*(u64 *)at = bpf_cpu_to_be64(value);
	if (bytes & 4)
		*(u32 *)at = bpf_htonl((u32)(value >> 8 * (bytes & 3)));
	if (bytes & 2)
		*(u16 *)(at + (bytes & 4)) = bpf_htons((u16)(value >> 8 * (bytes & 1)));
	if (bytes & 1)
		*(u8 *)(at + bytes - 1) = value;
}

/* Here and below, the field spans at most eight bytes. */
static __always_inline u64 p4_load(const void *header, u32 bit, u32 width)
{
	u32 end = bit % 8 + width;

	return p4_load_bytes(header + bit / 8, (end + 7) / 8) >> (-end % 8) & P4_ONES(width);
}

/* Returns the bits that changed. */
static __always_inline u64 p4_store(void *header, u32 bit, u32 width, u64 value)
{
	u32 end = bit % 8 + width, bytes = (end + 7) / 8, shift = -end % 8;
	u64 old = p4_load_bytes(header + bit / 8, bytes);
	u64 difference = (old ^ value << shift) & P4_ONES(width) << shift;

	p4_store_bytes(header + bit / 8, bytes, old ^ difference);
	return difference;
}

/* A field above 64 bits is an array of bytes in network order. */
#define P4_LOAD_WIDE(field, byte)                                                                  \
	__builtin_memcpy(field, __builtin_assume_aligned(p4_header + (byte), 4), sizeof(field))

/* The barrier keeps clang from saving up every difference on the stack. */
#define P4_NOTE(difference)                                                                        \
	({                                                                                         \
		p4_changes |= (difference);                                                        \
		asm volatile("" : "+r"(p4_changes));                                               \
	})

#define P4_STORE(value, bit, width) P4_NOTE(p4_store(p4_header, bit, width, value))

#define P4_EXCHANGE(type, to, from)                                                                \
	({                                                                                         \
		P4_NOTE(*(type *)(to) ^ *(type *)(from));                                          \
		*(type *)(to) = *(type *)(from);                                                   \
	})

#define P4_STORE_WIDE(field, byte)                                                                 \
	({                                                                                         \
		_Pragma("unroll") for (u32 p4_at = 0; p4_at + 4 <= sizeof(field); p4_at += 4)      \
			P4_EXCHANGE(u32, p4_header + (byte) + p4_at, field + p4_at);               \
		_Pragma("unroll") for (u32 p4_at = sizeof(field) & ~3; p4_at < sizeof(field);      \
				       p4_at++)                                                    \
			P4_EXCHANGE(u8, p4_header + (byte) + p4_at, field + p4_at);                \
	})

/* Tables and counters. */

#define P4_MAP(name, kind, flags, key_type, value_type, size)                                      \
	struct {                                                                                   \
		__uint(type, kind);                                                                \
		__uint(map_flags, flags);                                                          \
		__uint(max_entries, size);                                                         \
		__type(key, key_type);                                                             \
		__type(value, value_type);                                                         \
	} name SEC(".maps")

#define P4_KEY(table) struct p4_##table##_key
#define P4_VALUE(table) struct p4_##table##_value
#define P4_TAGGED(table) struct p4_##table##_tagged

#define P4_MAX_MASKS 32
#define P4_TAG_END 0
#define P4_TAG_HOLE 1

#define P4_COUNTER(name, size) P4_MAP(name, BPF_MAP_TYPE_ARRAY, 0, u32, u64, size)
#define P4_DEFAULT(table)                                                                          \
	P4_MAP(table##_defaultAction, BPF_MAP_TYPE_ARRAY, 0, u32, P4_VALUE(table), 1)
#define P4_EXACT(table, size)                                                                      \
	P4_MAP(table, BPF_MAP_TYPE_HASH, 0, P4_KEY(table), P4_VALUE(table), size)
#define P4_LPM(table, size)                                                                        \
	P4_MAP(table, BPF_MAP_TYPE_LPM_TRIE, BPF_F_NO_PREALLOC, P4_KEY(table), P4_VALUE(table),    \
	       size)
#define P4_TERNARY(table, size)                                                                    \
	P4_TAGGED(table)                                                                           \
	{                                                                                          \
		u32 words[sizeof(P4_KEY(table)) / 4];                                              \
		u32 tag;                                                                           \
	}                                                                                          \
	__attribute__((aligned(8)));                                                               \
	P4_MAP(table##_masks, BPF_MAP_TYPE_ARRAY, 0, u32, P4_TAGGED(table), P4_MAX_MASKS);         \
	P4_MAP(table, BPF_MAP_TYPE_HASH, 0, P4_TAGGED(table), P4_VALUE(table), size)

/* The card refuses an instruction that serves two maps, so clang must not merge what precedes. */
#define P4_DONE_WITH(map) asm volatile("/* " #map " */" ::: "memory")

/* Gives a pointer to a copy, which is p4_found, or NULL. */
#define P4_LOOK_UP(map, key)                                                                       \
	({                                                                                         \
		typeof(p4_found) *p4_entry = bpf_map_lookup_elem(&map, key);                       \
		if (p4_entry) {                                                                    \
			p4_found = *p4_entry;                                                      \
			P4_DONE_WITH(map);                                                         \
		}                                                                                  \
		p4_entry ? &p4_found : NULL;                                                       \
	})

/* The same for a ternary table: one lookup for each mask in use, of which the highest rank wins. */
#define P4_SEARCH(table, key)                                                                      \
	({                                                                                         \
		P4_TAGGED(table) p4_probe = {};                                                    \
		u32 p4_best = 0;                                                                   \
		p4_found = (typeof(p4_found)){};                                                   \
		_Pragma("nounroll") for (u32 p4_place = 0; p4_place < P4_MAX_MASKS; p4_place++)    \
		{                                                                                  \
			u32 p4_index = p4_place;                                                   \
			P4_TAGGED(table) *p4_mask =                                                \
				bpf_map_lookup_elem(&table##_masks, &p4_index);                    \
			if (!p4_mask || (p4_probe.tag = p4_mask->tag) == P4_TAG_END)               \
				break;                                                             \
			if (p4_probe.tag == P4_TAG_HOLE)                                           \
				continue;                                                          \
			_Pragma("unroll") for (u32 i = 0; i < sizeof(*(key)) / 4; i++)             \
				p4_probe.words[i] = ((u32 *)(key))[i] & p4_mask->words[i];         \
			typeof(p4_found) *p4_entry = bpf_map_lookup_elem(&table, &p4_probe);       \
			if (p4_entry && p4_entry->priority > p4_best) {                            \
				p4_found = *p4_entry;                                              \
				p4_best = p4_found.priority;                                       \
				P4_DONE_WITH(table);                                               \
			}                                                                          \
		}                                                                                  \
		p4_best ? &p4_found : NULL;                                                        \
	})

#define P4_COUNT(counter, index, amount)                                                           \
	({                                                                                         \
		u32 p4_index = (index);                                                            \
		u64 *p4_cell = bpf_map_lookup_elem(&counter, &p4_index);                           \
		if (p4_cell) {                                                                     \
			__atomic_fetch_add(p4_cell, (u32)(amount), __ATOMIC_RELAXED);              \
			P4_DONE_WITH(counter);                                                     \
		}                                                                                  \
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
