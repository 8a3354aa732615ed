//! From the policies' selections to match-action tables: one for each set of bits that they test.

use std::collections::BTreeMap;

use bytemuck::Zeroable;
use shunt_nic::abi as nic;

use crate::abi::{self, flow_key};
use crate::flow::WHOLE;
use crate::policy::{Entry, Policy};

/// Half the map, so that old and new entries fit together.
pub const MAX_ENTRIES: usize = nic::SELECTION_ENTRIES as usize / 2;

/// For each key, a bit for each policy that has it.
pub type Entries = BTreeMap<flow_key, u32>;

#[derive(Debug, Clone, Default)]
pub struct Tables {
    /// By place. A table that stays keeps its place, so it never stops matching.
    pub tables: Vec<Option<abi::table>>,
    pub entries: Entries,
    pub unselective: u32,
}

impl Tables {
    /// Each policy comes with its bit. The error is the index of the first that does not fit.
    pub fn build(policies: &[(&Policy, u32)], former: &Self) -> Result<Self, usize> {
        let is_wanted = |table: &abi::table| {
            policies.iter().flat_map(|(policy, _)| entries(policy)).any(|e| e.mask == table.mask)
        };
        let kept = |table: &Option<abi::table>| {
            table.filter(is_wanted).map(|table| abi::table { policies: 0, ..table })
        };
        let mut built =
            Self { tables: former.tables.iter().map(kept).collect(), ..Self::default() };
        built.tables.resize(abi::MAX_TABLES as usize, None);
        for (index, &(policy, bit)) in policies.iter().enumerate() {
            if policy.select.is_empty() {
                built.unselective |= bit;
            }
            entries(policy).try_for_each(|entry| built.add(entry, bit)).ok_or(index)?;
        }
        Ok(built)
    }

    fn add(&mut self, entry: &Entry, bit: u32) -> Option<()> {
        if entry.mask == flow_key::zeroed() {
            self.unselective |= bit;
            return Some(());
        }
        let place = |mask| self.tables.iter().position(|t| t.map(|table| table.mask) == mask);
        let place = place(Some(entry.mask)).or_else(|| place(None))?;
        let number = exact_number(&entry.mask).unwrap_or(abi::FIRST_PREFIX_TABLE + place as u32);
        let table =
            self.tables[place].get_or_insert(abi::table { mask: entry.mask, policies: 0, number });
        table.policies |= bit;
        *self.entries.entry(flow_key { kind: number as u16, ..entry.value }).or_default() |= bit;
        (self.entries.len() <= MAX_ENTRIES).then_some(())
    }
}

fn entries(policy: &Policy) -> impl Iterator<Item = &Entry> {
    policy.select.iter().flat_map(|selection| &selection.entries)
}

/// `None` for a table that tests a part of a field.
fn exact_number(mask: &flow_key) -> Option<u32> {
    let addresses = [mask.source, mask.destination];
    let is_exact = addresses.iter().all(|address| [[0; 4], WHOLE].contains(address))
        && addresses.contains(&WHOLE) == (mask.version != 0);
    let fields = [
        (mask.source == WHOLE, nic::FIELD_SOURCE),
        (mask.destination == WHOLE, nic::FIELD_DESTINATION),
        (mask.protocol != 0, nic::FIELD_PROTOCOL),
        (mask.source_port != 0, nic::FIELD_SOURCE_PORT),
        (mask.destination_port != 0, nic::FIELD_DESTINATION_PORT),
    ];
    is_exact.then(|| fields.iter().filter(|field| field.0).map(|field| field.1).sum())
}

/// The first exact-match tables of `policies`, as many as a NIC takes.
pub fn for_nic(policies: &[Policy]) -> shunt_nic::Tables {
    let mut tables = shunt_nic::Tables::default();
    for number in policies.iter().flat_map(entries).filter_map(|entry| exact_number(&entry.mask)) {
        if let Some(place) = tables.iter_mut().find(|table| [0, number as u8].contains(table)) {
            *place = (*place).max(number as u8);
        }
    }
    tables
}
