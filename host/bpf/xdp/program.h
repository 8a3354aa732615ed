/* The entry points for XDP. */
#pragma once

#include "toolchain/include/base.h"
#include "host/bpf/abi.h"

/* Not knobs, since the mere presence of a stage would cost a plain router registers. */
enum program {
	/* Only takes the prefix off, for TC. */
	PROGRAM_FRONT,
	PROGRAM_ROUTER,
	PROGRAM_RULES,
	PROGRAM_STACK,
};

static __always_inline bool has_rules(enum program program)
{
	return program == PROGRAM_RULES || (program == PROGRAM_STACK && KNOB(KNOB_FILTER));
}
