#pragma once

/* The upper half of an ld_imm64 that the loader patches; the lower half names the knob. */
#define KNOB_MARK 0x4b4e4f42
