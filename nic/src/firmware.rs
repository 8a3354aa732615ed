//! The object for the card, and its specialisation.

use bytemuck::{Pod, Zeroable};
use shunt_loader::Knobs;

use crate::abi;

/// The BPF object that a card gets. Emulation links this same object into the host program.
pub const OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/firmware.bpf.o"));

/// Random for each deployment, and unknown to senders.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Secrets {
    pub tag: u32,
    pub hash_key: [u32; abi::HASH_KEY_WORDS as usize],
}

/// The stages that run after parsing, which every NIC program does.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Firmware {
    pub hash: bool,
    pub count: bool,
}

impl Firmware {
    pub fn knobs(self, secrets: &Secrets) -> Knobs {
        let knobs = Knobs::default()
            .with(abi::KNOB_PREFIX_TAG, secrets.tag)
            .with(abi::KNOB_NIC_HASH, self.hash)
            .with(abi::KNOB_NIC_COUNT, self.count);
        (abi::KNOB_HASH_KEY..).zip(secrets.hash_key).fold(knobs, |all, (id, key)| all.with(id, key))
    }
}
