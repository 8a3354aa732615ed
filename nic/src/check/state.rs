//! What is known at one instruction, about every function that is under way.

use std::collections::BTreeMap;

use super::value::{ANY, Value};

const FRAME_POINTER: usize = 10;
const SLOT: i64 = 8;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Frame {
    /// More than there are, so that any register field is an index.
    pub registers: [Value; 16],
    /// Whole registers that were spilled, by offset.
    slots: BTreeMap<i64, Value>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct State {
    pub callers: Vec<Frame>,
    pub frame: Frame,
}

impl State {
    pub fn at_entry() -> Self {
        let mut frame = Frame::default();
        frame.registers[1] = Value::Context;
        frame.registers[FRAME_POINTER] = Value::Stack { frame: 0, offset: Some(0) };
        Self { callers: Vec::new(), frame }
    }

    pub fn call(&mut self) {
        let caller = std::mem::take(&mut self.frame);
        self.frame.registers[1..=5].copy_from_slice(&caller.registers[1..=5]);
        self.callers.push(caller);
        self.frame.registers[FRAME_POINTER] =
            Value::Stack { frame: self.callers.len(), offset: Some(0) };
    }

    pub fn leave(&mut self) {
        let result = self.frame.registers[0];
        self.frame = self.callers.pop().unwrap_or_default();
        self.returned(result);
    }

    pub fn returned(&mut self, result: Value) {
        self.frame.registers[0] = result;
        self.frame.registers[1..=5].fill(Value::Unset);
    }

    fn slots(&mut self, frame: usize) -> &mut BTreeMap<i64, Value> {
        &mut self.callers.get_mut(frame).unwrap_or(&mut self.frame).slots
    }

    pub fn load(&mut self, frame: usize, offset: i64, bytes: i64) -> Value {
        let spilled = self.slots(frame).get(&offset).filter(|_| bytes == SLOT);
        spilled.copied().unwrap_or(Value::of_bytes(bytes))
    }

    pub fn store(&mut self, frame: usize, offset: i64, bytes: i64, value: Value) {
        self.slots(frame).insert(offset & -SLOT, if bytes == SLOT { value } else { ANY });
    }

    /// Adds what another path knows, and returns whether that changed anything.
    pub fn join(&mut self, other: &Self) -> bool {
        let before = self.clone();
        let mine = self.callers.iter_mut().chain([&mut self.frame]);
        for (mine, theirs) in mine.zip(other.callers.iter().chain([&other.frame])) {
            for (register, &value) in mine.registers.iter_mut().zip(&theirs.registers) {
                *register = register.join(value);
            }
            for (&offset, &value) in &theirs.slots {
                let slot = mine.slots.entry(offset).or_default();
                *slot = slot.join(value);
            }
        }
        *self != before
    }
}
