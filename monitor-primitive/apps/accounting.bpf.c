/* Traffic accounting: packets and bytes by some bits of the 5-tuple. */
#include "monitor-primitive/apps/tally.h"

#define KEEP(first)                                                                                \
	({                                                                                         \
		kept[0] = flow[0] & KNOB(first);                                                   \
		kept[1] = flow[1] & KNOB(first + 1);                                               \
		kept[2] = flow[2] & KNOB(first + 2);                                               \
		kept[3] = flow[3] & KNOB(first + 3);                                               \
		kept[4] = flow[4] & KNOB(first + 4);                                               \
	})

SHUNT_APP(record, packet, packet_end)
{
	const __u64 *flow = (const __u64 *)&record->flow;
	__u64 kept[FLOW_KEY_WORDS];

	if (record->flow.version == 4)
		KEEP(KNOB_ACCOUNT_IPV4);
	else if (record->flow.version == 6)
		KEEP(KNOB_ACCOUNT_IPV6);
	else
		return SHUNT_PASS;
	tally_add(record, (const struct flow_key *)kept);
	return SHUNT_PASS;
}
