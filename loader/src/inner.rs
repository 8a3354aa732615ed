//! An array that is built aside and then put into an array of maps.

use std::os::fd::{AsFd, AsRawFd};

use bytemuck::Pod;
use libbpf_rs::{MapHandle, MapType, libbpf_sys as sys};

use crate::{Error, Result, SharedArray, Table};

#[derive(Debug)]
pub struct InnerArray<T> {
    map: MapHandle,
    entries: SharedArray<T>,
}

impl<T: Pod> InnerArray<T> {
    /// All zeros.
    pub fn create(name: &str, length: u32) -> Result<Self> {
        let options = sys::bpf_map_create_opts {
            sz: size_of::<sys::bpf_map_create_opts>() as _,
            map_flags: sys::BPF_F_MMAPABLE,
            ..Default::default()
        };
        let sizes = (size_of::<u32>() as u32, size_of::<T>() as u32);
        let map = MapHandle::create(MapType::Array, Some(name), sizes.0, sizes.1, length, &options)
            .map_err(|cause| Error::Map { map: name.into(), cause })?;
        Ok(Self { entries: SharedArray::new(&map)?, map })
    }

    /// Stores `values` from `index` on, before any program sees the array.
    pub fn fill(&self, index: usize, values: &[T]) {
        self.entries.fill(index, values);
    }

    /// Returns only once every program that was running has ended.
    pub fn insert(&self, outer: &Table<u32, i32>, slot: u32) -> Result<()> {
        outer.set(&slot, &self.map.as_fd().as_raw_fd())
    }

    pub fn load(&self, index: usize) -> T {
        self.entries.load(index)
    }
}
