// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The card's one port, nfp0. What is sent on it is received again through the host's XDP program,
 * so a test can play the card by sending frames that have a prefix.
 */
#include <linux/etherdevice.h>
#include <linux/ethtool.h>
#include <linux/module.h>
#include <linux/platform_device.h>

#include "nfp/nfpcore/nfp_nsp.h"
#include "shim.h"

#define MAX_QUEUES 8

static char history[512];
module_param_string(history, history, sizeof(history), 0444);
MODULE_PARM_DESC(history, "each attach (+), replace (=) and detach (-) so far");

struct device *shim_device;
static struct platform_device *platform;
static struct net_device *port;
static unsigned int queues = 4;
static u8 registers[NFP_NET_CFG_BAR_SZ];
static struct nfp_eth_table ports = {.count = 1};
static struct nfp_pf pf = {.eth_tbl = &ports, .max_data_vnics = 1};
static struct nfp_app app = {.pf = &pf, .type = &app_bpf};

static void attach(const char *hook, struct xdp_attachment_info *slot, struct netdev_bpf *request)
{
	strlcat(history, hook, sizeof(history));
	strlcat(history, !request->prog ? "- " : slot->prog ? "= " : "+ ", sizeof(history));
	xdp_attachment_setup(slot, request);
}

static int port_bpf(struct net_device *dev, struct netdev_bpf *request)
{
	struct nfp_net *nn = netdev_priv(dev);
	int error;

	switch (request->command) {
	case XDP_SETUP_PROG:
		attach("host", &nn->xdp, request);
		return 0;
	case XDP_SETUP_PROG_HW:
		error = nfp_app_xdp_offload(&app, nn, request->prog, request->extack);
		if (!error)
			attach("card", &nn->xdp_hw, request);
		return error;
	default:
		return nfp_app_bpf(&app, nn, request);
	}
}

static netdev_tx_t port_transmit(struct sk_buff *skb, struct net_device *dev)
{
	struct nfp_net *nn = netdev_priv(dev);

	skb_scrub_packet(skb, true);
	skb_orphan(skb);
	skb->protocol = eth_type_trans(skb, dev);
	skb_reset_network_header(skb);
	if (do_xdp_generic(READ_ONCE(nn->xdp.prog), &skb) == XDP_PASS)
		netif_rx(skb);
	return NETDEV_TX_OK;
}

static int port_init(struct net_device *dev)
{
	return app.type->ndo_init(&app, dev);
}

static void port_uninit(struct net_device *dev)
{
	app.type->ndo_uninit(&app, dev);
}

static void port_driver(struct net_device *dev, struct ethtool_drvinfo *info)
{
	strscpy(info->driver, "nfp", sizeof(info->driver));
}

static void port_channels(struct net_device *dev, struct ethtool_channels *channels)
{
	channels->max_combined = MAX_QUEUES;
	channels->combined_count = queues;
}

static int port_set_channels(struct net_device *dev, struct ethtool_channels *channels)
{
	queues = channels->combined_count;
	return 0;
}

static const struct net_device_ops port_ops = {
	.ndo_init = port_init,
	.ndo_uninit = port_uninit,
	.ndo_start_xmit = port_transmit,
	.ndo_set_mac_address = eth_mac_addr,
	.ndo_bpf = port_bpf,
};

static const struct ethtool_ops port_ethtool_ops = {
	.get_drvinfo = port_driver,
	.get_channels = port_channels,
	.set_channels = port_set_channels,
};

static void port_setup(struct net_device *dev)
{
	struct nfp_net *nn = netdev_priv(dev);

	ether_setup(dev);
	eth_hw_addr_random(dev);
	dev->netdev_ops = &port_ops;
	dev->ethtool_ops = &port_ethtool_ops;
	dev->priv_flags |= IFF_NO_QUEUE;
	dev->lltx = true;
	dev->max_mtu = 9216;
	/* As the driver has it, although it drops redirected frames. */
	dev->xdp_features =
		NETDEV_XDP_ACT_BASIC | NETDEV_XDP_ACT_REDIRECT | NETDEV_XDP_ACT_HW_OFFLOAD;

	nn->app = &app;
	nn->dp.netdev = dev;
	nn->dp.dev = shim_device;
	nn->dp.ctrl_bar = (u8 __iomem *)registers;
	shim_describe_port(nn);
}

static int __init shim_init(void)
{
	const struct platform_device_info info = {.name = "nfp_shim", .dma_mask = DMA_BIT_MASK(64)};
	int error;

	platform = platform_device_register_full(&info);
	if (IS_ERR(platform))
		return PTR_ERR(platform);
	shim_device = &platform->dev;

	error = app.type->init(&app);
	if (error)
		goto remove_platform;
	error = -ENOMEM;
	port = alloc_netdev(sizeof(struct nfp_net), "nfp0", NET_NAME_PREDICTABLE, port_setup);
	if (!port)
		goto clean_app;
	/* In the namespace of whoever loads the module. */
	dev_net_set(port, current->nsproxy->net_ns);
	error = app.type->vnic_alloc(&app, netdev_priv(port), 0);
	if (error)
		goto free_port;
	error = register_netdev(port);
	if (!error)
		return 0;

	app.type->vnic_free(&app, netdev_priv(port));
free_port:
	free_netdev(port);
clean_app:
	app.type->clean(&app);
remove_platform:
	platform_device_unregister(platform);
	return error;
}

static void __exit shim_exit(void)
{
	unregister_netdev(port);
	app.type->vnic_free(&app, netdev_priv(port));
	free_netdev(port);
	app.type->clean(&app);
	platform_device_unregister(platform);
}

module_init(shim_init);
module_exit(shim_exit);
MODULE_DESCRIPTION("A stand-in for an Agilio CX, to run the nfp driver's BPF verifier and JIT");
MODULE_LICENSE("Dual MIT/GPL");
