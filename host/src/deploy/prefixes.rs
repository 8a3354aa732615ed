//! The prefixes that a deployment's programs strip: its own, and those that it has inherited.

use shunt_loader::{Maps, Program, Table};

use crate::{Result, abi};

const PREFIX_MAP: &str = "shunt_prefixes";

pub struct Prefixes {
    table: Table<u32, abi::known_prefix>,
    known: Vec<abi::known_prefix>,
}

impl Prefixes {
    pub fn new(maps: &Maps, tag: u32) -> Result<Self> {
        let mut prefixes = Self { table: maps.table(PREFIX_MAP)?, known: Vec::new() };
        let size = size_of::<shunt_nic::abi::whole_prefix>() as u32;
        prefixes.add(abi::known_prefix { tag, size })?;
        Ok(prefixes)
    }

    fn add(&mut self, prefix: abi::known_prefix) -> Result<()> {
        self.table.set(&(self.known.len() as u32), &prefix)?;
        self.known.push(prefix);
        Ok(())
    }

    /// Adds those that the host program `predecessor` strips, if all have room. With only some of
    /// them, no later daemon would ever have room again.
    pub fn inherit(&mut self, predecessor: u32) -> Result<bool> {
        let theirs = Program::from_id(predecessor)?.table::<u32, abi::known_prefix>(PREFIX_MAP);
        let Some(theirs) = theirs else { return Ok(false) };
        let mut new = Vec::new();
        for index in 0..abi::KNOWN_PREFIXES {
            new.extend(theirs.get(&index)?.filter(|it| it.size != 0 && !self.known.contains(it)));
        }
        if self.known.len() + new.len() > self.table.capacity() {
            return Ok(false);
        }
        new.into_iter().try_for_each(|prefix| self.add(prefix)).map(|()| true)
    }
}
