//! Tells the dispatch stage about tables, policies and applications.

use bytemuck::Zeroable;
use shunt_helpers::Mirror;
use shunt_loader::{Maps, Result, SharedArray};

use crate::abi::{self, flow_key};
use crate::tables::Tables;

pub const SELECTION_MAP: &str = "selections";

/// The entries of the host's tables, or of one card's.
pub type Selections = Mirror<flow_key, u32>;

pub struct Dispatcher {
    control: SharedArray<abi::dispatch>,
    selections: Selections,
    pub tables: Tables,
}

impl Dispatcher {
    pub fn open(maps: &Maps) -> Result<Self> {
        Ok(Self {
            control: maps.shared("dispatch")?,
            selections: Mirror::open(maps, SELECTION_MAP)?,
            tables: Tables::default(),
        })
    }

    /// Until [`Self::drop_former_entries`], a policy selects by its old entries and its new.
    pub fn add_entries(&mut self, tables: Tables) -> Result<()> {
        for (key, policies) in &tables.entries {
            let former = self.tables.entries.get(key).copied().unwrap_or(0);
            if policies & !former != 0 {
                self.selections.set(*key, policies | former)?;
            }
        }
        self.tables = tables;
        Ok(())
    }

    pub fn drop_former_entries(&mut self) -> Result<()> {
        self.selections.replace(&self.tables.entries)
    }

    /// `wanted_by` has each application's number, and the active policies that list it.
    pub fn publish(&self, active: u32, wanted_by: impl Iterator<Item = (usize, u32)>) {
        let unselective = self.tables.unselective & active;
        let mut control = abi::dispatch {
            active,
            unselective,
            work: if unselective == 0 { 0 } else { abi::WORK_UNSELECTIVE.into() },
            bank: self.bank(),
            ..Zeroable::zeroed()
        };
        for (place, table) in self.tables.tables.iter().enumerate() {
            let Some(table) = table.filter(|table| table.policies & active != 0) else { continue };
            control.tables[place] = abi::table { policies: table.policies & active, ..table };
            control.table_count = place as u32 + 1;
            control.work |= 1 << table.number;
        }
        for (number, policies) in wanted_by {
            control.wanted_by[number] = policies;
        }
        self.control.store(0, &control);
    }

    pub fn bank(&self) -> u32 {
        self.control.load(0).bank
    }

    pub fn use_bank(&self, bank: u32) {
        self.control.store(0, &abi::dispatch { bank, ..self.control.load(0) });
    }
}
