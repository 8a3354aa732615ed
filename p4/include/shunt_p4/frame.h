/* The parser's and the deparser's access to the frame. Part of shunt_p4.h. */
#pragma once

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

/*
 * Where a header was extracted, and whether. No offset stands for "not", since the verifier of
 * Linux 6.1 also follows paths on which the two disagree.
 */
#define P4_START(start)                                                                            \
	u64 start = 0;                                                                             \
	bool has_##start = false

#define P4_TAKE(start, bytes) (has_##start = true, start = p4_offset, p4_offset += (bytes))

#define P4_SKIP(bytes)                                                                             \
	P4_NEED(bytes);                                                                            \
	p4_offset += (bytes)

#define P4_RESIZE(surplus)                                                                         \
	if (surplus && !shunt_move_front(p4_packet, surplus))                                      \
		return SHUNT_DROP;                                                                 \
	p4_changes = surplus;                                                                      \
	p4_offset = 0

/* Puts the fields into memory at their own sizes, where clang would spill each into eight bytes. */
#define P4_PACK(headers) asm volatile("" : : "r"(&headers) : "memory")

/* Sets a header's bytes aside, which takes far less stack than its fields would. */
#define P4_KEEP(kept, start, bytes)                                                                \
	u8 kept[bytes] __attribute__((aligned(4))) = {};                                           \
	if (has_##start && P4_REACH(start, bytes))                                                 \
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
