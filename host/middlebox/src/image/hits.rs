//! An image's directory and hit counters, which a later shunt can read too.

use std::mem::offset_of;

use super::memory::Memory;
use crate::abi;

pub struct Ledger<'a> {
    memory: &'a Memory,
    header: abi::box_ledger,
}

impl<'a> Ledger<'a> {
    pub fn of(memory: &'a Memory) -> Self {
        let word = |index: u32| memory.load(offset_of!(abi::box_header, ledger) as u32 + index * 8);
        Self {
            memory,
            header: bytemuck::cast(if memory.is_empty() { [0; 2] } else { [0, 1].map(word) }),
        }
    }

    fn counter(&self, stripe: u32, slot: u32) -> u32 {
        self.header.hits + (stripe * self.header.slots + slot) * 8
    }

    pub fn has_slot(&self, slot: u32) -> bool {
        slot < self.header.slots
    }

    /// An `address` of 0 takes the rule out, and its connections with it.
    pub fn enter(&self, name: abi::rule_name, address: u32) {
        let entry =
            if address == 0 { 0 } else { u64::from(name.serial) << 32 | u64::from(address) };
        // The slot may have been another rule's.
        self.add_hits(name.slot, self.total(name.slot).wrapping_neg());
        self.memory.publish(self.header.directory + name.slot * 8, entry);
    }

    pub fn holds(&self, name: abi::rule_name) -> bool {
        self.has_slot(name.slot)
            && self.memory.load(self.header.directory + name.slot * 8) >> 32 == name.serial.into()
    }

    pub fn hits(&self, name: abi::rule_name) -> u64 {
        if self.holds(name) { self.total(name.slot) } else { 0 }
    }

    fn total(&self, slot: u32) -> u64 {
        let counters =
            (0..=self.header.stripes).map(|stripe| self.memory.load(self.counter(stripe, slot)));
        counters.fold(0, u64::wrapping_add)
    }

    pub fn add_hits(&self, slot: u32, hits: u64) {
        let earlier = self.counter(self.header.stripes, slot);
        self.memory.fill(earlier, &[self.memory.load(earlier).wrapping_add(hits)]);
    }
}
