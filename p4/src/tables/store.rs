//! One table's share of the maps' contents.

use std::collections::BTreeMap;

use super::Contents;
use super::layout::{Layout, Slot, WORD};
use super::masks::{MAX_MASKS, Masks, tagged};
use super::table::{Call, Entry, Matching, Pattern, Table};

/// Of a ternary entry: its priority, and below that how many bits it looks at. Never 0.
const RANK: Slot = Slot::word(WORD);
const PREFIX_LENGTH: Slot = Slot::word(0);
const ONLY_INDEX: [u8; WORD] = [0; WORD];

type Result<T> = std::result::Result<T, String>;

pub struct Store<'a> {
    pub table: &'a Table,
    layout: Layout,
    entries: BTreeMap<Vec<u8>, Vec<u8>>,
    masks: Masks,
    default: Vec<u8>,
    /// Whether `const` holds, which it does not while the program's own entries go in.
    is_sealed: bool,
}

impl<'a> Store<'a> {
    pub fn read(table: &'a Table, contents: &Contents) -> Self {
        let layout = table.key_layout();
        let default = contents.get(&table.default_map()).and_then(|map| map.get(&ONLY_INDEX[..]));
        Self {
            table,
            entries: contents.get(&table.map).cloned().unwrap_or_default(),
            masks: Masks::read(contents.get(&table.masks_map()), layout.size),
            default: default.cloned().unwrap_or_else(|| vec![0; table.value_size()]),
            layout,
            is_sealed: true,
        }
    }

    /// As the program declares it.
    pub fn initial(table: &'a Table) -> Result<Self> {
        let mut store = Self { is_sealed: false, ..Self::read(table, &Contents::new()) };
        store.set_default(&split(&table.default))?;
        table.entries.iter().try_for_each(|entry| store.add(&split(entry)))?;
        Ok(Self { is_sealed: true, ..store })
    }

    pub fn write(mut self, contents: &mut Contents) {
        let table = self.table;
        if table.matching() == Matching::Ternary {
            self.masks.keep_those_of(self.entries.keys());
            contents.insert(table.masks_map(), self.masks.write());
        }
        if !table.keys.is_empty() {
            contents.insert(table.map.clone(), self.entries);
        }
        contents.insert(table.default_map(), [(ONLY_INDEX.into(), self.default)].into());
    }

    pub fn add(&mut self, words: &[&str]) -> Result<()> {
        let table = self.table;
        let (pattern, priority, rest) = table.parse_pattern(words)?;
        let call = table.parse_call(rest)?;
        if !table.actions[call.action].may_be_entry {
            return Err(format!("{} can only be the default action", rest[0]));
        }
        let mut value = table.encode_call(&call);
        if table.matching() == Matching::Ternary {
            let bits: u32 = pattern.0.iter().map(|(_, mask)| mask.count_ones()).sum();
            RANK.write(&mut value, u128::from(priority) << 16 | u128::from(bits + 1));
        }
        let key = self.key(&pattern);
        let present = key.as_ref().and_then(|key| self.entries.get(key));
        if present == Some(&value) {
            return Ok(());
        }
        self.may_change_entries()?;
        if present.is_none() && self.entries.len() >= table.size as usize {
            return Err(format!("it is full, with {} entries", table.size));
        }
        let key = key.map_or_else(|| self.key_with_new_mask(&pattern), Ok)?;
        self.entries.insert(key, value);
        Ok(())
    }

    /// Takes a whole listed entry too, and then disregards its priority and action.
    pub fn delete(&mut self, words: &[&str]) -> Result<()> {
        let (pattern, _, rest) = self.table.parse_pattern(words)?;
        if !rest.is_empty() {
            self.table.parse_call(rest)?;
        }
        self.may_change_entries()?;
        let removed = self.key(&pattern).and_then(|key| self.entries.remove(&key));
        removed.map(drop).ok_or_else(|| format!("it has no entry `{}`", words.join(" ")))
    }

    pub fn clear(&mut self) -> Result<()> {
        self.may_change_entries().map(|()| self.entries.clear())
    }

    pub fn set_default(&mut self, words: &[&str]) -> Result<()> {
        let call = self.table.parse_call(words)?;
        let value = self.table.encode_call(&call);
        if self.is_sealed && self.table.is_default_const && value != self.default {
            return Err("its default action is const in the program".into());
        }
        if !self.table.actions[call.action].may_be_default {
            return Err(format!("{} cannot be the default action", words[0]));
        }
        self.default = value;
        Ok(())
    }

    pub fn default(&self) -> Option<Call> {
        self.table.decode_call(&self.default)
    }

    /// Ternary entries in the order in which they win, and others by key.
    pub fn entries(&self) -> Vec<Entry> {
        let is_ranked = self.table.matching() == Matching::Ternary;
        let decode = |(key, value): (&Vec<u8>, &Vec<u8>)| {
            let rank = if is_ranked { RANK.read(value) } else { 0 };
            let (pattern, call) = (self.pattern(key)?, self.table.decode_call(value)?);
            Some((rank, Entry { pattern, priority: (rank >> 16) as u16, call }))
        };
        let mut ranked: Vec<_> = self.entries.iter().filter_map(decode).collect();
        ranked.sort_by(|(a, left), (b, right)| (b, &left.pattern).cmp(&(a, &right.pattern)));
        ranked.into_iter().map(|(_, entry)| entry).collect()
    }

    fn may_change_entries(&self) -> Result<()> {
        match self.is_sealed && self.table.are_entries_const {
            true => Err("its entries are const in the program".into()),
            false => Ok(()),
        }
    }

    fn values(&self, pattern: &Pattern) -> Vec<u8> {
        self.layout.write(pattern.0.iter().map(|&(value, _)| value))
    }

    fn mask(&self, pattern: &Pattern) -> Vec<u8> {
        self.layout.write(pattern.0.iter().map(|&(_, mask)| mask))
    }

    /// The bits of a trie's key that come before its last field's, padding included.
    fn exact_bits(&self) -> Option<u32> {
        let (slot, key) = self.layout.slots.last().zip(self.table.keys.last())?;
        Some(8 * (slot.offset + slot.bytes - WORD) as u32 - key.field.bits)
    }

    /// `None` if no entry has its mask.
    fn key(&self, pattern: &Pattern) -> Option<Vec<u8>> {
        let mut key = self.values(pattern);
        match self.table.matching() {
            Matching::Exact => {}
            Matching::Lpm => {
                let length = self.exact_bits()? + pattern.0.last()?.1.count_ones();
                PREFIX_LENGTH.write(&mut key, length.into());
            }
            Matching::Ternary => key = tagged(&key, self.masks.tag(&self.mask(pattern))?),
        }
        Some(key)
    }

    fn key_with_new_mask(&mut self, pattern: &Pattern) -> Result<Vec<u8>> {
        self.masks.keep_those_of(self.entries.keys());
        let full = || format!("its entries already use {MAX_MASKS} combinations of masks");
        let tag = self.masks.add(&self.mask(pattern)).ok_or_else(full)?;
        Ok(tagged(&self.values(pattern), tag))
    }

    fn pattern(&self, key: &[u8]) -> Option<Pattern> {
        let mut masks: Vec<u128> = self.table.keys.iter().map(|key| key.field.all_ones()).collect();
        match self.table.matching() {
            Matching::Exact => {}
            Matching::Lpm => {
                let length = (PREFIX_LENGTH.read(key) as u32).checked_sub(self.exact_bits()?)?;
                *masks.last_mut()? = self.table.keys.last()?.field.prefix(length);
            }
            Matching::Ternary => masks = self.layout.read(self.masks.of(key)?),
        }
        Some(Pattern(self.layout.read(key).into_iter().zip(masks).collect()))
    }
}

pub fn split(words: &str) -> Vec<&str> {
    words.split_whitespace().collect()
}
