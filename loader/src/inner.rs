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
    /// Starts with `parts`, one after the other, and has zeros from there to `length`.
    pub fn create(name: &str, parts: &[&[T]], length: u32) -> Result<Self> {
        let options = sys::bpf_map_create_opts {
            sz: size_of::<sys::bpf_map_create_opts>() as _,
            map_flags: sys::BPF_F_INNER_MAP | sys::BPF_F_MMAPABLE,
            ..Default::default()
        };
        let sizes = (size_of::<u32>() as u32, size_of::<T>() as u32);
        let map = MapHandle::create(MapType::Array, Some(name), sizes.0, sizes.1, length, &options)
            .map_err(|cause| Error::Map { map: name.into(), cause })?;
        let entries = SharedArray::new(&map)?;
        let mut index = 0;
        for part in parts {
            entries.fill(index, part);
            index += part.len();
        }
        Ok(Self { map, entries })
    }

    /// Returns once no program uses the array that `outer` had before.
    pub fn publish(&self, outer: &Table<u32, i32>) -> Result<()> {
        outer.set(&0, &self.map.as_fd().as_raw_fd())
    }

    pub fn load(&self, index: usize) -> T {
        self.entries.load(index)
    }
}
