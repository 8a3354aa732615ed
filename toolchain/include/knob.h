#pragma once

/* The upper half of an ld_imm64 that the loader patches; the lower half names the knob. */
#define KNOB_MARK 0x4b4e4f42

/* The length of a run of `goto +0` into which the loader may copy a function. */
#define GAP_INSTRUCTIONS 96
