//! BPF's instruction encoding (RFC 9669), little-endian as the NFP requires.

pub const LD: u8 = 0;
pub const LDX: u8 = 1;
pub const ST: u8 = 2;
pub const STX: u8 = 3;
pub const ALU32: u8 = 4;
pub const JMP: u8 = 5;
pub const JMP32: u8 = 6;
pub const ALU64: u8 = 7;

pub const ADD: u8 = 0x00;
pub const SUB: u8 = 0x10;
pub const MUL: u8 = 0x20;
pub const DIV: u8 = 0x30;
pub const OR: u8 = 0x40;
pub const AND: u8 = 0x50;
pub const LSH: u8 = 0x60;
pub const RSH: u8 = 0x70;
pub const MOD: u8 = 0x90;
pub const XOR: u8 = 0xa0;
pub const MOV: u8 = 0xb0;
pub const ARSH: u8 = 0xc0;
pub const END: u8 = 0xd0;

pub const JA: u8 = 0x00;
pub const JEQ: u8 = 0x10;
pub const JGT: u8 = 0x20;
pub const JGE: u8 = 0x30;
pub const JNE: u8 = 0x50;
pub const CALL: u8 = 0x80;
pub const EXIT: u8 = 0x90;
pub const JLT: u8 = 0xa0;
pub const JLE: u8 = 0xb0;
pub const JSLE: u8 = 0xd0;

pub const LD_IMM64: u8 = 0x18;
pub const MEM: u8 = 0x60;
pub const ATOMIC: u8 = 0xc0;
pub const PSEUDO_CALL: usize = 1;

#[derive(Debug, Clone, Copy)]
pub struct Instruction {
    pub code: u8,
    pub dst: usize,
    pub src: usize,
    pub offset: i16,
    pub imm: i32,
}

impl Instruction {
    pub const SIZE: usize = 8;

    pub fn decode(&[code, registers, a, b, c, d, e, f]: &[u8; Self::SIZE]) -> Self {
        Self {
            code,
            dst: (registers & 0xf).into(),
            src: (registers >> 4).into(),
            offset: i16::from_le_bytes([a, b]),
            imm: i32::from_le_bytes([c, d, e, f]),
        }
    }

    pub fn class(self) -> u8 {
        self.code & 0x07
    }

    pub fn operation(self) -> u8 {
        self.code & 0xf0
    }

    pub fn has_register_operand(self) -> bool {
        self.code & 0x08 != 0
    }

    pub fn mode(self) -> u8 {
        self.code & 0xe0
    }

    pub fn bytes(self) -> i64 {
        [4, 2, 1, 8][usize::from(self.code >> 3 & 3)]
    }

    pub fn is_64_bit(self) -> bool {
        matches!(self.class(), ALU64 | JMP)
    }
}
