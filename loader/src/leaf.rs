//! Copies a small function into a program's gap, which spares the call.

use object::{Object, ObjectSection, ObjectSymbol};

use crate::abi::GAP_INSTRUCTIONS;

type Instruction = [u8; 8];

const LENGTH: usize = GAP_INSTRUCTIONS as usize;
/// `goto +0`
const NOTHING: Instruction = [0x05, 0, 0, 0, 0, 0, 0, 0];
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;
const STORES: [u8; 2] = [2, 3];
const LAST_SCRATCH_REGISTER: u8 = 5;

/// A function that needs no stack, map, call or saved register, and stores nothing.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Leaf(Vec<Instruction>);

impl Leaf {
    /// `None` if the function `name` is not one, or is too long.
    pub fn of(object: &[u8], name: &str) -> Option<Self> {
        let file = object::File::parse(object).ok()?;
        let symbol = file.symbol_by_name(name)?;
        let section = file.section_by_index(symbol.section_index()?).ok()?;
        let range = symbol.address()..symbol.address().checked_add(symbol.size())?;
        if section.relocations().any(|(offset, _)| range.contains(&offset)) {
            return None;
        }
        Self::from_code(section.data_range(range.start, symbol.size()).ok()??.as_chunks().0)
    }

    fn from_code(code: &[Instruction]) -> Option<Self> {
        let is_plain = |&[opcode, registers, ..]: &Instruction| {
            opcode != CALL
                && !STORES.contains(&(opcode & 7))
                && (registers >> 4).max(registers & 0xf) <= LAST_SCRATCH_REGISTER
        };
        let leave = |(at, &instruction): (usize, &Instruction)| {
            let [low, high] = ((code.len() - 1 - at) as i16).to_ne_bytes();
            if instruction[0] == EXIT {
                [NOTHING[0], 0, low, high, 0, 0, 0, 0]
            } else {
                instruction
            }
        };
        (code.len() <= LENGTH && code.iter().all(is_plain))
            .then(|| Self(code.iter().enumerate().map(leave).collect()))
    }

    /// Whether any instruction names `register`, as a source or as a destination.
    pub fn uses(&self, register: u8) -> bool {
        self.0.iter().any(|&[_, both, ..]| both >> 4 == register || both & 0xf == register)
    }

    /// At the end of each gap, since the verifier wants every instruction reachable.
    pub(crate) fn fill_gaps(&self, code: &mut [u8]) {
        let code = code.as_chunks_mut().0;
        let mut run = 0;
        for at in 0..code.len() {
            run = if code[at] == NOTHING { run + 1 } else { 0 };
            if run == LENGTH {
                code[at + 1 - self.0.len()..=at].copy_from_slice(&self.0);
                run = 0;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RETURN: Instruction = [EXIT, 0, 0, 0, 0, 0, 0, 0];
    const SET_R0: Instruction = [0xb7, 0, 0, 0, 1, 0, 0, 0];

    #[test]
    fn returns_become_jumps_to_the_end_of_the_gap() {
        let leaf = Leaf::from_code(&[RETURN, SET_R0, RETURN]).unwrap();
        let mut code = [&[NOTHING, SET_R0][..], &[NOTHING; LENGTH], &[RETURN]].concat();
        leaf.fill_gaps(code.as_flattened_mut());
        let [low, high] = 2i16.to_ne_bytes();
        let skip = [0x05, 0, low, high, 0, 0, 0, 0];
        assert_eq!(code[LENGTH - 2..], [NOTHING, skip, SET_R0, NOTHING, RETURN]);
    }

    #[test]
    fn a_register_is_used_from_either_side() {
        let copy = Leaf::from_code(&[[0xbf, 0x31, 0, 0, 0, 0, 0, 0], RETURN]).unwrap();
        assert_eq!([1, 2, 3].map(|register| copy.uses(register)), [true, false, true]);
    }

    #[test]
    fn what_would_disturb_the_caller_is_no_leaf() {
        for opcode_and_registers in [[0xb7, 0x66], [0x79, 0xaa], [0x7b, 0x11], [CALL, 0]] {
            let mut instruction = [0; 8];
            instruction[..2].copy_from_slice(&opcode_and_registers);
            assert_eq!(Leaf::from_code(&[instruction, RETURN]), None);
        }
        assert_eq!(Leaf::from_code(&[SET_R0; LENGTH + 1]), None);
    }
}
