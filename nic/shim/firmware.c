// SPDX-License-Identifier: GPL-2.0 OR MIT
/* What the firmware announces. The values are those of the public CoreNIC source. */
#include <linux/module.h>

#include "nfp/nfpcore/nfp_cpp.h"
#include "nfp/nfpcore/nfp_nffw.h"
#include "shim.h"

static uint instructions = 2560;
module_param(instructions, uint, 0);
MODULE_PARM_DESC(instructions, "the instruction budget");

static bool maps = true;
module_param(maps, bool, 0);
MODULE_PARM_DESC(maps, "whether the firmware has maps");

static bool reject_images;
module_param(reject_images, bool, 0644);
MODULE_PARM_DESC(reject_images, "fail to start any program, although it was translated");

#define ABI_VERSION 2
#define STACK_BYTES 512
#define INLINE_MTU 1888
/* Places in the code store; any will do, since nothing runs. */
#define LOOKUP_ADDRESS 512
#define PROGRAM_ADDRESS 1024
#define DONE_ADDRESS 768

static u32 capabilities[64];
static size_t capability_words;

static void announce(u32 type, const u32 *words, size_t count)
{
	capabilities[capability_words++] = type;
	capabilities[capability_words++] = count * sizeof(u32);
	while (count--)
		capabilities[capability_words++] = *words++;
}

u8 __iomem *nfp_rtsym_map(struct nfp_rtsym_table *rtbl, const char *name, const char *id,
			  unsigned int min_size, struct nfp_cpp_area **area)
{
	const u32 lookup[] = {BPF_FUNC_map_lookup_elem, LOOKUP_ADDRESS};
	/* Flags, the least and greatest offset, and the guaranteed growth and shrinkage. */
	const u32 adjust_head[] = {NFP_BPF_ADJUST_HEAD_NO_META, 44, 248, 84, 112};
	/* Types, maps, entries, and the size of key, value and both. */
	const u32 tables[] = {
		BIT(BPF_MAP_TYPE_HASH) | BIT(BPF_MAP_TYPE_ARRAY), 128, 2048000, 56, 56, 64};

	capability_words = 0;
	announce(NFP_BPF_CAP_TYPE_ADJUST_HEAD, adjust_head, ARRAY_SIZE(adjust_head));
	announce(NFP_BPF_CAP_TYPE_ADJUST_TAIL, NULL, 0);
	announce(NFP_BPF_CAP_TYPE_RANDOM, NULL, 0);
	announce(NFP_BPF_CAP_TYPE_QUEUE_SELECT, NULL, 0);
	if (maps) {
		announce(NFP_BPF_CAP_TYPE_FUNC, lookup, ARRAY_SIZE(lookup));
		announce(NFP_BPF_CAP_TYPE_MAPS, tables, ARRAY_SIZE(tables));
	}
	*area = NULL;
	return (u8 __iomem *)capabilities;
}

size_t nfp_cpp_area_size(struct nfp_cpp_area *area)
{
	return capability_words * sizeof(u32);
}

void shim_describe_port(struct nfp_net *nn)
{
	nn->cap = NFP_NET_CFG_CTRL_BPF;
	nn_writeb(nn, NFP_NET_CFG_BPF_ABI, ABI_VERSION);
	nn_writeb(nn, NFP_NET_CFG_BPF_CAP, NFP_NET_BPF_CAP_RELO);
	nn_writew(nn, NFP_NET_CFG_BPF_MAX_LEN, instructions);
	nn_writew(nn, NFP_NET_CFG_BPF_START, PROGRAM_ADDRESS);
	nn_writew(nn, NFP_NET_CFG_BPF_DONE, DONE_ADDRESS);
	nn_writeb(nn, NFP_NET_CFG_BPF_STACK_SZ, STACK_BYTES / 64);
	nn_writeb(nn, NFP_NET_CFG_BPF_INL_MTU, (INLINE_MTU + 32) / 64);
}

int nfp_net_reconfig(struct nfp_net *nn, u32 update)
{
	return update == NFP_NET_CFG_UPDATE_BPF && reject_images ? -EIO : 0;
}

/* The rest of the driver, where its BPF code calls it and there is no card to act on. */

struct device *nfp_cpp_device(struct nfp_cpp *cpp)
{
	return shim_device;
}

void nfp_cpp_area_release_free(struct nfp_cpp_area *area)
{
}

int nfp_app_nic_vnic_alloc(struct nfp_app *app, struct nfp_net *nn, unsigned int id)
{
	return 0;
}

void nfp_check_rhashtable_empty(void *entry, void *unused)
{
	WARN_ON_ONCE(entry);
}
