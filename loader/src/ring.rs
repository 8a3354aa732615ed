//! A ring buffer on which programs send records of one type.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::mpsc::{Receiver, channel};

use libbpf_rs::{MapCore, MapHandle, RingBuffer, RingBufferBuilder};

use crate::{Error, Result};

/// Its descriptor is readable while records wait.
pub struct Ring<T> {
    ring: RingBuffer<'static>,
    map: MapHandle,
    records: Receiver<T>,
}

impl<T: 'static> Ring<T> {
    pub(crate) fn new(map: MapHandle, decode: fn(&[u8]) -> Option<T>) -> Result<Self> {
        let (sender, records) = channel();
        let receive = move |bytes: &[u8]| {
            // The receiver outlives the ring.
            let _ = decode(bytes).map(|record| sender.send(record));
            0
        };
        let mut builder = RingBufferBuilder::new();
        let ring = builder.add(&map, receive).map(drop).and_then(|()| builder.build());
        let ring =
            ring.map_err(|cause| Error::Map { map: map.name().display().to_string(), cause })?;
        Ok(Self { ring, map, records })
    }

    /// Up to `most` of the records that wait.
    pub fn take(&self, most: usize) -> Vec<T> {
        self.ring.consume_raw_n(most);
        self.records.try_iter().collect()
    }
}

impl<T> AsFd for Ring<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.map.as_fd()
    }
}
