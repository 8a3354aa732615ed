//! Counts the memory that connections hold between turns.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use crate::connection::{Connection, Held};

#[derive(Default)]
pub(crate) struct Ledger {
    pub bytes: usize,
    /// How many hold each answer. One that is shared, as a cached file is, counts once.
    holders: HashMap<usize, usize>,
}

impl Ledger {
    /// Returns the bytes that the connection holds, shared or not.
    pub fn add(&mut self, connection: &Connection) -> usize {
        let Some(held) = &connection.held else { return 0 };
        self.bytes += unshared(held);
        let Some(outgoing) = &held.outgoing else { return unshared(held) };
        let holders = self.holders.entry(outgoing.response.identity()).or_default();
        if *holders == 0 {
            self.bytes += outgoing.response.memory();
        }
        *holders += 1;
        unshared(held) + outgoing.response.memory()
    }

    /// What the connection holds must be as it was at `add`.
    pub fn remove(&mut self, connection: &Connection) {
        let Some(held) = &connection.held else { return };
        self.bytes -= unshared(held);
        if let Some(outgoing) = &held.outgoing
            && let Entry::Occupied(mut holders) = self.holders.entry(outgoing.response.identity())
        {
            *holders.get_mut() -= 1;
            if *holders.get() == 0 {
                holders.remove();
                self.bytes -= outgoing.response.memory();
            }
        }
    }
}

fn unshared(held: &Held) -> usize {
    size_of::<Held>() + held.input.len()
}
