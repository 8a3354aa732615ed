/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Plays an Agilio CX's firmware for the nfp driver's BPF code. It runs no offloaded program. */
#pragma once

#include "nfp/bpf/main.h"
#include "nfp/nfp_app.h"
#include "nfp/nfp_main.h"
#include "nfp/nfp_net.h"

extern struct device *shim_device;

/* Fills in the registers through which firmware describes a port. */
void shim_describe_port(struct nfp_net *nn);
