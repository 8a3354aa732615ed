//! The rules on one card, or on the emulated ones. The host has them all too, so an entry can be
//! missing at any time: it goes before the host's rules change, and comes after.

use std::collections::BTreeMap;

use shunt_loader::{Maps, Table};
use shunt_nic::abi::{nic_action, nic_key};

use crate::offload::key_of;
use crate::{NicRules, Result, abi};

pub const NIC_RULE_MAP: &str = "nic_rules";

/// Hits that have not been reported yet.
type Hits = Vec<(abi::rule_name, u64)>;

pub struct NicTable {
    entries: Table<nic_key, nic_action>,
    mask: Table<u32, nic_key>,
    /// Each with the hits that have been read.
    written: BTreeMap<nic_key, (abi::rule_name, u64)>,
}

impl NicTable {
    /// `None` if the program has none.
    pub fn open(maps: &Maps) -> Option<Self> {
        let (entries, mask) = (maps.table(NIC_RULE_MAP).ok()?, maps.table("nic_rule_mask").ok()?);
        Some(Self { entries, mask, written: BTreeMap::new() })
    }

    /// Removes all but what `wanted` has.
    pub fn withdraw(&mut self, wanted: &NicRules, hits: &mut Hits) -> Result<()> {
        let stays = |key, name| wanted.entries.get(key).is_some_and(|entry| entry.1 == name);
        let gone =
            self.written.iter().filter(|(key, entry)| !stays(key, entry.0)).map(|(key, _)| *key);
        for key in Vec::from_iter(gone) {
            self.read(&key, hits);
            self.entries.remove(&key)?;
            self.written.remove(&key);
        }
        Ok(())
    }

    pub fn fill(&mut self, wanted: &NicRules, hits: &mut Hits) -> Result<()> {
        self.withdraw(wanted, hits)?;
        if self.written.is_empty() && !wanted.is_empty() {
            self.mask.set(&0, &key_of(wanted.mask, wanted.mask))?;
        }
        for (key, (action, name)) in &wanted.entries {
            if !self.written.contains_key(key) {
                self.entries.set(key, action)?;
                self.written.insert(*key, (*name, 0));
            }
        }
        Ok(())
    }

    /// A card that does not answer adds nothing now, and catches up if it answers later.
    fn read(&mut self, key: &nic_key, hits: &mut Hits) {
        if let (Ok(Some(action)), Some((name, known))) =
            (self.entries.get(key), self.written.get_mut(key))
        {
            hits.push((*name, action.hits.wrapping_sub(std::mem::replace(known, action.hits))));
        }
    }

    pub fn collect(&mut self, hits: &mut Hits) {
        Vec::from_iter(self.written.keys().copied()).iter().for_each(|key| self.read(key, hits));
    }

    pub fn serials(&self) -> impl Iterator<Item = u32> {
        self.written.values().map(|(name, _)| name.serial)
    }
}
