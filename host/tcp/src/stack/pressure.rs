//! When memory has run out: wakes writers as it comes back, and evicts connections that sit on it.

use libc::ENOBUFS;

use super::Stack;
use crate::list::Queue;
use crate::pool::SHARE;
use crate::{MILLISECOND, Micros, NEVER, SECOND};

const STALL_TIME: Micros = 10 * SECOND;
const SWEEP_INTERVAL: Micros = 50 * MILLISECOND;
const SWEEP_SLOTS: u32 = 4096;

#[derive(Default)]
pub struct Pressure {
    /// Writers that got no buffer at all.
    pub starved: Queue,
    /// Where the last sweep stopped.
    hand: u32,
    sweep_at: Micros,
}

impl Stack {
    pub(super) fn pressure_deadline(&self) -> Micros {
        if self.pressure.starved.is_empty() {
            NEVER
        } else if self.shared.pool.largest(0) > 0 {
            self.shared.now
        } else {
            self.pressure.sweep_at
        }
    }

    pub(super) fn relieve_pressure(&mut self) {
        if self.pressure.starved.is_empty() && self.shared.shortages == 0 {
            return;
        }
        if self.shared.now >= self.pressure.sweep_at {
            self.pressure.sweep_at = self.shared.now + SWEEP_INTERVAL;
            let needy = std::mem::take(&mut self.shared.shortages) + self.pressure.starved.len();
            if self.shared.pool.free() < SHARE {
                self.evict(needy);
            }
        }
        if self.shared.pool.largest(0) > 0 {
            self.wake_starved();
        }
    }

    fn evict(&mut self, mut count: usize) {
        for _ in 0..SWEEP_SLOTS.min(self.slots.len()) {
            let index = (self.pressure.hand + 1) % self.slots.len();
            self.pressure.hand = index;
            if self
                .slots
                .connection(index)
                .is_ok_and(|holder| holder.stalled_for(self.shared.now) >= STALL_TIME)
            {
                self.reset(index, ENOBUFS);
                self.shared.stats.evicted += 1;
                count = count.saturating_sub(1);
                if count == 0 {
                    return;
                }
            }
        }
    }

    fn wake_starved(&mut self) {
        for _ in 0..self.shared.pool.free().div_ceil(SHARE) {
            let Some(index) = self.pressure.starved.pop() else { return };
            if let Ok(connection) = self.slots.connection_mut(index) {
                connection.offer_room(&self.shared);
                self.settle(index);
            }
        }
    }
}
