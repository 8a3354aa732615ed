//! The masks of a ternary table, which is searched with one hash lookup for each of them.
//!
//! An entry's key ends in its mask's tag. Masks never change places and a tag comes from the mask's
//! bits, so while the maps are being written a packet meets only entries that were or will be.

use std::collections::{BTreeMap, BTreeSet};

use super::layout::{Slot, WORD};

/// These three are also in shunt_p4/tables.h, and the generated C asserts them.
pub const MAX_MASKS: usize = 32;
pub const END: u32 = 0;
pub const HOLE: u32 = 1;

pub struct Masks {
    /// Of a mask, and so the offset of a tag.
    size: usize,
    places: [Option<(Vec<u8>, u32)>; MAX_MASKS],
}

fn index(place: usize) -> Vec<u8> {
    (place as u32).to_ne_bytes().into()
}

impl Masks {
    pub fn read(map: Option<&BTreeMap<Vec<u8>, Vec<u8>>>, size: usize) -> Self {
        let read = |place| {
            let value = map?.get(&index(place))?;
            let tag = Slot::word(size).read(value) as u32;
            (tag > HOLE).then(|| (value[..size].to_vec(), tag))
        };
        Self { size, places: std::array::from_fn(read) }
    }

    pub fn write(&self) -> BTreeMap<Vec<u8>, Vec<u8>> {
        let value = |place: usize| match &self.places[place] {
            Some((mask, tag)) => tagged(mask, *tag),
            None => {
                let is_hole = self.places[place..].iter().any(Option::is_some);
                tagged(&vec![0; self.size], if is_hole { HOLE } else { END })
            }
        };
        (0..MAX_MASKS).map(|place| (index(place), value(place))).collect()
    }

    pub fn tag(&self, mask: &[u8]) -> Option<u32> {
        self.places.iter().flatten().find(|(known, _)| known == mask).map(|&(_, tag)| tag)
    }

    /// The mask of the entry with this key.
    pub fn of(&self, key: &[u8]) -> Option<&[u8]> {
        let tag = Slot::word(self.size).read(key) as u32;
        self.places.iter().flatten().find(|(_, known)| *known == tag).map(|(mask, _)| &mask[..])
    }

    /// Returns the new mask's tag, unless there is no room.
    pub fn add(&mut self, mask: &[u8]) -> Option<u32> {
        let hash = mask.iter().fold(1u32, |sum, &byte| sum.wrapping_mul(65599) ^ u32::from(byte));
        let is_free = |tag: &u32| self.places.iter().flatten().all(|(_, taken)| taken != tag);
        let tag = (hash / 2 + HOLE + 1..).find(is_free)?;
        *self.places.iter_mut().find(|place| place.is_none())? = Some((mask.into(), tag));
        Some(tag)
    }

    pub fn keep_those_of<'a>(&mut self, keys: impl Iterator<Item = &'a Vec<u8>>) {
        let used: BTreeSet<u32> = keys.map(|key| Slot::word(self.size).read(key) as u32).collect();
        for place in &mut self.places {
            place.take_if(|(_, tag)| !used.contains(tag));
        }
    }
}

/// Padded as C pads `struct { struct key key; u32 tag; }`, for any alignment of the key.
pub fn tagged(key: &[u8], tag: u32) -> Vec<u8> {
    let mut bytes = [key, &tag.to_ne_bytes()].concat();
    bytes.resize(bytes.len().next_multiple_of(2 * WORD), 0);
    bytes
}
