// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The card's maps, in place of the control messages that reach them. */
#include "shim.h"

/* An array has entries only for what has been written. */
struct entry {
	struct list_head node;
	struct bpf_offloaded_map *map;
	u8 key[CMSG_MAP_KEY_LW * 4];
	u8 value[CMSG_MAP_VALUE_LW * 4];
};

static LIST_HEAD(entries);
static DEFINE_MUTEX(entries_lock);

static bool is_array(const struct bpf_offloaded_map *map)
{
	return map->map.map_type == BPF_MAP_TYPE_ARRAY;
}

static bool in_array(const struct bpf_offloaded_map *map, const void *key)
{
	return is_array(map) && *(const u32 *)key < map->map.max_entries;
}

static struct entry *find(const struct bpf_offloaded_map *map, const void *key)
{
	struct entry *entry;

	list_for_each_entry(entry, &entries,
			    node) if (entry->map == map &&
				      !memcmp(entry->key, key, map->map.key_size)) return entry;
	return NULL;
}

static void discard(struct entry *entry)
{
	list_del(&entry->node);
	kfree(entry);
}

long long nfp_bpf_ctrl_alloc_map(struct nfp_app_bpf *bpf, struct bpf_map *map)
{
	return bpf->maps_in_use;
}

void nfp_bpf_ctrl_free_map(struct nfp_app_bpf *bpf, struct nfp_bpf_map *nfp_map)
{
	struct entry *entry, *next;

	guard(mutex)(&entries_lock);
	list_for_each_entry_safe(entry, next, &entries, node) if (entry->map == nfp_map->offmap)
		discard(entry);
}

int nfp_bpf_ctrl_lookup_entry(struct bpf_offloaded_map *map, void *key, void *value)
{
	struct entry *entry;

	guard(mutex)(&entries_lock);
	entry = find(map, key);
	memset(value, 0, map->map.value_size);
	if (entry)
		memcpy(value, entry->value, map->map.value_size);
	return entry || in_array(map, key) ? 0 : -ENOENT;
}

int nfp_bpf_ctrl_update_entry(struct bpf_offloaded_map *map, void *key, void *value, u64 flags)
{
	struct entry *entry;

	if (is_array(map) && !in_array(map, key))
		return -E2BIG;
	guard(mutex)(&entries_lock);
	entry = find(map, key);
	if (flags == (entry || is_array(map) ? BPF_NOEXIST : BPF_EXIST))
		return flags == BPF_EXIST ? -ENOENT : -EEXIST;
	if (!entry) {
		entry = kzalloc(sizeof(*entry), GFP_KERNEL);
		if (!entry)
			return -ENOMEM;
		entry->map = map;
		memcpy(entry->key, key, map->map.key_size);
		list_add_tail(&entry->node, &entries);
	}
	memcpy(entry->value, value, map->map.value_size);
	return 0;
}

int nfp_bpf_ctrl_del_entry(struct bpf_offloaded_map *map, void *key)
{
	struct entry *entry;

	guard(mutex)(&entries_lock);
	entry = find(map, key);
	if (!entry)
		return -ENOENT;
	discard(entry);
	return 0;
}

/* shunt never walks a map on the card. */
int nfp_bpf_ctrl_getfirst_entry(struct bpf_offloaded_map *map, void *next_key)
{
	return -EOPNOTSUPP;
}

int nfp_bpf_ctrl_getnext_entry(struct bpf_offloaded_map *map, void *key, void *next_key)
{
	return -EOPNOTSUPP;
}

/* The control channel itself, which nothing above uses. */

int nfp_ccm_init(struct nfp_ccm *ccm, struct nfp_app *app)
{
	return 0;
}

void nfp_ccm_clean(struct nfp_ccm *ccm)
{
}

unsigned int nfp_bpf_ctrl_cmsg_min_mtu(struct nfp_app_bpf *bpf)
{
	return 0;
}

unsigned int nfp_bpf_ctrl_cmsg_mtu(struct nfp_app_bpf *bpf)
{
	return 0;
}

unsigned int nfp_bpf_ctrl_cmsg_cache_cnt(struct nfp_app_bpf *bpf)
{
	return 1;
}

void nfp_bpf_ctrl_msg_rx(struct nfp_app *app, struct sk_buff *skb)
{
}

void nfp_bpf_ctrl_msg_rx_raw(struct nfp_app *app, const void *data, unsigned int len)
{
}
