//! Tells packets which bits the rules of a main list read, so that they can remember what matched.

use std::mem::offset_of;

use super::memory::Memory;
use crate::abi;
use crate::compile::Entry;

/// With fewer of both, a search is as fast as a memo.
const MANY_RULES: usize = 256;
const MANY_TABLES: usize = 4;

#[derive(Default)]
pub struct MemoKey {
    /// A word keeps its place, so a key of an older memo is never taken for another.
    masks: Vec<(u8, u64)>,
    rules: usize,
    /// Some rule reads what no key holds.
    is_futile: bool,
    length: usize,
}

impl MemoKey {
    /// Returns whether a packet that is under way may be using too short a key for `entry`.
    pub fn add(&mut self, memory: &Memory, entry: &Entry, tables: usize) -> bool {
        let mut has_grown = false;
        for check in entry.word_checks() {
            match self.masks.iter_mut().find(|(word, _)| *word == check.word) {
                Some((_, mask)) if check.mask & !*mask == 0 => continue,
                Some((_, mask)) => *mask |= check.mask,
                None => self.masks.push((check.word, check.mask)),
            }
            has_grown = true;
        }
        self.rules += 1;
        self.is_futile |=
            entry.header().option_checks > 0 || self.masks.len() > abi::MEMO_WORDS as usize;
        let pays = !self.is_futile && (self.rules >= MANY_RULES || tables >= MANY_TABLES);
        let former = std::mem::replace(&mut self.length, if pays { self.masks.len() } else { 0 });
        if former == self.length && !(pays && has_grown) {
            return false;
        }

        let start = offset_of!(abi::box_header, memo_keys)
            + entry.version as usize * size_of::<abi::memo_key>();
        let publish = |offset: usize, word: u64| memory.publish((start + offset) as u32, word);
        let mut words = [0u8; 16];
        for (index, &(word, mask)) in self.masks.iter().take(self.length).enumerate() {
            words[index] = word;
            publish(offset_of!(abi::memo_key, masks) + 8 * index, mask);
        }
        if pays {
            let halves = bytemuck::cast::<_, [u64; 2]>(words).into_iter().enumerate();
            halves.for_each(|(half, word)| {
                publish(offset_of!(abi::memo_key, words) + 8 * half, word)
            });
        }
        publish(offset_of!(abi::memo_key, length), self.length as u64);
        former != 0
    }
}
