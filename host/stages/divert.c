/*
 * A stage that hands datagrams for one UDP port to a program on AF_XDP, such as receiver.c. While
 * none listens, they go their usual way.
 *
 *	shunt stage add divert.c --dev eth0
 */
#include <shunt_stage.h>

#define PORT 7777

SHUNT_SOCKETS(sockets);

SHUNT_STAGE(packet)
{
	const struct udphdr *udp = SHUNT_TRANSPORT(packet, struct udphdr);

	/* Only the first fragment shows its port, and is of no use without the others. */
	if (packet->protocol != IPPROTO_UDP || packet->is_fragment || !udp)
		return SHUNT_PASS;
	return udp->dest == bpf_htons(PORT) ? shunt_to_socket(packet, &sockets) : SHUNT_PASS;
}
