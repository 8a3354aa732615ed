//! Handles of maps.

use std::collections::BTreeMap;

use bytemuck::Pod;
use libbpf_rs::{MapCore, MapHandle};

use crate::inner::by_id;
use crate::{Error, MapDefinition, RawTable, Result, Ring, SharedArray, Table};

/// The maps of a loaded object, by name.
#[derive(Debug, Default)]
pub struct Maps(pub(crate) BTreeMap<String, MapHandle>);

impl Maps {
    pub(crate) fn of(
        maps: impl Iterator<Item = libbpf_rs::Result<MapHandle>>,
    ) -> libbpf_rs::Result<Self> {
        let named = |map: MapHandle| (map.name().to_string_lossy().into(), map);
        maps.map(|map| map.map(named)).collect::<libbpf_rs::Result<_>>().map(Self)
    }

    /// Each with the name that it must have. Needs `CAP_SYS_ADMIN`.
    pub fn from_ids(ids: &[(String, u32)]) -> Result<Self> {
        let open = |(name, id): &(String, u32)| match by_id(*id)? {
            map if map.name() == name.as_str() => Ok((name.clone(), map)),
            _ => Err(Error::Object(format!("map {id} is not {name}"))),
        };
        ids.iter().map(open).collect::<Result<_>>().map(Self)
    }

    /// Those of `wanted` that are still there under their `ids`, with the same layout.
    pub fn surviving(wanted: &[MapDefinition], ids: &BTreeMap<String, u32>) -> Self {
        let open = |wanted: &MapDefinition| {
            let map = by_id(*ids.get(&wanted.name)?).ok()?;
            // The kernel keeps only the start of a name.
            let is_same = wanted.name.starts_with(&*map.name().to_string_lossy())
                && (map.map_type() as u32, map.key_size(), map.value_size(), map.max_entries())
                    == (wanted.kind, wanted.key_size, wanted.value_size, wanted.entries);
            is_same.then(|| (wanted.name.clone(), map))
        };
        Self(wanted.iter().filter_map(open).collect())
    }

    pub fn raw(&self, name: &str) -> Result<RawTable<'_>> {
        self.get(name).map(RawTable)
    }

    pub fn table<K: Pod, V: Pod>(&self, name: &str) -> Result<Table<K, V>> {
        Table::new(self.duplicate(name)?)
    }

    pub fn ring<T: Pod>(&self, name: &str) -> Result<Ring<T>> {
        self.ring_of(name, |bytes| bytemuck::try_pod_read_unaligned(bytes).ok())
    }

    /// Records that `decode` refuses are left out.
    pub fn ring_of<T: 'static>(
        &self,
        name: &str,
        decode: fn(&[u8]) -> Option<T>,
    ) -> Result<Ring<T>> {
        Ring::new(self.duplicate(name)?, decode)
    }

    pub fn shared<T: Pod>(&self, name: &str) -> Result<SharedArray<T>> {
        SharedArray::new(self.get(name)?)
    }

    /// Each map's name and its id in the kernel.
    pub fn ids(&self) -> impl Iterator<Item = (&str, u32)> {
        self.0.iter().filter_map(|(name, map)| Some((name.as_str(), map.info().ok()?.info.id)))
    }

    /// Takes in the maps of `other`, each under its `new_name`.
    pub fn adopt(&mut self, other: &Self, new_name: impl Fn(&str) -> String) -> Result<()> {
        for name in other.0.keys() {
            self.0.insert(new_name(name), other.duplicate(name)?);
        }
        Ok(())
    }

    fn duplicate(&self, name: &str) -> Result<MapHandle> {
        MapHandle::try_from(self.get(name)?).map_err(|cause| Error::Map { map: name.into(), cause })
    }

    fn get(&self, name: &str) -> Result<&MapHandle> {
        self.0.get(name).ok_or_else(|| Error::Object(format!("it has no map {name}")))
    }
}
