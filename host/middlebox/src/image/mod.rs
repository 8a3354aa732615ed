//! The rules as packets read them. One is added or removed in place, by a single store; all other
//! changes build a new image aside.

mod hits;
mod memo;
mod memory;
mod table;

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::mem::offset_of;

use bytemuck::Zeroable;

pub use self::hits::Ledger;
use self::memo::MemoKey;
pub use self::memory::{Memory, PAGE_MAP};
pub use self::table::Mask;
use self::table::{Table, mask_of};
use crate::compile::{Bits, Entry};
use crate::language::Version;
use crate::{Error, Result, abi};

pub const MOST_MASKS: usize = 512;
/// So many rules with one key are checked faster one by one than by the prefixes of their ranges.
const FEW: usize = 4;
/// What ranges may take of a list, so that every mask still finds room.
const TABLES_FOR_RANGES: usize = abi::LIST_TABLES as usize - 2 * MOST_MASKS;
const GENERATION: u32 = offset_of!(abi::box_header, generation) as u32;
const LISTS: usize = (abi::VERSION_COUNT * abi::LIST_COUNT) as usize;

/// A list's number, and a table's place in it.
pub type TableId = (usize, usize);

#[derive(Default)]
struct List {
    tables: Vec<Table>,
    places: HashMap<Mask, usize>,
}

/// Where one rule went.
#[derive(Default)]
pub struct Placement {
    /// The first is the rule proper.
    records: Vec<u32>,
    doubts: Vec<u64>,
    masks: Vec<(usize, Mask)>,
    pub tables: Vec<TableId>,
    /// A packet that is under way may not have been read far enough for it.
    pub needs_more: bool,
}

pub struct Image {
    pub memory: Memory,
    lists: [List; LISTS],
    /// How many rules have each mask.
    masks: HashMap<(usize, Mask), usize>,
    /// Rules that could apply to the same packets share one record: its address, and their number.
    doubts: HashMap<u64, (u32, usize)>,
    hasher: RandomState,
    memo_keys: [MemoKey; 3],
    /// Goes on from the former image's, since memos outlive that.
    generation: u32,
    next_rank: u32,
    /// How many rules have been removed, and are still looked at.
    pub removed: usize,
}

impl Image {
    pub fn new(mut memory: Memory, former: &Memory, slots: u32, cpus: u32) -> Result<Self> {
        let stripes = cpus.min(abi::HIT_STRIPES);
        memory.take(descriptor(LISTS, 0) as usize)?;
        let directory = memory.take(slots as usize * 8)?;
        let hits = memory.take(slots as usize * 8 * (stripes as usize + 1))?;
        let header = abi::box_header {
            ledger: abi::box_ledger { directory, hits, slots, stripes },
            ..Zeroable::zeroed()
        };
        memory.fill(0, bytemuck::cast_slice(&[header]));
        let mut image = Self {
            memory,
            lists: Default::default(),
            masks: HashMap::new(),
            doubts: HashMap::new(),
            hasher: RandomState::new(),
            memo_keys: Default::default(),
            generation: if former.is_empty() { 0 } else { former.load(GENERATION) as u32 },
            next_rank: 1,
            removed: 0,
        };
        image.forget_memos();
        Ok(image)
    }

    pub fn ledger(&self) -> Ledger<'_> {
        Ledger::of(&self.memory)
    }

    pub fn describe(&self, (list, place): TableId) -> (Version, Mask) {
        (Version::ALL[list / abi::LIST_COUNT as usize], self.lists[list].tables[place].mask)
    }

    /// Puts a rule's entries into the tables, where they have no effect before [`Self::activate`].
    pub fn place(&mut self, entries: Vec<Entry>, slot: u32) -> Result<Placement> {
        let proper = entries.iter().filter(|entry| entry.list != abi::LIST_ODD);
        let masks: Vec<_> = proper.map(|entry| (list_of(entry), mask_of(&entry.key))).collect();
        if self.masks.len() + masks.iter().filter(|mask| !self.masks.contains_key(mask)).count()
            > MOST_MASKS
        {
            return Err(Error::Refused(format!(
                "the rules would have more than {MOST_MASKS} masks"
            )));
        }
        let mut placement = Placement { masks, ..Default::default() };
        for mut entry in entries {
            let needs = (offset_of!(abi::box_header, needs) + entry.version as usize * 8) as u32;
            if u64::from(entry.needs) & !self.memory.load(needs) != 0 {
                self.memory.publish(needs, self.memory.load(needs) | u64::from(entry.needs));
                placement.needs_more = true;
            }
            let identity =
                entry.is_doubt.then(|| self.hasher.hash_one((entry.version, &entry.record)));
            placement.doubts.extend(identity);
            if identity.is_some_and(|identity| self.doubts.contains_key(&identity)) {
                continue;
            }
            entry.set_slot(slot);
            let address = self.memory.take(size_of_val(&entry.record[..]))?;
            self.memory.fill(address, &entry.record);
            let tables = self.index(&entry, address)?;
            if entry.list == abi::LIST_MAIN {
                let count = self.lists[list_of(&entry)].tables.len();
                placement.needs_more |=
                    self.memo_keys[entry.version as usize].add(&self.memory, &entry, count);
            }
            match identity {
                Some(identity) => _ = self.doubts.insert(identity, (address, 0)),
                None => placement.records.push(address),
            }
            if entry.list != abi::LIST_ODD {
                placement.tables.extend(tables);
            }
        }
        Ok(placement)
    }

    fn index(&mut self, entry: &Entry, address: u32) -> Result<Vec<TableId>> {
        let number = list_of(entry);
        let list = &self.lists[number];
        let is_crowded =
            |&place: &usize| list.tables[place].has_at_least(&self.memory, &entry.key, FEW);
        let span =
            entry.span.filter(|_| list.places.get(&mask_of(&entry.key)).is_some_and(is_crowded));
        let mut keys: Vec<_> = span
            .iter()
            .flat_map(|span| span.prefixes())
            .map(|prefix| with(&entry.key, prefix))
            .collect();
        let new_tables = keys.iter().filter(|key| !list.places.contains_key(&mask_of(key))).count();
        let fits = keys.iter().all(|key| key.len() <= abi::TABLE_WORDS as usize)
            && (new_tables == 0 || list.tables.len() + new_tables <= TABLES_FOR_RANGES);
        if keys.is_empty() || !fits {
            keys = vec![entry.key.clone()];
        }
        let mut tables = Vec::new();
        for key in &keys {
            let place = self.table_for(number, mask_of(key))?;
            self.lists[number].tables[place].insert(&mut self.memory, key, address)?;
            entry
                .option_kind
                .into_iter()
                .for_each(|kind| self.note_kind(entry.version, kind, number, place));
            tables.push((number, place));
        }
        tables.sort_unstable();
        tables.dedup();
        Ok(tables)
    }

    fn note_kind(&self, version: Version, kind: u8, list: usize, place: usize) {
        let address = offset_of!(abi::box_header, option_tables)
            + (version as usize * 256 + usize::from(kind)) * 8;
        let (table, known) =
            ((list * abi::LIST_TABLES as usize + place) as u64, self.memory.load(address as u32));
        let first = if known == 0 { table } else { table.min(known & u64::from(u32::MAX)) };
        self.memory.publish(address as u32, (known >> 32).max(table + 1) << 32 | first);
    }

    fn table_for(&mut self, number: usize, mask: Mask) -> Result<usize> {
        let list = &mut self.lists[number];
        if let Some(&place) = list.places.get(&mask) {
            return Ok(place);
        }
        let place = list.tables.len();
        if place == abi::LIST_TABLES as usize {
            return Err(Error::Refused(format!("the rules would need more than {place} tables")));
        }
        list.tables.push(Table::new(&mut self.memory, descriptor(number, place), mask)?);
        list.places.insert(mask, place);
        self.memory
            .publish((offset_of!(abi::box_header, lengths) + number * 8) as u32, place as u64 + 1);
        Ok(place)
    }

    /// A packet can match only one of a rule's records, so to each packet this is one step. The rule
    /// proper comes last: by then connections can name it, and fragments cannot pass it.
    pub fn activate(&mut self, placement: &Placement, name: abi::rule_name) {
        let identity = u64::from_ne_bytes(bytemuck::cast([self.next_rank, name.serial]));
        self.next_rank += 1;
        self.ledger().enter(name, placement.records[0]);
        for doubt in &placement.doubts {
            if let Some((address, count)) = self.doubts.get_mut(doubt) {
                *count += 1;
                self.memory.publish(*address, identity);
            }
        }
        placement.records.iter().rev().for_each(|&address| self.memory.publish(address, identity));
        placement.masks.iter().for_each(|&mask| *self.masks.entry(mask).or_default() += 1);
        self.forget_memos();
    }

    fn forget_memos(&mut self) {
        self.generation =
            self.generation.wrapping_add(abi::GENERATION_STEP).max(abi::GENERATION_STEP);
        self.memory.publish(GENERATION, self.generation.into());
    }

    pub fn remove(&mut self, placement: &Placement, name: abi::rule_name) {
        placement.records.iter().for_each(|&address| self.memory.publish(address, 0));
        self.ledger().enter(name, 0);
        for doubt in &placement.doubts {
            if let Some((address, count)) = self.doubts.get_mut(doubt) {
                *count -= 1;
                if *count == 0 {
                    self.memory.publish(*address, 0);
                }
            }
        }
        for mask in &placement.masks {
            if self.masks.get_mut(mask).is_some_and(|count| {
                *count -= 1;
                *count == 0
            }) {
                self.masks.remove(mask);
            }
        }
        self.removed += 1;
        self.forget_memos();
    }
}

fn list_of(entry: &Entry) -> usize {
    entry.version as usize * abi::LIST_COUNT as usize + entry.list as usize
}

fn descriptor(list: usize, place: usize) -> u32 {
    (size_of::<abi::box_header>()
        + (list * abi::LIST_TABLES as usize + place) * size_of::<abi::box_table>()) as u32
}

/// Where the two disagree the rule matches nothing, so any key will do.
fn with(key: &[Bits], more: Bits) -> Vec<Bits> {
    let mut key = key.to_vec();
    match key.binary_search_by_key(&more.word, |bits| bits.word) {
        Ok(at) => {
            (key[at].mask, key[at].value) = (key[at].mask | more.mask, key[at].value | more.value)
        }
        Err(at) => key.insert(at, more),
    }
    key.retain(|bits| bits.mask != 0);
    key
}
