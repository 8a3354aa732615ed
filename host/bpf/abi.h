/* What the host programs share with Rust. */
#pragma once

#include "host/bpf/abi/capture.h"
#include "host/bpf/abi/claims.h"
#include "host/bpf/abi/control.h"
#include "host/bpf/abi/filter.h"
#include "host/bpf/abi/knobs.h"
#include "host/bpf/abi/port.h"
#include "host/bpf/abi/reason.h"
#include "host/bpf/abi/survey.h"
