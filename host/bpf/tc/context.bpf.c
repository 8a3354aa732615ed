/* What shunt_stage.h asks of TC. A stage that needs more runs only on XDP. */
#include "host/include/shunt_stage.h"
#include "toolchain/include/base.h"

__hidden __u32 shunt_context_ingress(void *context)
{
	return ((struct __sk_buff *)context)->ifindex;
}

__hidden void *shunt_context_data(void *context)
{
	return frame_start((struct __sk_buff *)context);
}

__hidden void *shunt_context_end(void *context)
{
	return frame_end((struct __sk_buff *)context);
}

__hidden int shunt_context_checksum(void *context, __u32 offset, __be32 from, __be32 to,
				    __u32 flags)
{
	return bpf_l4_csum_replace(context, offset, from, to, flags | sizeof(to));
}
