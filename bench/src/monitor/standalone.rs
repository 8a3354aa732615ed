//! Applications as XDP programs of their own, joined by tail calls.

use std::os::fd::{AsFd, AsRawFd};

use anyhow::Result;
use bytemuck::Zeroable;
use shunt_loader::{Knobs, Loaded, Loader, Program};
use shunt_nic::{Firmware, Secrets};

use crate::abi;

const OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/standalone.bpf.o"));

pub fn load(name: &str, accesses: u32) -> Result<Loaded<1>> {
    let knobs: Knobs =
        Firmware::default().knobs(&Secrets::zeroed()).with(abi::KNOB_ACCESSES, accesses);
    Ok(Loader::new(OBJECT, &knobs).resize(shunt_monitor::SELECTION_MAP, 1).load([name])?)
}

/// An application that goes on to `next`. The kernel forgets that once the result is dropped.
pub fn before(next: &Program, accesses: u32) -> Result<Loaded<1>> {
    let loaded = load("standalone", accesses)?;
    loaded.maps.table("next")?.set(&0u32, &next.as_fd().as_raw_fd())?;
    Ok(loaded)
}
