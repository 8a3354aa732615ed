/* The slots of custom stages. The linker puts each stage in place of one of the weak functions. */
#pragma once

#include "nic/bpf/parse.h"

#define EACH_SLOT(action)                                                                          \
	action(0) action(1) action(2) action(3) action(4) action(5) action(6) action(7)

/* Weak too, or the linker would make the definition strong. */
#define SLOT(slot)                                                                                 \
	__weak __hidden int shunt_stage_##slot(void *data, void *end, __u64 headers, __u32 egress, \
					       void *context);

#define EMPTY_SLOT(slot)                                                                           \
	__weak __hidden __noinline int shunt_stage_##slot(                                         \
		void *data __attribute__((unused)), void *end __attribute__((unused)),             \
		__u64 headers __attribute__((unused)), __u32 egress __attribute__((unused)),       \
		void *context __attribute__((unused)))                                             \
	{                                                                                          \
		return 0;                                                                          \
	}

EACH_SLOT(SLOT)

/* What a stage or an application needs of the prefix, in one register. */
static __always_inline __u64 pack_headers(const struct prefix *prefix)
{
	return (__u64)prefix->hash << 32 | (__u32)prefix->l4_offset << 24 |
	       prefix->l3_offset << 16 | prefix->protocol << 8 | prefix->flags;
}

static __always_inline struct staged as_staged(struct selection selection)
{
	return (struct staged){selection.policies, selection.searched};
}

/* From the NIC's object, to which the linker joins the host program for emulation. */
__hidden int nic_stages(struct xdp_md *ctx);
__hidden int nic_late_stages(struct xdp_md *ctx);

static __always_inline int run_nic(struct xdp_md *ctx)
{
	int verdict = nic_stages(ctx);

	return KNOB(KNOB_NIC_LATE) && verdict == XDP_PASS ? nic_late_stages(ctx) : verdict;
}
