/* What shunt_stage.h asks of XDP, and a program that shows one stage alone to the verifier. */
#include "host/include/shunt_stage.h"
#include "nic/bpf/abi.h"
#include "nic/bpf/checksum.h"

_Static_assert((int)SHUNT_DROP == STAGE_DROP && (int)SHUNT_TO_LINUX == STAGE_TO_LINUX &&
		       (int)SHUNT_CHANGED == STAGE_CHANGED && (int)SHUNT_TAKEN == STAGE_TAKEN &&
		       PREFIX_IPV4 == 1 && PREFIX_IPV6 == 2 && PREFIX_FRAGMENT == 8,
	       "shunt_stage.h has these as numbers");

__hidden __u32 shunt_context_ingress(void *context)
{
	return ((struct xdp_md *)context)->ingress_ifindex;
}

__hidden __u32 shunt_context_queue(void *context)
{
	return ((struct xdp_md *)context)->rx_queue_index;
}

__hidden int shunt_context_move(void *context, int bytes)
{
	return bpf_xdp_adjust_head(context, bytes);
}

__hidden void *shunt_context_data(void *context)
{
	return frame_start((struct xdp_md *)context);
}

__hidden void *shunt_context_end(void *context)
{
	return frame_end((struct xdp_md *)context);
}

__hidden int shunt_context_checksum(void *context, __u32 offset, __be32 from, __be32 to,
				    __u32 flags)
{
	__u16 checksum;

	if (bpf_xdp_load_bytes(context, offset, &checksum, sizeof(checksum)))
		return -1;
	if (flags & BPF_F_MARK_MANGLED_0 && !checksum)
		return 0;
	checksum = changed_checksum(checksum, (__u64)~from + to);
	if (flags & BPF_F_MARK_MANGLED_0 && !checksum)
		checksum = 0xffff;
	return bpf_xdp_store_bytes(context, offset, &checksum, sizeof(checksum));
}

__weak __hidden __noinline int shunt_stage_v1(void *data __attribute__((unused)),
					      void *end __attribute__((unused)),
					      __u64 headers __attribute__((unused)),
					      __u32 egress __attribute__((unused)),
					      void *context __attribute__((unused)))
{
	return SHUNT_PASS;
}

SEC("xdp")
int shunt_stage(struct xdp_md *ctx)
{
	/* Any numbers that the verifier cannot know. */
	__u64 headers = bpf_ktime_get_ns();
	__u32 egress = bpf_ktime_get_ns();

	return shunt_stage_v1(frame_start(ctx), frame_end(ctx), headers, egress, ctx) ? XDP_DROP
										      : XDP_PASS;
}

char context_license[] SEC("license") = "Dual MIT/GPL";
