//! Puts custom stages into the host's programs and the cards'.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use shunt_loader::{Knobs, Loader, Maps};
use shunt_nic::{Chain, name_in_slot};

use super::variant::{Entry, Variant};
use crate::abi;
use crate::stages::{Custom, Resident, TC_CONTEXT, XDP_CONTEXT};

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

    pub fn get(&self, serial: u32) -> Option<&(Arc<Custom>, Arc<Maps>)> {
        self.0.get(&serial)
    }

    pub fn stages(&self, chain: Chain) -> impl Iterator<Item = &(Arc<Custom>, Arc<Maps>)> {
        chain.slots().filter_map(|slot| self.get(slot.serial))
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
