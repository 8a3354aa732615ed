//! A map with typed keys and values, reached through system calls.

use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd};
use std::ptr;

use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use libbpf_rs::libbpf_sys::{BPF_F_NO_PREALLOC, bpf_map_lookup_batch};
use libbpf_rs::{ErrorKind, MapCore, MapFlags, MapHandle, MapType};

use crate::{Error, Result, inner};

const BATCH: usize = 4096;

#[derive(Debug)]
pub struct Table<K, V> {
    map: MapHandle,
    types: PhantomData<(K, V)>,
}

impl<K: Pod, V: Pod> Table<K, V> {
    pub(crate) fn new(map: MapHandle) -> Result<Self> {
        if (map.key_size() as usize, map.value_size() as usize) != (size_of::<K>(), size_of::<V>())
        {
            return Err(Error::Object(format!("map {:?} has another layout", map.name())));
        }
        Ok(Self { map, types: PhantomData })
    }

    /// Needs `CAP_SYS_ADMIN`.
    pub fn from_id(id: u32) -> Result<Self> {
        Self::new(inner::by_id(id)?)
    }

    /// Its entries take memory only while they exist.
    pub fn sparse_hash(name: &str, entries: u32) -> Result<Self> {
        Self::new(inner::create::<K, V>(MapType::Hash, name, entries, BPF_F_NO_PREALLOC)?)
    }

    pub fn queue(name: &str, entries: u32) -> Result<Self> {
        Self::new(inner::create::<K, V>(MapType::Queue, name, entries, 0)?)
    }

    /// Returns only once every program that was running has ended.
    pub fn insert_into(&self, outer: &Table<u32, u32>, slot: u32) -> Result<()> {
        inner::insert(&self.map, outer, slot)
    }

    pub fn try_clone(&self) -> Result<Self> {
        Self::new(MapHandle::try_from(&self.map).map_err(|e| self.failed(e))?)
    }

    /// For a hash map. An entry that comes or goes meanwhile may be missed. libbpf-rs's own iterator
    /// ends at the first short batch, which a hash map gives whenever its next bucket does not fit.
    pub fn for_each(&self, mut visit: impl FnMut(&K, &V) -> Result<()>) -> Result<()> {
        let (mut keys, mut values) = (vec![K::zeroed(); BATCH], vec![V::zeroed(); BATCH]);
        let mut bucket = 0u32;
        loop {
            let (mut count, place) = (BATCH as u32, (&raw mut bucket).cast());
            // SAFETY: both vectors have room for `count` entries of the map's sizes, and a hash map
            // keeps its place in four bytes.
            let status = unsafe {
                let (keys, values) = (keys.as_mut_ptr().cast(), values.as_mut_ptr().cast());
                bpf_map_lookup_batch(
                    self.map.as_fd().as_raw_fd(),
                    place,
                    place,
                    keys,
                    values,
                    &mut count,
                    ptr::null(),
                )
            };
            let error = (status < 0).then(|| libbpf_rs::Error::from_raw_os_error(-status));
            let is_last = error.is_some();
            if let Some(error) = error.filter(|error| error.kind() != ErrorKind::NotFound) {
                return Err(self.failed(error));
            }
            keys.iter()
                .zip(&values)
                .take(count as usize)
                .try_for_each(|(key, value)| visit(key, value))?;
            if is_last {
                return Ok(());
            }
        }
    }

    pub fn capacity(&self) -> usize {
        self.map.max_entries() as usize
    }

    pub fn get(&self, key: &K) -> Result<Option<V>> {
        let value = self.map.lookup(bytes_of(key), MapFlags::ANY).map_err(|e| self.failed(e))?;
        Ok(value.map(|bytes| pod_read_unaligned(&bytes)))
    }

    pub fn set(&self, key: &K, value: &V) -> Result<()> {
        self.map.update(bytes_of(key), bytes_of(value), MapFlags::ANY).map_err(|e| self.failed(e))
    }

    /// Succeeds also where there is no such key.
    pub fn remove(&self, key: &K) -> Result<()> {
        match self.map.delete(bytes_of(key)) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(self.failed(error)),
            _ => Ok(()),
        }
    }

    /// Every CPU's value in a per-CPU map.
    pub fn get_per_cpu(&self, key: &K) -> Result<Vec<V>> {
        let values =
            self.map.lookup_percpu(bytes_of(key), MapFlags::ANY).map_err(|e| self.failed(e))?;
        Ok(values.iter().flatten().map(|bytes| pod_read_unaligned(bytes)).collect())
    }

    pub fn zero_per_cpu(&self, key: &K) -> Result<()> {
        let cpus = libbpf_rs::num_possible_cpus().map_err(|e| self.failed(e))?;
        let zeros = vec![vec![0; size_of::<V>()]; cpus];
        self.map.update_percpu(bytes_of(key), &zeros, MapFlags::ANY).map_err(|e| self.failed(e))
    }

    fn failed(&self, cause: libbpf_rs::Error) -> Error {
        Error::Map { map: self.map.name().to_string_lossy().into_owned(), cause }
    }
}
