//! A hierarchical timer wheel with one timer for each slot number, in ticks of a millisecond.

use crate::list::{Links, List};
use crate::{MILLISECOND, Micros, NEVER};

const BITS: usize = 6;
const WIDTH: usize = 1 << BITS;
/// Enough for any tick, so no level wraps.
const LEVELS: usize = 10;

pub struct Wheel {
    tick: u64,
    buckets: Vec<List>,
    occupied: [u64; LEVELS],
    links: Links,
    due: Vec<u64>,
    /// The first tick of the earliest bucket in use, or `NEVER`.
    earliest: u64,
}

impl Wheel {
    pub fn new(now: Micros) -> Self {
        Self {
            tick: now / MILLISECOND,
            buckets: vec![List::default(); LEVELS * WIDTH],
            occupied: [0; LEVELS],
            links: Links::default(),
            due: Vec::new(),
            earliest: NEVER,
        }
    }

    /// Has the timer fire no later than `deadline`; `NEVER` stops it. A timer that is set for an
    /// earlier time stays, since most deadlines move on again before they come.
    pub fn arm(&mut self, index: u32, deadline: Micros) {
        if deadline == NEVER {
            return self.cancel(index);
        }
        let due = deadline.div_ceil(MILLISECOND).max(self.tick);
        if self.links.contains(index) && self.due[index as usize] <= due {
            return;
        }
        self.cancel(index);
        if self.due.len() <= index as usize {
            self.due.resize(index as usize + 1, 0);
        }
        self.due[index as usize] = due;
        let (level, position) = self.place(due);
        self.links.push(&mut self.buckets[level * WIDTH + position], index);
        self.occupied[level] |= 1 << position;
        self.earliest = self.earliest.min(self.start(level, position));
    }

    pub fn cancel(&mut self, index: u32) {
        if self.links.contains(index) {
            let (level, position) = self.place(self.due[index as usize]);
            self.links.remove(&mut self.buckets[level * WIDTH + position], index);
            if self.buckets[level * WIDTH + position].len() == 0 {
                self.occupied[level] &= !(1 << position);
                self.find_earliest();
            }
        }
    }

    /// No timer fires before this.
    #[inline]
    pub fn next_deadline(&self) -> Micros {
        self.earliest.saturating_mul(MILLISECOND)
    }

    /// Takes out a timer that is due.
    pub fn pop(&mut self, now: Micros) -> Option<u32> {
        let now = now / MILLISECOND;
        while self.earliest <= now {
            let (level, position) = self.first_bucket()?;
            self.tick = self.earliest;
            if level == 0 {
                let index = self.buckets[position].first()?;
                self.cancel(index);
                return Some(index);
            }
            let mut bucket = std::mem::take(&mut self.buckets[level * WIDTH + position]);
            self.occupied[level] &= !(1 << position);
            self.find_earliest();
            while let Some(index) = self.links.pop(&mut bucket) {
                self.arm(index, self.due[index as usize].saturating_mul(MILLISECOND));
            }
        }
        self.tick = self.tick.max(now);
        None
    }

    /// The level is that of the highest digit in which `due` differs from the present.
    #[inline]
    fn place(&self, due: u64) -> (usize, usize) {
        let level = ((due ^ self.tick) | 1).ilog2() as usize / BITS;
        (level, (due >> (level * BITS)) as usize % WIDTH)
    }

    fn start(&self, level: usize, position: usize) -> u64 {
        let shift = level * BITS;
        ((self.tick >> shift >> BITS << BITS) | position as u64) << shift
    }

    fn first_bucket(&self) -> Option<(usize, usize)> {
        let level = self.occupied.iter().position(|&bits| bits != 0)?;
        Some((level, self.occupied[level].trailing_zeros() as usize))
    }

    fn find_earliest(&mut self) {
        self.earliest =
            self.first_bucket().map_or(NEVER, |(level, position)| self.start(level, position));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn timers_fire_as_in_a_plain_map(
            steps in prop::collection::vec((0..4u8, 0..20u32, 0..1000u64, 0..30u32), 0..200),
        ) {
            let mut now = 123_456_000;
            let mut wheel = Wheel::new(now);
            let mut model = BTreeMap::new();
            for (action, index, digits, shift) in steps {
                let later = now + (digits << shift >> 10) * MILLISECOND;
                match action {
                    0 => {
                        wheel.cancel(index);
                        model.remove(&index);
                    }
                    1 => {
                        now = later;
                        while let Some(index) = wheel.pop(now) {
                            prop_assert!(model.remove(&index).is_some_and(|due| due <= now));
                        }
                        prop_assert!(model.values().all(|&due| due > now));
                        prop_assert!(wheel.next_deadline() > now);
                    }
                    _ => {
                        wheel.arm(index, later);
                        model.entry(index).and_modify(|due| *due = later.min(*due)).or_insert(later);
                    }
                }
                prop_assert!(model.values().all(|&due| wheel.next_deadline() <= due));
                prop_assert_eq!(wheel.next_deadline() == NEVER, model.is_empty());
            }
        }
    }
}
