//! What the NFP's verifier and JIT refuse, or get wrong, in a single instruction.

use super::instruction::*;
use super::value::Value;
use crate::{Capability, Profile};

/// Offsets in `struct xdp_md`.
const DATA: i16 = 0;
const DATA_END: i16 = 4;
const RX_QUEUE_INDEX: i16 = 16;

pub const MAP_LOOKUP: i32 = 1;
pub const RANDOM: i32 = 7;
pub const ADJUST_HEAD: i32 = 44;
pub const REDIRECT_MAP: i32 = 51;
pub const ADJUST_TAIL: i32 = 65;
/// `bpf_for_each_map_elem` and `bpf_loop`, whose callbacks the checker does not follow.
pub const CALLING_BACK: [i32; 2] = [164, 181];
/// Those that a stage is likely to want.
const HELPER_NAMES: [(i32, &str); 8] = [
    (2, "bpf_map_update_elem"),
    (3, "bpf_map_delete_elem"),
    (5, "bpf_ktime_get_ns"),
    (6, "bpf_trace_printk"),
    (8, "bpf_get_smp_processor_id"),
    (REDIRECT_MAP, "bpf_redirect_map"),
    (118, "bpf_jiffies64"),
    (160, "bpf_ktime_get_coarse_ns"),
];
const HELPERS: [(i32, Capability); 4] = [
    (MAP_LOOKUP, Capability::MapLookup),
    (RANDOM, Capability::Random),
    (ADJUST_HEAD, Capability::AdjustHead),
    (ADJUST_TAIL, Capability::AdjustTail),
];

pub type Rule = Result<(), String>;

fn require(holds: bool, violation: &str) -> Rule {
    if holds { Ok(()) } else { Err(violation.into()) }
}

/// The table `instr_cb` in the driver's jit.c.
pub fn opcode(instruction: Instruction) -> Rule {
    let operation = instruction.operation();
    let known = match instruction.class() {
        LD => instruction.code == LD_IMM64,
        LDX => instruction.mode() == MEM,
        // In the table, but the driver's verifier never notes the pointer that its JIT asks for.
        ST => false,
        STX => instruction.mode() == MEM || instruction.mode() == ATOMIC,
        JMP => operation <= JSLE,
        JMP32 => operation <= JSLE && ![JA, CALL, EXIT].contains(&operation),
        _ if operation == MOD => return Err("takes a remainder".into()),
        _ if operation == END => instruction.class() == ALU32 && instruction.has_register_operand(),
        _ => operation < END,
    };
    require(
        known,
        &format!("has opcode {:#04x}, which the card lacks; build with -mcpu=v3", instruction.code),
    )
}

/// `nfp_bpf_check_alu()`. The driver does not look at the offset, which v4 gave a meaning.
pub fn arithmetic(instruction: Instruction, left: Value, right: Value) -> Rule {
    let narrow = |value: Value| value.max() <= u32::MAX.into();
    let immediate = !instruction.has_register_operand();
    require(
        instruction.offset == 0,
        "has a sign-extending move or a signed division, which the card mistranslates; build with -mcpu=v3",
    )?;
    match instruction.operation() {
        MUL => require(
            narrow(left) && (narrow(right) || (immediate && !instruction.is_64_bit())),
            "multiplies an operand that may not fit in 32 bits",
        ),
        DIV => {
            require(matches!(right, Value::Exactly(_)), "divides by a variable")?;
            require(
                narrow(left) && narrow(right),
                "divides with an operand that may not fit in 32 bits",
            )
        }
        _ => Ok(()),
    }
}

/// `nfp_bpf_check_helper_call()`; `key` is the second argument.
pub fn helper(number: i32, key: Value, profile: &Profile) -> Rule {
    let offered =
        HELPERS.iter().any(|(known, needs)| *known == number && profile.offers.contains(needs));
    let name = HELPER_NAMES.iter().find(|named| named.0 == number);
    let name = name.map(|named| format!(" ({})", named.1)).unwrap_or_default();
    require(offered, &format!("calls helper {number}{name}, which the card lacks"))?;
    let on_stack = matches!(key, Value::Stack { offset: Some(offset), .. } if offset % 4 == 0);
    require(number != MAP_LOOKUP || on_stack, "has a map key that is not aligned on the stack")
}

/// `nfp_bpf_check_ptr()` and its callers, and `mem_ldx_xdp()`.
pub fn access(instruction: Instruction, pointer: Value, profile: &Profile) -> Rule {
    let offers = |capability| profile.offers.contains(&capability);
    if instruction.mode() == ATOMIC {
        let adds = instruction.imm == ADD.into() && offers(Capability::AtomicAdd);
        require(adds, "has an atomic operation other than a non-fetching add")?;
        require(
            matches!(pointer, Value::MapEntry { .. }),
            "has an atomic add outside a map, or to one of several",
        )?;
    }
    let loads = instruction.class() == LDX;
    match pointer {
        Value::Context if loads => require(
            [DATA, DATA_END].contains(&instruction.offset),
            "reads a context field other than data and data_end",
        ),
        Value::Context => require(
            instruction.offset == RX_QUEUE_INDEX && offers(Capability::QueueSelect),
            "writes a context field other than rx_queue_index",
        ),
        Value::Stack { offset, .. } => {
            require(offset.is_some(), "uses the stack at a variable offset")
        }
        Value::MapEntry { offset, .. } => {
            require(
                loads || instruction.mode() == ATOMIC || offers(Capability::MapStore),
                "stores to a map",
            )?;
            require(offset.is_some(), "uses a map's value at a variable offset")
        }
        Value::Mixed => Err("uses different kinds of pointer in one instruction".into()),
        _ => Ok(()),
    }
}
