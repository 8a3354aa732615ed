//! Spaces out repeated work by what it costs.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

/// Rests for `REST_FACTOR` times the processor time used. By default three jobs share 1% of a core.
#[derive(Debug, Default)]
pub struct Pacer<const REST_FACTOR: u32 = 300> {
    rested_at: Option<Instant>,
}

impl<const REST_FACTOR: u32> Pacer<REST_FACTOR> {
    pub fn is_due(&self) -> bool {
        self.rested_at.is_none_or(|then| Instant::now() >= then)
    }

    pub fn run<T>(&mut self, job: impl FnOnce() -> T) -> T {
        let (result, cost) = measure(job);
        self.charge(cost);
        result
    }

    pub fn charge(&mut self, cost: Duration) {
        self.rested_at = Some(Instant::now() + cost * REST_FACTOR);
    }
}

/// The result of `job`, and the processor time that it took on this thread.
pub fn measure<T>(job: impl FnOnce() -> T) -> (T, Duration) {
    let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let before = used();
    let result = job();
    (result, used().saturating_sub(before))
}
