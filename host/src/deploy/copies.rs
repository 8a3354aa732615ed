//! Keeps a card's copies of the maps of its stages in step with the host's.

use std::collections::BTreeMap;

use shunt_loader::{Entries, Maps};
use shunt_nic::{Chain, name_in_slot};

use super::custom::Shelf;
use crate::Result;
use crate::stages::Custom;

/// By a stage's serial, a counter's map and an index.
pub type StageCounts = BTreeMap<(u32, String, u32), u64>;

pub struct Copies {
    chain: Chain,
    maps: Maps,
    /// The names of those that its program uses.
    used: Vec<String>,
    entries: BTreeMap<String, Entries>,
    counted: StageCounts,
}

impl Copies {
    pub fn new(chain: Chain, maps: Maps) -> Self {
        let used = maps.ids().map(|(name, _)| name.into()).collect();
        Self { chain, maps, used, entries: BTreeMap::new(), counted: StageCounts::new() }
    }

    /// Copies what the stages only read, for those that are `wanted`.
    pub fn follow(&mut self, shelf: &Shelf, wanted: impl Fn(&Custom) -> bool) -> Result<()> {
        if !shelf.has(self.chain) {
            return Ok(());
        }
        for (index, (stage, maps)) in
            shelf.stages(self.chain).enumerate().filter(|found| wanted(&found.1.0))
        {
            for map in stage.maps.iter().filter(|map| !stage.written_maps.contains(&map.name)) {
                let name = name_in_slot(index, &map.name);
                if self.used.contains(&name) {
                    let (entries, copy) = (maps.raw(&map.name)?.entries()?, self.maps.raw(&name)?);
                    let present = self.entries.entry(name).or_default();
                    if let Err(error) = copy.change(present, &entries) {
                        // The card may have any of these keys now, with either value.
                        present.extend(entries);
                        present.values_mut().for_each(Vec::clear);
                        return Err(error.into());
                    }
                    *present = entries;
                }
            }
        }
        Ok(())
    }

    /// Adds what the card has counted since the last call.
    pub fn collect(&mut self, shelf: &Shelf, totals: &mut StageCounts) {
        for (index, slot) in self.chain.slots().enumerate() {
            let counters = shelf.get(slot.serial).map(|(stage, _)| stage.counters());
            for (_, map) in counters.unwrap_or_default() {
                let counts =
                    self.maps.raw(&name_in_slot(index, &map)).and_then(|copy| copy.counts());
                for (cell, count) in counts.unwrap_or_default() {
                    let key = (slot.serial, map.clone(), cell);
                    let before = self.counted.insert(key.clone(), count).unwrap_or(0);
                    *totals.entry(key).or_default() += count.wrapping_sub(before);
                }
            }
        }
    }
}
