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

/* TC_ACT_UNSPEC: on to the next filter. */
__attribute__((section("tc/onward"))) int onward(void)
{
	return -1;
}

/* Passes only mark 7 with TC_PRIO_INTERACTIVE. */
__attribute__((section("tc/picky"))) int picky(struct __sk_buff *skb)
{
	return skb->mark == 7 && skb->priority == 6 ? 0 : 2;
}
