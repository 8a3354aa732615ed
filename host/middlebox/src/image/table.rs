//! The hash table of one mask, which packets read while it grows.

use bytemuck::Zeroable;

use super::memory::Memory;
use crate::compile::Bits;
use crate::{Result, abi};

const FIRST_BUCKETS: u32 = 64;
const PROBES: u32 = abi::TABLE_PROBES;
#[allow(clippy::unnecessary_cast, reason = "bindgen may make a constant this large signed")]
const MULTIPLIER: u64 = abi::TABLE_MULTIPLIER as u64;

/// Each word with its bits, and then zeros.
pub type Mask = [(u8, u64); abi::TABLE_WORDS as usize];

pub fn mask_of(key: &[Bits]) -> Mask {
    std::array::from_fn(|index| key.get(index).map_or((0, 0), |bits| (bits.word, bits.mask)))
}

/// As `table_hash()` finds it for any packet that has the bits of `key`.
fn hash(key: &[Bits]) -> u32 {
    let mix = |hash: u64, bits: &Bits| {
        let hash = hash ^ bits.value;
        (hash ^ hash >> 32).wrapping_mul(MULTIPLIER)
    };
    (key.iter().fold(0, mix) >> 32) as u32
}

pub struct Table {
    pub mask: Mask,
    descriptor: u32,
    buckets: u32,
    size: u32,
    used: u32,
}

impl Table {
    pub fn new(memory: &mut Memory, descriptor: u32, mask: Mask) -> Result<Self> {
        let mut described =
            abi::box_table { masks: mask.map(|(_, bits)| bits), ..Zeroable::zeroed() };
        described.words[..mask.len()].copy_from_slice(&mask.map(|(word, _)| word));
        memory.fill(descriptor, bytemuck::cast_slice(&[described]));
        let mut table = Self { mask, descriptor, buckets: 0, size: 0, used: 0 };
        table.grow(memory, FIRST_BUCKETS)?;
        Ok(table)
    }

    /// The address of the bucket for `hash`, and what it holds.
    fn find(&self, memory: &Memory, hash: u32) -> Option<(u32, u64)> {
        let first = self.buckets + (hash & (self.size - 1)) * 8;
        let buckets = (0..PROBES).map(|probe| first + probe * 8).map(|at| (at, memory.load(at)));
        buckets.into_iter().find(|&(_, entry)| entry == 0 || entry >> 32 == hash.into())
    }

    /// Whether `count` rules or more have `key`.
    pub fn has_at_least(&self, memory: &Memory, key: &[Bits], count: usize) -> bool {
        let first =
            self.find(memory, hash(key)).map(|(_, entry)| entry as u32).filter(|&link| link != 0);
        let next = |&link: &u32| (link & 1 != 0).then(|| node_at(memory, link).next);
        std::iter::successors(first, next).nth(count - 1).is_some()
    }

    pub fn insert(&mut self, memory: &mut Memory, key: &[Bits], rule: u32) -> Result<()> {
        let hash = hash(key);
        // A miss then ends at its first bucket three times in four, or more often.
        let (bucket, former) = loop {
            match self.find(memory, hash) {
                Some((bucket, former))
                    if former != 0 || self.used < self.size / 4 || self.size >= Self::MOST =>
                {
                    break (bucket, former as u32);
                }
                _ => self.grow(memory, self.size * 2)?,
            }
        };
        let mut link = rule;
        if former == 0 {
            self.used += 1;
        } else {
            // Two prefixes of one range can share a hash.
            if rule == if former & 1 != 0 { node_at(memory, former).rule } else { former } {
                return Ok(());
            }
            link = memory.take(size_of::<abi::box_node>())? + 1;
            memory.fill(link - 1, &[bytemuck::cast(abi::box_node { rule, next: former })]);
        }
        memory.publish(bucket, u64::from(hash) << 32 | u64::from(link));
        Ok(())
    }

    /// The buckets of a table lie in one page.
    const MOST: u32 = abi::BOX_PAGE_BYTES / 16;

    fn grow(&mut self, memory: &mut Memory, size: u32) -> Result<()> {
        if size > Self::MOST {
            return Err(crate::Error::Refused("too many rules share one mask".into()));
        }
        let mut buckets = vec![0; (size + PROBES) as usize];
        let former = if self.size == 0 { 0 } else { self.size + PROBES };
        for entry in (0..former)
            .map(|index| memory.load(self.buckets + index * 8))
            .filter(|&entry| entry != 0)
        {
            let first = ((entry >> 32) as u32 & (size - 1)) as usize;
            match buckets[first..][..PROBES as usize].iter_mut().find(|bucket| **bucket == 0) {
                Some(bucket) => *bucket = entry,
                None => return self.grow(memory, size * 2),
            }
        }
        (self.buckets, self.size) = (memory.take(size_of_val(&buckets[..]))?, size);
        memory.fill(self.buckets, &buckets);
        memory.publish(self.descriptor, u64::from(self.buckets) << 32 | u64::from(size - 1));
        Ok(())
    }
}

fn node_at(memory: &Memory, link: u32) -> abi::box_node {
    bytemuck::cast(memory.load(link - 1))
}
