//! Specialisation: gives each `KNOB()` in an object its value.

use std::collections::BTreeMap;

use object::{Object, ObjectSection, SectionKind};

use crate::abi::KNOB_MARK;
use crate::{Error, Leaf, Result};

const LD_IMM64: u8 = 0x18;
/// With no registers, which a move reads as r0.
const HELPER_CALL: [u8; 2] = [0x85, 0];
const MOVE_IMMEDIATE: u8 = 0xb7;
const INSTRUCTION: usize = 8;
const IMMEDIATE: std::ops::Range<usize> = 4..8;

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Knobs {
    values: BTreeMap<u32, u64>,
    failing_helpers: Vec<u32>,
    leaf: Option<Leaf>,
}

impl Knobs {
    #[must_use]
    pub fn with(mut self, knob: u32, value: impl Into<u64>) -> Self {
        self.values.insert(knob, value.into());
        self
    }

    /// Replaces each call of `helper` by its failure. The kernel judges some things by the calls that
    /// a program has, live or dead.
    #[must_use]
    pub fn without_helper(mut self, helper: u32) -> Self {
        self.failing_helpers.push(helper);
        self
    }

    #[must_use]
    pub fn with_gaps_filled(self, leaf: Option<Leaf>) -> Self {
        Self { leaf, ..self }
    }

    /// A copy of the ELF file `object` with every knob set. A knob without a value is an error.
    pub fn apply(&self, object: &[u8]) -> Result<Vec<u8>> {
        let file = object::File::parse(object).map_err(|error| Error::Object(error.to_string()))?;
        let mut patched = object.to_vec();
        for section in file.sections().filter(|section| section.kind() == SectionKind::Text) {
            let (start, size) = section.file_range().unwrap_or_default();
            let code = patched
                .get_mut(start as usize..start.saturating_add(size) as usize)
                .ok_or_else(|| Error::Object("a section ends after the file".into()))?;
            self.apply_to_code(code)?;
        }
        Ok(patched)
    }

    pub(crate) fn apply_to_code(&self, code: &mut [u8]) -> Result<()> {
        self.patch(code)?;
        self.leaf.iter().for_each(|leaf| leaf.fill_gaps(code));
        Ok(())
    }

    fn patch(&self, code: &mut [u8]) -> Result<()> {
        let mut instructions = code.chunks_exact_mut(INSTRUCTION);
        while let Some(low) = instructions.next() {
            let is_failing = |helper: &u32| low[IMMEDIATE] == helper.to_ne_bytes();
            if low[..2] == HELPER_CALL && self.failing_helpers.iter().any(is_failing) {
                low[0] = MOVE_IMMEDIATE;
                low[IMMEDIATE].copy_from_slice(&(-1i32).to_ne_bytes());
            }
            if low[0] != LD_IMM64 {
                continue;
            }
            let Some(high) = instructions.next() else { break };
            if high[IMMEDIATE] != KNOB_MARK.to_ne_bytes() {
                continue;
            }
            let knob: u32 = bytemuck::pod_read_unaligned(&low[IMMEDIATE]);
            let value = self
                .values
                .get(&knob)
                .ok_or_else(|| Error::Object(format!("knob {knob:#x} has no value")))?;
            low[IMMEDIATE].copy_from_slice(&(*value as u32).to_ne_bytes());
            high[IMMEDIATE].copy_from_slice(&((value >> 32) as u32).to_ne_bytes());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ld_imm64(low: u32, high: u32) -> Vec<u8> {
        [[LD_IMM64, 1, 0, 0], low.to_ne_bytes(), [0; 4], high.to_ne_bytes()].concat()
    }

    #[test]
    fn sets_marked_constants_and_no_others() {
        let mut code = [ld_imm64(7, KNOB_MARK), ld_imm64(7, 1)].concat();
        Knobs::default().with(7, 0x1111_2222_3333_4444_u64).patch(&mut code).unwrap();
        assert_eq!(code, [ld_imm64(0x3333_4444, 0x1111_2222), ld_imm64(7, 1)].concat());
    }

    #[test]
    fn refuses_a_knob_without_a_value() {
        let error = Knobs::default().patch(&mut ld_imm64(0x123, KNOB_MARK)).unwrap_err();
        assert!(error.to_string().contains("knob 0x123 has no value"));
    }
}
