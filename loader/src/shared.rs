//! An array map in memory that this process shares with running programs.

use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::{Pod, bytes_of, bytes_of_mut, pod_read_unaligned};
use libbpf_rs::{MapCore, MapHandle};
use memmap2::{MmapOptions, MmapRaw};

use crate::{Error, Result};

const WORD: usize = size_of::<u64>();

/// Unlike a map update, which copies bytes, this never lets a program see half of a 64-bit word.
#[derive(Debug)]
pub struct SharedArray<T> {
    memory: MmapRaw,
    entry: PhantomData<T>,
}

impl<T: Pod> SharedArray<T> {
    pub(crate) fn new(map: &MapHandle) -> Result<Self> {
        const { assert!(size_of::<T>().is_multiple_of(WORD)) };
        if map.value_size() as usize != size_of::<T>() {
            return Err(Error::Object(format!("map {:?} has another layout", map.name())));
        }
        let memory = MmapOptions::new()
            .len(map.max_entries() as usize * size_of::<T>())
            .map_raw(map.as_fd().as_raw_fd())
            .map_err(|cause| Error::System { action: "map a BPF array into memory", cause })?;
        Ok(Self { memory, entry: PhantomData })
    }

    /// The same memory as an array of the parts that each entry consists of.
    pub fn flatten<U: Pod>(self) -> SharedArray<U> {
        const { assert!(size_of::<T>().is_multiple_of(size_of::<U>())) };
        const { assert!(size_of::<U>().is_multiple_of(WORD)) };
        SharedArray { memory: self.memory, entry: PhantomData }
    }

    /// Stores `values` from `index` on, in no order; for entries that no program is using.
    pub fn fill(&self, index: usize, values: &[T]) {
        let words = bytemuck::cast_slice::<T, u8>(values).chunks_exact(WORD);
        for (word, bytes) in self.words_of(index, values.len()).zip(words) {
            word.store(pod_read_unaligned(bytes), Ordering::Relaxed);
        }
    }

    /// Stores the words of `value` from first to last.
    pub fn store(&self, index: usize, value: &T) {
        for (word, bytes) in self.words(index).zip(bytes_of(value).chunks_exact(WORD)) {
            word.store(pod_read_unaligned(bytes), Ordering::SeqCst);
        }
    }

    pub fn load(&self, index: usize) -> T {
        let mut value = T::zeroed();
        for (word, bytes) in self.words(index).zip(bytes_of_mut(&mut value).chunks_exact_mut(WORD))
        {
            bytes.copy_from_slice(&word.load(Ordering::SeqCst).to_ne_bytes());
        }
        value
    }

    fn words(&self, index: usize) -> impl Iterator<Item = &AtomicU64> {
        self.words_of(index, 1)
    }

    fn words_of(&self, index: usize, entries: usize) -> impl Iterator<Item = &AtomicU64> {
        // SAFETY: the mapping is page-aligned, lives as long as `self`, and is reached only
        // through these atomics.
        let all: &[AtomicU64] = unsafe {
            std::slice::from_raw_parts(self.memory.as_mut_ptr().cast(), self.memory.len() / WORD)
        };
        let length = size_of::<T>() / WORD;
        all[index * length..][..entries * length].iter()
    }
}
