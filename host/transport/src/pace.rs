//! Under load a queue naps instead of waiting for the next packet, as a NIC holds back its interrupt.
//! Waking costs more than a request does. A lone client, which gains nothing, is not kept waiting.

use shunt_tcp::Micros;

/// The kernel's timer slack adds up to 50.
pub const NAP: Micros = 100;
/// A nap pays if it gathers so many frames.
const WORTHWHILE: u32 = 3;
/// After so many that have not paid, in a row, the queue goes back to waiting.
const MOST_IDLE_NAPS: u32 = 3;
/// It tries again after a run of short waits, which doubles while the tries are in vain.
const FIRST_RUN: u32 = 8;
const LONGEST_RUN: u32 = 4096;

pub struct Pace {
    /// 0 while it waits.
    credit: u32,
    short_waits: u32,
    run: u32,
}

impl Default for Pace {
    fn default() -> Self {
        Self { credit: 0, short_waits: 0, run: FIRST_RUN }
    }
}

impl Pace {
    pub fn naps(&self) -> bool {
        self.credit > 0
    }

    pub fn note_nap(&mut self, frames: u32) {
        if frames >= WORTHWHILE {
            (self.credit, self.run) = (MOST_IDLE_NAPS, (self.run / 2).max(FIRST_RUN));
        } else {
            self.credit -= 1;
            if self.credit == 0 {
                self.run = (2 * self.run).min(LONGEST_RUN);
            }
        }
    }

    pub fn note_wait(&mut self, length: Micros) {
        self.short_waits = if length < NAP { self.short_waits + 1 } else { self.short_waits / 2 };
        if self.short_waits >= self.run {
            (self.credit, self.short_waits) = (1, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of 10,000 rests that are naps, if packets come after `gap` and a nap gathers `frames`.
    fn naps(gap: Micros, frames: u32) -> f64 {
        let mut pace = Pace::default();
        let rest = |_: &u32| {
            let naps = pace.naps();
            if naps {
                pace.note_nap(frames)
            } else {
                pace.note_wait(gap)
            }
            naps
        };
        (0..10_000).filter(rest).count() as f64 / 1e4
    }

    #[test]
    fn only_many_clients_at_once_make_it_nap() {
        assert!(naps(20, 6) > 0.99);
        assert!(naps(20, 1) < 0.002);
        assert!(naps(1000, 6) == 0.0);
    }
}
