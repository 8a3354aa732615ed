//! About how many instructions the NFP's JIT makes of one. `make nfp-check` prints both figures.

use super::instruction::*;
use super::rules::MAP_LOOKUP;
use super::value::Value;

/// The entry, and the exit for each verdict.
pub const OVERHEAD: u32 = 16;

/// `pointer` is what a load or store goes through. The card's registers have 32 bits.
pub fn cost(instruction: Instruction, pointer: Value) -> u32 {
    let variable = instruction.has_register_operand();
    let words = if instruction.is_64_bit() { 2 } else { 1 };
    match (instruction.class(), instruction.operation()) {
        (LD, _) => 3,
        (STX, _) if instruction.mode() == ATOMIC => 8,
        (LDX | ST | STX, _) if matches!(pointer, Value::Packet | Value::MapEntry { .. }) => 4,
        (LDX | ST | STX, _) => 2,
        (ALU32 | ALU64, MUL) => 9,
        (ALU32 | ALU64, DIV) => 12,
        (ALU64, LSH | RSH | ARSH) if variable => 12,
        (ALU32, END) => 3,
        // A 32-bit result that is later used whole needs its upper word cleared.
        (ALU32, MOV) => 2,
        (ALU32 | ALU64, _) => words,
        (JMP, CALL) if instruction.src == PSEUDO_CALL => 30,
        (JMP, CALL) if instruction.imm == MAP_LOOKUP => 12,
        (JMP, CALL) => 6,
        (JMP, JA | EXIT) => 1,
        _ => 2 * words,
    }
}
