//! What is known about a register or a stack slot.

use super::instruction::*;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Value {
    #[default]
    Unset,
    Exactly(u64),
    AtMost(u64),
    Context,
    Packet,
    /// An offset is `None` unless it is constant.
    Stack {
        frame: usize,
        offset: Option<i64>,
    },
    Map(usize),
    MapEntry {
        map: usize,
        offset: Option<i64>,
    },
    /// One kind of thing on one path, and another on another.
    Mixed,
}

use Value::*;

pub const ANY: Value = AtMost(u64::MAX);

/// The least 2^n - 1 that is not below `number`.
fn all_ones(number: u64) -> u64 {
    u64::MAX.checked_shr(number.leading_zeros()).unwrap_or(0)
}

impl Value {
    pub fn of_bytes(bytes: i64) -> Self {
        AtMost(u64::MAX >> (64 - 8 * bytes))
    }

    pub fn max(self) -> u64 {
        self.bound().unwrap_or(u64::MAX)
    }

    fn bound(self) -> Option<u64> {
        if let Exactly(max) | AtMost(max) = self { Some(max) } else { None }
    }

    /// Where two paths meet. Bounds grow by whole bits, so that loops come to an end.
    pub fn join(self, other: Self) -> Self {
        match (self, other) {
            _ if self == other => self,
            (AtMost(a), Exactly(b) | AtMost(b)) if b <= a => self,
            (Exactly(a) | AtMost(a), Exactly(b) | AtMost(b)) => AtMost(all_ones(a | b)),
            // The kernel lets no path use what it has not set, or a null pointer.
            (Unset | Exactly(0), value) | (value, Unset | Exactly(0)) => value,
            (Stack { frame, .. }, Stack { frame: same, .. }) if frame == same => {
                Stack { frame, offset: None }
            }
            (MapEntry { map, .. }, MapEntry { map: same, .. }) if map == same => {
                MapEntry { map, offset: None }
            }
            _ => Mixed,
        }
    }

    fn truncated(self) -> Self {
        match self {
            Exactly(number) => Exactly(number & u64::from(u32::MAX)),
            other => AtMost(other.max().min(u32::MAX.into())),
        }
    }

    /// The result of the ALU instruction `instruction` on this value and `operand`.
    pub fn compute(self, instruction: Instruction, operand: Self) -> Self {
        match instruction.operation() {
            END => Self::of_bytes(i64::from(instruction.imm / 8).clamp(1, 8)),
            operation if instruction.is_64_bit() => self.compute_wide(operation, operand, 63),
            operation => {
                self.truncated().compute_wide(operation, operand.truncated(), 31).truncated()
            }
        }
    }

    fn compute_wide(self, operation: u8, operand: Self, shift_mask: u64) -> Self {
        let moved = |offset: Option<i64>, by: Self| match (offset, by, operation) {
            (Some(offset), Exactly(by), ADD) => Some(offset.wrapping_add(by as i64)),
            (Some(offset), Exactly(by), SUB) => Some(offset.wrapping_sub(by as i64)),
            _ => None,
        };
        let (a, b) = (self.max(), operand.max());
        match (operation, self, operand) {
            (MOV, _, _) => operand,
            (SUB, Packet, Packet) => ANY,
            (ADD | SUB, Packet, _) | (ADD, _, Packet) => Packet,
            (ADD | SUB, Stack { frame, offset }, by) | (ADD, by, Stack { frame, offset }) => {
                Stack { frame, offset: moved(offset, by) }
            }
            (ADD | SUB, MapEntry { map, offset }, by) | (ADD, by, MapEntry { map, offset }) => {
                MapEntry { map, offset: moved(offset, by) }
            }
            (ADD | SUB, Mixed, _) => Mixed,
            (_, Exactly(_), Exactly(_)) => match operation {
                ADD => Exactly(a.wrapping_add(b)),
                SUB => Exactly(a.wrapping_sub(b)),
                MUL => Exactly(a.wrapping_mul(b)),
                AND => Exactly(a & b),
                OR => Exactly(a | b),
                XOR => Exactly(a ^ b),
                LSH => Exactly(a << (b & shift_mask)),
                RSH => Exactly(a >> (b & shift_mask)),
                _ => ANY,
            },
            (ADD, ..) => AtMost(a.saturating_add(b)),
            (MUL, ..) => AtMost(a.saturating_mul(b)),
            (AND, ..) => AtMost(a.min(b)),
            (OR | XOR, ..) => AtMost(all_ones(a | b)),
            (LSH, _, Exactly(_)) => AtMost(a.saturating_mul(1 << (b & shift_mask))),
            (RSH, _, Exactly(_)) => AtMost(a >> (b & shift_mask)),
            _ => ANY,
        }
    }

    /// This value where the jump `instruction` against `operand` is taken, or is not; `None` if
    /// that cannot happen.
    pub fn given(self, instruction: Instruction, operand: Self, taken: bool) -> Option<Self> {
        let narrow = |value: Self| if instruction.is_64_bit() { value } else { value.truncated() };
        let (Some(max), Exactly(limit)) = (self.bound(), narrow(operand)) else {
            return Some(self);
        };
        if narrow(self) != self {
            return Some(self);
        }
        let least = if self == Exactly(max) { max } else { 0 };
        let up_to = |limit: u64| {
            (least <= limit).then_some(if max <= limit { self } else { AtMost(limit) })
        };
        match (instruction.operation(), taken) {
            (JEQ, true) | (JNE, false) => (least..=max).contains(&limit).then_some(Exactly(limit)),
            (JEQ, false) | (JNE, true) => (self != Exactly(limit)).then_some(self),
            (JLE, true) | (JGT, false) => up_to(limit),
            (JLT, true) | (JGE, false) => up_to(limit.checked_sub(1)?),
            (JGT, true) | (JLE, false) => (max > limit).then_some(self),
            (JGE, true) | (JLT, false) => (max >= limit).then_some(self),
            _ => Some(self),
        }
    }
}
