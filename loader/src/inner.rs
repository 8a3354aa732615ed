//! Maps that are built aside and then put into an array of maps.

use std::os::fd::{AsFd, AsRawFd};

use bytemuck::Pod;
use libbpf_rs::{MapHandle, MapType, libbpf_sys as sys};

use crate::{Error, Result, SharedArray, Table};

pub(crate) fn create<K, V>(
    kind: MapType,
    name: &str,
    entries: u32,
    flags: u32,
) -> Result<MapHandle> {
    let options = sys::bpf_map_create_opts {
        sz: size_of::<sys::bpf_map_create_opts>() as _,
        map_flags: flags,
        ..Default::default()
    };
    MapHandle::create(
        kind,
        Some(name),
        size_of::<K>() as u32,
        size_of::<V>() as u32,
        entries,
        &options,
    )
    .map_err(|cause| Error::Map { map: name.into(), cause })
}

pub(crate) fn by_id(id: u32) -> Result<MapHandle> {
    MapHandle::from_map_id(id).map_err(|cause| Error::Map { map: id.to_string(), cause })
}

/// Returns only once every program that was running has ended. Reading the slot gives the map's id.
pub(crate) fn insert(map: &MapHandle, outer: &Table<u32, u32>, slot: u32) -> Result<()> {
    outer.set(&slot, &map.as_fd().as_raw_fd().cast_unsigned())
}

#[derive(Debug)]
pub struct InnerArray<T> {
    map: MapHandle,
    entries: SharedArray<T>,
}

impl<T: Pod> InnerArray<T> {
    /// All zeros.
    pub fn create(name: &str, length: u32) -> Result<Self> {
        Self::of(create::<u32, T>(MapType::Array, name, length, sys::BPF_F_MMAPABLE)?)
    }

    /// Needs `CAP_SYS_ADMIN`.
    pub fn from_id(id: u32) -> Result<Self> {
        Self::of(by_id(id)?)
    }

    fn of(map: MapHandle) -> Result<Self> {
        Ok(Self { entries: SharedArray::new(&map)?, map })
    }

    /// See [`SharedArray::flatten`].
    pub fn flatten<U: Pod>(self) -> InnerArray<U> {
        InnerArray { map: self.map, entries: self.entries.flatten() }
    }

    /// Returns only once every program that was running has ended.
    pub fn insert(&self, outer: &Table<u32, u32>, slot: u32) -> Result<()> {
        insert(&self.map, outer, slot)
    }
}

impl<T> std::ops::Deref for InnerArray<T> {
    type Target = SharedArray<T>;

    fn deref(&self) -> &SharedArray<T> {
        &self.entries
    }
}
