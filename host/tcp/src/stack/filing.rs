//! Keeps the table, the lists and the events in step with each connection's state.

use super::Stack;
use super::slots::{Entry, Place};
use crate::Errno;
use crate::connection::{Connection, READABLE, State};
use crate::list::{Links, List};
use crate::packet::Tuple;

/// The table takes its bucket from the low bits and its tag from the high ones.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Stack {
    #[inline]
    pub(super) fn find(&self, tuple: &Tuple, hash: u32) -> Option<u32> {
        let is_match = |&(other, index): &(u32, u32)| {
            other == hash
                && self.slots.connection(index).is_ok_and(|connection| connection.tuple == *tuple)
        };
        self.table.find(widen(hash), is_match).map(|&(_, index)| index)
    }

    /// Whether the table has room for one more, if need be at the cost of the oldest TIME-WAIT.
    pub(super) fn make_room(&mut self) -> bool {
        self.table.len() < self.shared.config.connections || self.end_oldest_time_wait()
    }

    #[inline]
    pub(super) fn admit(&mut self, connection: Connection, hash: u32, place: Place) -> u32 {
        let index = self.slots.insert(Entry::Connection(connection));
        self.slots[index].hash = hash;
        self.table.insert_unique(widen(hash), (hash, index), |&(hash, _)| widen(hash));
        self.file(index, place);
        self.pending.push(index);
        index
    }

    /// Moves a connection to the end of the list of `place`.
    pub(super) fn file(&mut self, index: u32, place: Place) {
        let old = std::mem::replace(&mut self.slots[index].place, place);
        if let Some((links, list)) = self.list_of(old) {
            links.remove(list, index);
        }
        if let Some((links, list)) = self.list_of(place) {
            links.push(list, index);
        }
    }

    #[inline]
    fn list_of(&mut self, place: Place) -> Option<(&mut Links, &mut List)> {
        let list = match place {
            Place::Nowhere | Place::Table => return None,
            Place::HalfOpen { listener } => &mut self.slots.listener(listener).ok()?.half_open,
            Place::Ready { listener } => &mut self.slots.listener(listener).ok()?.ready,
            Place::TimeWait => &mut self.time_wait,
        };
        Some((&mut self.places, list))
    }

    /// Follows anything that may have changed a connection's state. It may free the slot.
    pub(super) fn settle(&mut self, index: u32) {
        let place = self.slots[index].place;
        let Ok(connection) = self.slots.connection_mut(index) else { return };
        let (state, signals) = (connection.state, std::mem::take(&mut connection.signals));
        let needs_wire = connection.owes_reset() || connection.is_active;
        let has_begun_waiting =
            state == State::TimeWait && connection.waiting_since() == self.shared.now;
        self.signal(index, signals);
        match place {
            _ if state == State::Closed => return self.retire(index, needs_wire),
            _ if has_begun_waiting => self.file(index, Place::TimeWait),
            Place::HalfOpen { listener } if state != State::SynReceived => {
                self.file(index, Place::Ready { listener });
                self.signal(listener, READABLE);
                self.shared.stats.accepted += 1;
            }
            _ => {}
        }
        self.pending.push(index);
    }

    /// The slot stays while the user has its handle, or a RST or a release waits for the flush.
    fn retire(&mut self, index: u32, needs_wire: bool) {
        if self.slots[index].place != Place::Nowhere {
            self.file(index, Place::Nowhere);
            if let Ok(entry) =
                self.table.find_entry(widen(self.slots[index].hash), |&(_, other)| other == index)
            {
                entry.remove();
            }
            self.wheel.cancel(index);
            self.pressure.starved.remove(index);
        }
        if needs_wire {
            return self.pending.push(index);
        }
        self.pending.remove(index);
        if !self.slots[index].has_handle {
            self.slots.remove(index);
        }
    }

    #[inline]
    pub(super) fn signal(&mut self, index: u32, signals: u8) {
        let slot = &mut self.slots[index];
        if signals != 0 && slot.has_handle {
            slot.events |= signals;
            self.events.push(index);
        }
    }

    pub(super) fn reset(&mut self, index: u32, error: Errno) {
        if let Ok(connection) = self.slots.connection_mut(index) {
            connection.reset(error, &mut self.shared);
            self.settle(index);
        }
    }

    pub(super) fn end_time_wait(&mut self, index: u32) {
        if let Ok(connection) = self.slots.connection_mut(index) {
            connection.end_time_wait();
            self.settle(index);
        }
    }

    pub(super) fn end_oldest_time_wait(&mut self) -> bool {
        self.time_wait.first().map(|index| self.end_time_wait(index)).is_some()
    }
}
