//! Keys and values as the C structs that p4c declares. The generated C asserts their sizes.

use super::field::Field;
use super::table::{Call, Matching, Table};

pub const WORD: usize = 4;

/// Where a field lies in its struct.
#[derive(Clone, Copy)]
pub struct Slot {
    pub offset: usize,
    pub bytes: usize,
    is_big_endian: bool,
}

impl Slot {
    pub const fn word(offset: usize) -> Self {
        Self { offset, bytes: WORD, is_big_endian: cfg!(target_endian = "big") }
    }

    pub fn write(self, bytes: &mut [u8], value: u128) {
        let place = &mut bytes[self.offset..][..self.bytes];
        place.copy_from_slice(&value.to_le_bytes()[..self.bytes]);
        if self.is_big_endian {
            place.reverse();
        }
    }

    /// What lies beyond `bytes` reads as 0.
    pub fn read(self, bytes: &[u8]) -> u128 {
        let place = bytes.iter().skip(self.offset).take(self.bytes);
        let push = |sum: u128, &byte: &u8| sum << 8 | u128::from(byte);
        if self.is_big_endian { place.fold(0, push) } else { place.rev().fold(0, push) }
    }
}

pub struct Layout {
    pub slots: Vec<Slot>,
    pub size: usize,
}

/// A field above 64 bits is an array of bytes in network order, aligned as a word.
fn size_and_alignment(field: &Field) -> (usize, usize) {
    match field.bits.div_ceil(8) as usize {
        bytes @ ..=8 => (bytes.next_power_of_two(), bytes.next_power_of_two()),
        bytes => (bytes, WORD),
    }
}

fn alignment<'a>(fields: impl Iterator<Item = &'a Field>) -> usize {
    fields.map(|field| size_and_alignment(field).1).fold(WORD, usize::max)
}

fn lay_out<'a>(
    mut end: usize,
    alignment: usize,
    fields: impl Iterator<Item = &'a Field>,
) -> Layout {
    let place = |field: &Field| {
        let (bytes, alignment) = size_and_alignment(field);
        let offset = end.next_multiple_of(alignment);
        end = offset + bytes;
        Slot { offset, bytes, is_big_endian: bytes > 8 || cfg!(target_endian = "big") }
    };
    let slots = fields.map(place).collect();
    Layout { slots, size: end.next_multiple_of(alignment) }
}

impl Table {
    /// A trie's key starts with the prefix length, and ends with its prefix in network order.
    pub fn key_layout(&self) -> Layout {
        let is_trie = self.matching() == Matching::Lpm;
        let fields = || self.keys.iter().map(|key| &key.field);
        let mut layout = lay_out(if is_trie { WORD } else { 0 }, alignment(fields()), fields());
        if let Some(last) = layout.slots.last_mut() {
            last.is_big_endian |= is_trie;
        }
        layout
    }

    /// The action's number, a ternary entry's rank, and a union of the actions' parameters.
    fn value_layout(&self, action: usize) -> Layout {
        let head = if self.matching() == Matching::Ternary { 2 * WORD } else { WORD };
        let alignment = alignment(self.actions.iter().flat_map(|action| &action.parameters));
        lay_out(head.next_multiple_of(alignment), alignment, self.actions[action].parameters.iter())
    }

    pub fn value_size(&self) -> usize {
        (0..self.actions.len()).map(|action| self.value_layout(action).size).fold(WORD, usize::max)
    }

    pub fn encode_call(&self, call: &Call) -> Vec<u8> {
        let mut bytes = vec![0; self.value_size()];
        Slot::word(0).write(&mut bytes, self.actions[call.action].id.into());
        for (slot, &argument) in self.value_layout(call.action).slots.iter().zip(&call.arguments) {
            slot.write(&mut bytes, argument);
        }
        bytes
    }

    pub fn decode_call(&self, bytes: &[u8]) -> Option<Call> {
        let id = Slot::word(0).read(bytes) as u32;
        let action = self.actions.iter().position(|action| action.id == id)?;
        Some(Call { action, arguments: self.value_layout(action).read(bytes) })
    }
}

impl Layout {
    pub fn write(&self, values: impl Iterator<Item = u128>) -> Vec<u8> {
        let mut bytes = vec![0; self.size];
        self.slots.iter().zip(values).for_each(|(slot, value)| slot.write(&mut bytes, value));
        bytes
    }

    pub fn read(&self, bytes: &[u8]) -> Vec<u128> {
        self.slots.iter().map(|slot| slot.read(bytes)).collect()
    }
}
