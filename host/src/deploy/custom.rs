//! Puts custom stages into the host's programs and the cards'.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use shunt_loader::{Entries, Knobs, Loader, Maps};
use shunt_nic::{Chain, name_in_slot};

use super::variant::{Entry, Variant};
use crate::stages::{Custom, Resident, TC_CONTEXT, XDP_CONTEXT};
use crate::{Result, abi};

/// A stage's third argument.
const HEADERS_REGISTER: u8 = 3;

/// The stages that programs may have, by their serials.
#[derive(Default)]
pub struct Shelf(BTreeMap<u32, (Arc<Custom>, Arc<Maps>)>);

impl Shelf {
    pub fn of<'a>(stages: impl IntoIterator<Item = &'a Resident>) -> Self {
        let entry = |stage: &Resident| {
            (stage.custom.slot.serial, (stage.custom.clone(), stage.maps.clone()))
        };
        Self(stages.into_iter().map(entry).collect())
    }

    pub fn has(&self, chain: Chain) -> bool {
        chain.slots().all(|slot| self.0.contains_key(&slot.serial))
    }

    fn stages(&self, chain: Chain) -> impl Iterator<Item = &(Arc<Custom>, Arc<Maps>)> {
        chain.slots().filter_map(|slot| self.0.get(&slot.serial))
    }

    /// `base` is the object for `entry`, or the NIC's with [`Entry::Front`].
    pub fn link<'a>(
        &self,
        base: &'a [u8],
        entry: Entry,
        chain: Chain,
    ) -> shunt_loader::Result<Cow<'a, [u8]>> {
        if chain.is_empty() {
            return Ok(base.into());
        }
        let context = if entry == Entry::Tc { TC_CONTEXT } else { XDP_CONTEXT };
        let objects = self.stages(chain).map(|(stage, _)| &stage.object[..]);
        Ok(shunt_nic::link_stages(&[base, context], objects)?.into())
    }

    pub fn add_to(&self, knobs: Knobs, variant: Variant) -> Knobs {
        let inlined = self.stages(variant.custom).next().filter(|_| variant.inlines_stage);
        let leaf = inlined.and_then(|(stage, _)| stage.leaf.clone());
        let reads_hash = leaf.as_ref().is_some_and(|leaf| leaf.uses(HEADERS_REGISTER));
        knobs
            .with(abi::KNOB_GAP_READS_HASH, reads_hash)
            .with(abi::KNOB_STAGE_IN_GAP, leaf.is_some())
            .with_gaps_filled(leaf)
    }

    /// A dry run, and a repeated one, get empty maps in place of those that the stage writes.
    pub fn lend_maps<'a>(&'a self, mut loader: Loader<'a>, variant: Variant) -> Loader<'a> {
        for (index, (stage, maps)) in self.stages(variant.custom).enumerate() {
            let counts = !variant.dry_run && index >= variant.repeats;
            let names = stage.maps.iter().map(|map| &map.name);
            for name in names.filter(|name| counts || !stage.written_maps.contains(name)) {
                loader = loader.reuse_as(maps, name, name_in_slot(index, name));
            }
        }
        loader
    }
}

/// By a stage's serial, a counter's map and an index.
pub type StageCounts = BTreeMap<(u32, String, u32), u64>;

/// A card's copies of the maps of its stages.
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
            let counters = shelf.0.get(&slot.serial).map(|(stage, _)| stage.counters());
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
