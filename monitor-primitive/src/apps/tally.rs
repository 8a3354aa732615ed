//! Reads the tables of `apps/tally.h`.

use std::collections::BTreeMap;

use bytemuck::Zeroable;
use shunt_loader::{Maps, Result, SharedArray, Table};

use crate::abi::{self, flow_key};

pub const MAP: &str = "tally";

/// 16,384 keys for each CPU, and fewer where that would take over 32 MiB.
pub fn set_bits(cpus: u32) -> u32 {
    ((1 << 16) / cpus).clamp(1 << 8, 1 << 12).ilog2()
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Sum {
    pub packets: u64,
    pub bytes: u64,
    /// On the applications' clock.
    pub first_seen: u64,
}

/// What one interval has added.
#[derive(Default)]
pub struct Counts {
    pub sums: BTreeMap<flow_key, Sum>,
    counters: [u64; abi::APP_COUNTERS as usize],
}

impl Counts {
    pub fn of(&self, counter: abi::app_counter) -> u64 {
        self.counters[counter as usize]
    }
}

pub struct Tally {
    sets: SharedArray<abi::tally_set>,
    counters: Table<u32, u64>,
    last: [u64; abi::APP_COUNTERS as usize],
    cpus: u32,
}

impl Tally {
    pub fn open(maps: &Maps, cpus: u32) -> Result<Self> {
        Ok(Self {
            sets: maps.shared(MAP)?,
            counters: maps.table("app_counters")?,
            last: [0; _],
            cpus,
        })
    }

    /// Empties `bank`, which packets no longer use.
    pub fn drain(&mut self, bank: u32) -> Result<Counts> {
        let (mut counts, bits) = (Counts::default(), set_bits(self.cpus));
        let sets = |cpu: u32| (2 * cpu + bank) << bits..(2 * cpu + bank + 1) << bits;
        for index in (0..self.cpus).flat_map(sets) {
            let ways = self.sets.load(index as usize).ways;
            for entry in ways.iter().filter(|entry| entry.packets > 0) {
                let first_seen = entry.first_seen;
                let sum =
                    counts.sums.entry(entry.key).or_insert(Sum { first_seen, ..Sum::default() });
                sum.packets += entry.packets;
                sum.bytes += entry.bytes;
                sum.first_seen = sum.first_seen.min(first_seen);
            }
            if ways.iter().any(|entry| entry.packets > 0) {
                self.sets.fill(index as usize, &[Zeroable::zeroed()]);
            }
        }
        for (counter, (last, news)) in (0..).zip(self.last.iter_mut().zip(&mut counts.counters)) {
            let total: u64 = self.counters.get_per_cpu(&counter)?.iter().sum();
            (*news, *last) = (total - *last, total);
        }
        Ok(counts)
    }
}
