//! What an instruction reads, writes and decides (RFC 9669).

use bytemuck::{Pod, Zeroable};
use libbpf_rs::libbpf_sys::*;

#[derive(Debug, Clone, Copy, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Instruction {
    pub opcode: u8,
    pub registers: u8,
    pub offset: i16,
    pub immediate: i32,
}

/// A bit for each.
pub type Registers = u16;
const ARGUMENTS: Registers = 0b11_1110;
const R0: Registers = 1;
/// The context of a legacy packet load.
const R6: Registers = 1 << 6;

impl Instruction {
    pub const GOTO: Self = Self { opcode: BPF_JMP as u8, registers: 0, offset: 0, immediate: 0 };

    pub fn class(self) -> u32 {
        u32::from(self.opcode) & 0x07
    }

    pub fn operation(self) -> u32 {
        u32::from(self.opcode) & 0xf0
    }

    pub fn destination(self) -> usize {
        usize::from(self.registers & 0xf)
    }

    pub fn source(self) -> u32 {
        u32::from(self.registers >> 4)
    }

    /// It has a second half.
    pub fn is_wide(self) -> bool {
        u32::from(self.opcode) == BPF_LD | BPF_IMM | BPF_DW
    }

    pub fn is_arithmetic(self) -> bool {
        matches!(self.class(), BPF_ALU | BPF_ALU64)
    }

    pub fn is_32_bit(self) -> bool {
        matches!(self.class(), BPF_ALU | BPF_JMP32)
    }

    /// For arithmetic and branches: else the second operand is the immediate.
    pub fn has_source(self) -> bool {
        u32::from(self.opcode) & BPF_X != 0
            && !(self.is_arithmetic() && self.operation() == BPF_END)
    }

    fn control(self) -> Option<u32> {
        matches!(self.class(), BPF_JMP | BPF_JMP32).then(|| self.operation())
    }

    pub fn is_goto(self) -> bool {
        self.control() == Some(BPF_JA)
    }

    pub fn is_call(self) -> bool {
        self.control() == Some(BPF_CALL)
    }

    pub fn is_exit(self) -> bool {
        self.control() == Some(BPF_EXIT)
    }

    /// A branch on two operands.
    pub fn compares(self) -> bool {
        self.control().is_some_and(|kind| !matches!(kind, BPF_JA | BPF_CALL | BPF_EXIT | BPF_JCOND))
    }

    /// It calls a function of the program, or takes the address of one.
    pub fn names_function(self) -> bool {
        (self.is_call() && self.source() == BPF_PSEUDO_CALL)
            || (self.is_wide() && self.source() == BPF_PSEUDO_FUNC)
    }

    fn has_long_distance(self) -> bool {
        self.names_function() || (self.is_goto() && self.is_32_bit())
    }

    /// From the next place to the one that it names.
    pub fn distance(self) -> Option<isize> {
        let branches = self.control().is_some() && !self.is_call() && !self.is_exit();
        let short = branches.then_some(self.offset.into());
        if self.has_long_distance() { Some(self.immediate as isize) } else { short }
    }

    pub fn with_distance(self, distance: isize) -> Option<Self> {
        Some(if self.has_long_distance() {
            Self { immediate: distance.try_into().ok()?, ..self }
        } else {
            Self { offset: distance.try_into().ok()?, ..self }
        })
    }

    /// The branch that is taken when this one is not.
    pub fn opposite(self) -> Option<Self> {
        const PAIRS: [[u32; 2]; 5] = [
            [BPF_JEQ, BPF_JNE],
            [BPF_JGT, BPF_JLE],
            [BPF_JGE, BPF_JLT],
            [BPF_JSGT, BPF_JSLE],
            [BPF_JSGE, BPF_JSLT],
        ];
        let operation = self.control()?;
        let [one, other] = PAIRS.into_iter().find(|pair| pair.contains(&operation))?;
        Some(Self { opcode: self.opcode ^ (one ^ other) as u8, ..self })
    }

    /// All that it does is to set its destination.
    pub fn is_pure(self) -> bool {
        self.is_arithmetic()
            || self.class() == BPF_LDX
            || (self.is_wide() && !self.names_function())
    }

    fn is_atomic(self) -> bool {
        self.class() == BPF_STX && u32::from(self.opcode) & 0xe0 == BPF_ATOMIC
    }

    /// May name too many.
    pub fn reads(self) -> Registers {
        let (destination, source) = (1 << self.destination(), 1 << self.source());
        let operand = if self.has_source() { source } else { 0 };
        match self.class() {
            _ if self.is_wide() => 0,
            _ if self.is_call() => ARGUMENTS,
            _ if self.is_exit() => R0,
            _ if self.is_atomic() => destination | source | R0,
            _ if self.is_arithmetic() && self.operation() == BPF_MOV => operand,
            _ if self.is_arithmetic() || self.compares() => destination | operand,
            BPF_LD => source | R6,
            BPF_LDX => source,
            BPF_ST => destination,
            BPF_STX => destination | source,
            _ => 0,
        }
    }

    /// Those that keep nothing of their former value, unless it reads them.
    pub fn writes(self) -> Registers {
        match self.class() {
            _ if self.is_pure() || self.is_wide() => 1 << self.destination(),
            _ if self.is_call() => ARGUMENTS | R0,
            // An exchange writes one of them, and an acquiring load the third.
            _ if self.is_atomic() && self.immediate as u32 & !0xf0 != 0 => self.reads(),
            BPF_LD => ARGUMENTS | R0,
            _ => 0,
        }
    }
}
