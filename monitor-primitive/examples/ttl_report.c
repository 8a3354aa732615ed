/*
 * The other half of ttl.bpf.c: opens its map by name and prints it. It needs no library.
 *
 *	cc -o ttl_report ttl_report.c && sudo ./ttl_report
 */
#include <linux/bpf.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int bpf(enum bpf_cmd command, union bpf_attr *attributes)
{
	return syscall(SYS_bpf, command, attributes, sizeof(*attributes));
}

/* The newest map of that name, or -1. */
static int open_map(const char *name)
{
	static union bpf_attr next, by_id, about;
	int found = -1;

	for (; !bpf(BPF_MAP_GET_NEXT_ID, &next); next.start_id = by_id.map_id) {
		struct bpf_map_info info = {};
		int map;

		by_id.map_id = next.next_id;
		map = bpf(BPF_MAP_GET_FD_BY_ID, &by_id);
		about.info.bpf_fd = map;
		about.info.info_len = sizeof(info);
		about.info.info = (uintptr_t)&info;
		if (!bpf(BPF_OBJ_GET_INFO_BY_FD, &about) && !strcmp(info.name, name)) {
			close(found);
			found = map;
		} else {
			close(map);
		}
	}
	return found;
}

int main(void)
{
	static union bpf_attr lookup;
	int map = open_map("packets_by_ttl");
	uint64_t packets;

	if (map < 0) {
		fputs("no map packets_by_ttl: run as root, after shunt monitor attach\n", stderr);
		return 1;
	}
	for (uint32_t ttl = 0; ttl < 256; ttl++) {
		lookup.map_fd = map;
		lookup.key = (uintptr_t)&ttl;
		lookup.value = (uintptr_t)&packets;
		if (!bpf(BPF_MAP_LOOKUP_ELEM, &lookup) && packets)
			printf("ttl %u: %llu packets\n", ttl, (unsigned long long)packets);
	}
	return 0;
}
