//! A map whose layout is known only at run time.

use std::collections::BTreeMap;

use libbpf_rs::{ErrorKind, MapCore, MapFlags, MapHandle, MapType};

use crate::{Error, Result};

pub type Entries = BTreeMap<Vec<u8>, Vec<u8>>;

#[derive(Debug, Clone, Copy)]
pub struct RawTable<'a>(pub(crate) &'a MapHandle);

impl RawTable<'_> {
    /// Not for a per-CPU map.
    pub fn entries(self) -> Result<Entries> {
        let entry = |key: Vec<u8>| {
            let value = self.0.lookup(&key, MapFlags::ANY).map_err(|cause| self.failed(cause));
            value.map(|value| Some((key, value?))).transpose()
        };
        self.0.keys().filter_map(entry).collect()
    }

    /// Makes a map that has `present` have `wanted`. It adds before it removes, if there is room.
    pub fn change(self, present: &Entries, wanted: &Entries) -> Result<()> {
        let gone = Vec::from_iter(present.keys().filter(|key| !wanted.contains_key(*key)));
        let is_array = self.0.map_type() == MapType::Array;
        let remove = |key: &&Vec<u8>| match self.0.delete(key) {
            _ if is_array => self.set(key, &vec![0; self.0.value_size() as usize]),
            Err(cause) if cause.kind() != ErrorKind::NotFound => Err(self.failed(cause)),
            _ => Ok(()),
        };
        let excess = (wanted.len() + gone.len()).saturating_sub(self.0.max_entries() as usize);
        let (first, last) = gone.split_at(excess.min(gone.len()));
        first.iter().try_for_each(remove)?;
        let mut new = wanted.iter().filter(|&(key, value)| present.get(key) != Some(value));
        new.try_for_each(|(key, value)| self.set(key, value))?;
        last.iter().try_for_each(remove)
    }

    /// For an array of 64-bit counts: each that is not 0, summed over the CPUs.
    pub fn counts(self) -> Result<BTreeMap<u32, u64>> {
        let mut counts = BTreeMap::new();
        for index in 0..self.0.max_entries() {
            let key = index.to_ne_bytes();
            let values = if self.0.map_type().is_percpu() {
                self.0.lookup_percpu(&key, MapFlags::ANY).map(Option::unwrap_or_default)
            } else {
                self.0.lookup(&key, MapFlags::ANY).map(Vec::from_iter)
            };
            let values = values.map_err(|cause| self.failed(cause))?;
            let words = values.iter().filter_map(|value| value.first_chunk().copied());
            let sum = words.map(u64::from_ne_bytes).fold(0, u64::wrapping_add);
            counts.extend((sum != 0).then_some((index, sum)));
        }
        Ok(counts)
    }

    fn set(self, key: &[u8], value: &[u8]) -> Result<()> {
        self.0.update(key, value, MapFlags::ANY).map_err(|cause| self.failed(cause))
    }

    fn failed(self, cause: libbpf_rs::Error) -> Error {
        Error::Map { map: self.0.name().to_string_lossy().into_owned(), cause }
    }
}
