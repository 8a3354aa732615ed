/* Somebody else's programs. */
#include <linux/bpf.h>

__attribute__((section("xdp"))) int bystander(void)
{
	return XDP_PASS;
}

/* TC_ACT_SHOT. */
__attribute__((section("tc"))) int drop_all(void)
{
	return 2;
}
