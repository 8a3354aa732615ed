//! A map that is brought to a wanted state with the fewest writes.

use std::collections::BTreeMap;

use bytemuck::Pod;
use shunt_loader::{Maps, Result, Table};

pub struct Mirror<K, V> {
    table: Table<K, V>,
    written: BTreeMap<K, V>,
}

impl<K: Pod + Ord, V: Pod + PartialEq> Mirror<K, V> {
    pub fn open(maps: &Maps, name: &str) -> Result<Self> {
        Ok(Self { table: maps.table(name)?, written: BTreeMap::new() })
    }

    pub fn entries(&self) -> impl ExactSizeIterator<Item = (&K, &V)> {
        self.written.iter()
    }

    pub fn has_room_for(&self, key: &K) -> bool {
        self.written.len() < self.table.capacity() || self.written.contains_key(key)
    }

    pub fn set(&mut self, key: K, value: V) -> Result<()> {
        self.table.set(&key, &value)?;
        self.written.insert(key, value);
        Ok(())
    }

    pub fn remove(&mut self, key: &K) -> Result<()> {
        if self.written.contains_key(key) {
            self.table.remove(key)?;
            self.written.remove(key);
        }
        Ok(())
    }

    /// Adds before it removes, so that what both states forbid is never allowed in between. The
    /// map must have room for both.
    pub fn replace(&mut self, wanted: &BTreeMap<K, V>) -> Result<()> {
        for (key, value) in wanted {
            if self.written.get(key) != Some(value) {
                self.set(*key, *value)?;
            }
        }
        self.retain(|key, _| wanted.contains_key(key))
    }

    pub fn retain(&mut self, keeps: impl Fn(&K, &V) -> bool) -> Result<()> {
        let gone: Vec<K> = self
            .written
            .iter()
            .filter(|(key, value)| !keeps(key, value))
            .map(|(key, _)| *key)
            .collect();
        gone.iter().try_for_each(|key| self.remove(key))
    }
}
