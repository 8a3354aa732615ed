/*
 * The other half of divert.c: prints, in hexadecimal, each frame that a stage hands over on one
 * receive queue. It needs no library. MAP is the id of `sockets` in `shunt stage list`.
 *
 *	cc -o receiver receiver.c && sudo ./receiver IFACE QUEUE MAP
 */
#include <err.h>
#include <errno.h>
#include <linux/bpf.h>
#include <linux/if_xdp.h>
#include <net/if.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Each ring has room for all frames, so none can overflow. */
#define FRAMES 1024
#define FRAME_SIZE 4096

struct ring {
	_Atomic uint32_t *producer;
	_Atomic uint32_t *consumer;
	void *slots;
};

static _Alignas(65536) uint8_t frames[FRAMES * FRAME_SIZE];

static int checked(int status, const char *action)
{
	if (status < 0)
		err(1, "cannot %s", action);
	return status;
}

static uint32_t number(const char *text)
{
	char *end;
	unsigned long long value = strtoull(text, &end, 10);

	if (end == text || *end || value > UINT32_MAX)
		errx(2, "expected a number, not '%s'", text);
	return value;
}

static struct ring map_ring(int xsk, off_t which, const struct xdp_ring_offset *at, size_t slot)
{
	void *start = mmap(NULL, at->desc + FRAMES * slot, PROT_READ | PROT_WRITE, MAP_SHARED, xsk,
			   which);

	if (start == MAP_FAILED)
		err(1, "cannot map a ring");
	return (struct ring){start + at->producer, start + at->consumer, start + at->desc};
}

static void lend(struct ring *fill, uint64_t address)
{
	((uint64_t *)fill->slots)[*fill->producer % FRAMES] = address - address % FRAME_SIZE;
	++*fill->producer;
}

static int open_socket(uint32_t ifindex, uint32_t queue, struct ring *fill, struct ring *received)
{
	struct xdp_umem_reg memory = {
		.addr = (uintptr_t)frames, .len = sizeof(frames), .chunk_size = FRAME_SIZE};
	struct sockaddr_xdp port = {
		.sxdp_family = AF_XDP, .sxdp_ifindex = ifindex, .sxdp_queue_id = queue};
	const int rings[] = {XDP_UMEM_FILL_RING, XDP_UMEM_COMPLETION_RING, XDP_RX_RING},
		  slots = FRAMES;
	int xsk = checked(socket(AF_XDP, SOCK_RAW, 0), "open an AF_XDP socket");
	struct xdp_mmap_offsets offsets;
	socklen_t size = sizeof(offsets);

	checked(setsockopt(xsk, SOL_XDP, XDP_UMEM_REG, &memory, sizeof(memory)), "share memory");
	for (size_t i = 0; i < sizeof(rings) / sizeof(*rings); i++)
		checked(setsockopt(xsk, SOL_XDP, rings[i], &slots, sizeof(slots)), "make a ring");
	checked(getsockopt(xsk, SOL_XDP, XDP_MMAP_OFFSETS, &offsets, &size), "find the rings");
	*fill = map_ring(xsk, XDP_UMEM_PGOFF_FILL_RING, &offsets.fr, sizeof(uint64_t));
	*received = map_ring(xsk, XDP_PGOFF_RX_RING, &offsets.rx, sizeof(struct xdp_desc));
	for (uint64_t frame = 0; frame < FRAMES; frame++)
		lend(fill, frame * FRAME_SIZE);
	checked(bind(xsk, (struct sockaddr *)&port, sizeof(port)), "bind to that queue");
	return xsk;
}

static int bpf(enum bpf_cmd command, union bpf_attr *attributes)
{
	return syscall(SYS_bpf, command, attributes, sizeof(*attributes));
}

/* The kernel takes the socket out of the map again when it closes. */
static void enter_socket(uint32_t map_id, uint32_t queue, int xsk)
{
	static union bpf_attr by_id, about, update;
	struct bpf_map_info info = {};

	by_id.map_id = map_id;
	update.map_fd = about.info.bpf_fd =
		checked(bpf(BPF_MAP_GET_FD_BY_ID, &by_id), "open the map");
	about.info.info_len = sizeof(info);
	about.info.info = (uintptr_t)&info;
	checked(bpf(BPF_OBJ_GET_INFO_BY_FD, &about), "examine the map");
	if (info.type != BPF_MAP_TYPE_XSKMAP)
		errx(1, "map %u is not one of AF_XDP sockets", map_id);
	update.key = (uintptr_t)&queue;
	update.value = (uintptr_t)&xsk;
	checked(bpf(BPF_MAP_UPDATE_ELEM, &update), "put the socket into the map");
}

int main(int count, char **arguments)
{
	struct pollfd waiting = {.events = POLLIN};
	struct ring fill, received;
	uint32_t ifindex, queue;

	if (count != 4)
		errx(2, "usage: receiver IFACE QUEUE MAP");
	ifindex = if_nametoindex(arguments[1]);
	if (!ifindex)
		err(1, "%s", arguments[1]);
	queue = number(arguments[2]);
	waiting.fd = open_socket(ifindex, queue, &fill, &received);
	enter_socket(number(arguments[3]), queue, waiting.fd);
	warnx("listening");

	while (poll(&waiting, 1, -1) >= 0 || errno == EINTR) {
		for (; *received.consumer != *received.producer; ++*received.consumer) {
			struct xdp_desc frame =
				((struct xdp_desc *)received.slots)[*received.consumer % FRAMES];

			for (uint32_t i = 0; i < frame.len; i++)
				printf("%02x", frames[frame.addr + i]);
			putchar('\n');
			lend(&fill, frame.addr);
		}
		fflush(stdout);
	}
	err(1, "cannot wait for frames");
}
