//! Sorts the entries of a block into a few hash tables: a tuple space with merged tuples.
//!
//! A table hashes only bits that all its entries fix, which may be fewer than any one of them
//! fixes. So one table serves many prefix lengths, for as long as its buckets stay short.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use super::{Step, Test};
use crate::abi::{PROBE_MULTIPLIER, PROBE_WORDS};

/// So many entries are searched faster one by one.
pub const FEW: usize = 6;
/// What an entry is worth at each place in a bucket, which has no further places.
const WORTH: [usize; 4] = [8, 7, 6, 5];
const MAX_TABLES: usize = 64;
/// How many of the masks that occur on one word are tried.
const TRIED_MASKS: usize = 40;

/// One alternative of the step `rank`.
pub struct Entry<'a> {
    pub rank: u32,
    pub tests: Cow<'a, [Test]>,
}

impl Entry<'_> {
    fn fixed_bits(&self, word: u8) -> (u32, u32) {
        let of_word = self.tests.iter().filter(|test| test.word == word);
        of_word
            .map(|test| test.fixed_bits())
            .fold((0, 0), |all, one| (all.0 | one.0, all.1 | one.1))
    }
}

pub struct Table<'a> {
    /// By word.
    pub masks: BTreeMap<u8, u32>,
    /// By rising rank, and never none.
    pub entries: Vec<Entry<'a>>,
}

/// As `probe_hash()` finds it for any key that matches `entry`.
pub fn hash(masks: &BTreeMap<u8, u32>, entry: &Entry<'_>) -> u64 {
    let (mut sum, mut multiplier) = (0u64, 1u64);
    for (&word, mask) in masks {
        multiplier = multiplier.wrapping_mul(MULTIPLIER);
        sum = sum.wrapping_add(multiplier.wrapping_mul((entry.fixed_bits(word).1 & mask).into()));
    }
    (sum ^ sum >> 32).wrapping_mul(MULTIPLIER)
}

#[allow(clippy::unnecessary_cast, reason = "bindgen may make a constant this large signed")]
const MULTIPLIER: u64 = PROBE_MULTIPLIER as u64;

/// In the order of their first entries. A table without masks takes what no other does.
pub fn tables(steps: &[Step]) -> Vec<Table<'_>> {
    let mut pending = entries(steps);
    let mut tables: Vec<Table<'_>> = Vec::new();
    for _ in 0..MAX_TABLES {
        let masks = if pending.len() > FEW { choose_masks(&pending) } else { BTreeMap::new() };
        if masks.is_empty() {
            break;
        }
        let mut lengths: HashMap<u64, usize> = HashMap::new();
        let fits = |entry: &Entry<'_>| {
            masks.iter().all(|(&word, mask)| mask & !entry.fixed_bits(word).0 == 0) && {
                let length = lengths.entry(hash(&masks, entry)).or_default();
                *length += 1;
                *length <= WORTH.len()
            }
        };
        let entries;
        (entries, pending) = pending.into_iter().partition(fits);
        // A second table with the same masks would only add a probe.
        match tables.iter_mut().find(|table| table.masks == masks) {
            Some(table) => {
                table.entries.extend(entries);
                table.entries.sort_by_key(|entry| entry.rank);
            }
            None => tables.push(Table { masks, entries }),
        }
    }
    if !pending.is_empty() {
        tables.push(Table { masks: BTreeMap::new(), entries: pending });
    }
    tables.sort_by_key(|table| table.entries.first().map(|entry| entry.rank));
    tables
}

fn entries(steps: &[Step]) -> Vec<Entry<'_>> {
    let mut entries = Vec::new();
    for (rank, step) in (0..).zip(steps) {
        for tests in &step.alternatives {
            let split = tests.iter().enumerate().find_map(|(at, test)| Some((at, test.halves()?)));
            let Some((at, halves)) = split else {
                entries.push(Entry { rank, tests: tests.into() });
                continue;
            };
            entries.extend(halves.map(|half| {
                let mut tests = tests.clone();
                tests[at] = half;
                Entry { rank, tests: tests.into() }
            }));
        }
    }
    entries
}

/// An entry that fixes all the bits chosen so far, and the hash of those.
#[derive(Clone, Copy)]
struct Member {
    entry: usize,
    hash: u64,
}

/// The fixed bits of one word, for each entry.
type Column = Vec<(u32, u32)>;

/// Adds the mask that raises the table's worth most, until none does.
fn choose_masks(entries: &[Entry<'_>]) -> BTreeMap<u8, u32> {
    let mut columns: BTreeMap<u8, Column> = BTreeMap::new();
    for test in entries.iter().flat_map(|entry| entry.tests.iter()) {
        let read = || entries.iter().map(|entry| entry.fixed_bits(test.word)).collect();
        columns.entry(test.word).or_insert_with(read);
    }
    let mut members: Vec<_> = (0..entries.len()).map(|entry| Member { entry, hash: 0 }).collect();
    let mut masks: BTreeMap<u8, u32> = BTreeMap::new();
    let mut to_beat: usize = WORTH.iter().sum();
    let mut lengths = Vec::new();
    loop {
        let mut best = None;
        for (&word, column) in &columns {
            let known = masks.get(&word).copied().unwrap_or(0);
            if known == 0 && masks.len() == PROBE_WORDS as usize {
                continue;
            }
            for (takers, mask) in common_masks(&members, column) {
                if mask & !known != 0 && takers * WORTH[0] > to_beat {
                    let worth = worth(narrow(&members, column, mask), takers, &mut lengths);
                    if worth > to_beat {
                        (to_beat, best) = (worth, Some((word, mask)));
                    }
                }
            }
        }
        let Some((word, mask)) = best else { return masks };
        members = narrow(&members, &columns[&word], mask).collect();
        *masks.entry(word).or_default() |= mask;
        // The estimate is no finer than this.
        to_beat += to_beat / 32;
    }
}

/// Each with the number of members that fix all its bits, the largest number first.
fn common_masks(members: &[Member], column: &Column) -> Vec<(usize, u32)> {
    let mut counts: BTreeMap<u32, usize> = BTreeMap::new();
    for member in members {
        *counts.entry(column[member.entry].0).or_default() += 1;
    }
    let mut common: Vec<_> = counts.iter().map(|(&mask, &count)| (count, mask)).collect();
    common.sort_unstable_by(|a, b| b.cmp(a));
    common.truncate(TRIED_MASKS);
    for (takers, mask) in &mut common {
        *takers = counts.iter().filter(|&(&fixed, _)| *mask & !fixed == 0).map(|(_, n)| n).sum();
    }
    common.sort_unstable_by(|a, b| b.cmp(a));
    common
}

fn narrow(members: &[Member], column: &Column, mask: u32) -> impl Iterator<Item = Member> {
    members.iter().filter_map(move |&Member { entry, hash }| {
        let (fixed, value) = column[entry];
        let hash = (hash ^ u64::from(value & mask)).wrapping_mul(MULTIPLIER);
        (mask & !fixed == 0).then_some(Member { entry, hash: hash ^ hash >> 32 })
    })
}

/// An estimate, which takes equal hashes for equal keys. `lengths` is room to work in.
fn worth(members: impl Iterator<Item = Member>, count: usize, lengths: &mut Vec<u8>) -> usize {
    let buckets = (count * 8).next_power_of_two().max(256);
    lengths.clear();
    lengths.resize(buckets, 0);
    let place = |member: Member| {
        let bucket = member.hash.wrapping_mul(MULTIPLIER) >> (64 - buckets.ilog2());
        let length = &mut lengths[bucket as usize];
        let worth = WORTH.get(usize::from(*length)).copied().unwrap_or(0);
        *length = length.saturating_add(1);
        worth
    };
    members.map(place).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::classifier::Action;

    fn steps(count: u32, tests: impl Fn(u32) -> Vec<Test>) -> Vec<Step> {
        let step = |n: u32| Step {
            alternatives: vec![tests(n.wrapping_mul(0x9e37_79b1).rotate_left(9))],
            action: Action::default(),
        };
        (0..count).map(step).collect()
    }

    fn prefix(word: u8, address: u32, length: u32) -> Test {
        let mask = !0 << (32 - length);
        Test::equal(word, mask, address & mask)
    }

    /// How many tables a search may probe, and how many entries it may try one by one.
    fn cost(steps: &[Step]) -> (usize, usize) {
        let tables = tables(steps);
        let unhashed = tables.iter().filter(|table| table.masks.is_empty());
        (tables.len(), unhashed.map(|table| table.entries.len()).sum())
    }

    #[test]
    fn exact_addresses_take_one_table() {
        assert_eq!(cost(&steps(10_000, |random| vec![prefix(3, random, 32)])), (1, 0));
    }

    #[test]
    fn seventeen_prefix_lengths_share_a_few_tables() {
        let networks = steps(50_000, |random| vec![prefix(3, random, 16 + random % 17)]);
        let (tables, unhashed) = cost(&networks);
        assert!(tables <= 4 && unhashed <= FEW, "{tables} tables, {unhashed} unhashed");
    }

    #[test]
    fn short_ranges_are_hashed_wherever_they_lie() {
        let range = |random: u32| vec![Test::between(3, !0, random >> 1, (random >> 1) + 1000)];
        let (tables, unhashed) = cost(&steps(10_000, range));
        assert!(tables <= 3 && unhashed <= FEW, "{tables} tables, {unhashed} unhashed");
    }

    #[test]
    fn what_fixes_no_bit_is_searched_in_order() {
        assert_eq!(cost(&steps(20, |random| vec![prefix(3, random, 32).opposite()])), (1, 20));
    }
}
