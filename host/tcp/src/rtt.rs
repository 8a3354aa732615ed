//! The round-trip time and the retransmission timeout (RFC 6298).

use crate::{MILLISECOND, Micros, SECOND};

/// As in Linux, this is the least that is added to the round trip, so a delayed ACK always fits.
const MARGIN: Micros = 200 * MILLISECOND;
const LONGEST: Micros = 120 * SECOND;

#[derive(Default)]
pub struct Rtt {
    /// 0 before the first sample.
    smoothed: u32,
    variation: u32,
    least: u32,
    backoff: u8,
    has_lost_syn: bool,
}

impl Rtt {
    pub fn sample(&mut self, rtt: Micros) {
        let rtt = rtt.clamp(1, LONGEST) as u32;
        if self.smoothed == 0 {
            *self = Self { smoothed: rtt, variation: rtt / 2, least: rtt, ..Self::default() };
            return;
        }
        self.variation = (3 * self.variation + self.smoothed.abs_diff(rtt)) / 4;
        self.smoothed = (7 * self.smoothed + rtt) / 8;
        self.least = self.least.min(rtt);
        self.backoff = 0;
    }

    pub fn smoothed(&self) -> Option<Micros> {
        (self.smoothed != 0).then_some(self.smoothed.into())
    }

    pub fn least(&self) -> Micros {
        self.least.into()
    }

    /// Doubles the timeout until the next sample (Karn).
    pub fn back_off(&mut self) {
        self.backoff = self.backoff.saturating_add(1);
    }

    /// For a handshake that gave no sample: if it timed out, data starts with 3 s (section 5.7).
    pub fn end_handshake(&mut self) {
        self.has_lost_syn = std::mem::take(&mut self.backoff) > 0;
    }

    #[inline]
    pub fn timeout(&self) -> Micros {
        self.doubled(0)
    }

    #[inline]
    pub fn doubled(&self, times: u8) -> Micros {
        let margin = MARGIN.max(4 * Micros::from(self.variation));
        let first = if self.has_lost_syn { 3 * SECOND } else { SECOND };
        let base = self.smoothed().map_or(first, |smoothed| smoothed + margin);
        (base << self.backoff.saturating_add(times).min(16)).min(LONGEST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_timeout_follows_the_samples() {
        let mut rtt = Rtt::default();
        assert_eq!(rtt.timeout(), SECOND);
        rtt.sample(400_000);
        assert_eq!(rtt.timeout(), 400_000 + 4 * 200_000);
        rtt.sample(800_000);
        assert_eq!(rtt.timeout(), 450_000 + 4 * 250_000);
    }

    #[test]
    fn backoff_has_a_ceiling_and_ends_with_a_sample() {
        let mut rtt = Rtt::default();
        rtt.sample(100);
        rtt.back_off();
        assert_eq!(rtt.timeout(), 400_200);
        (0..300).for_each(|_| rtt.back_off());
        assert_eq!(rtt.timeout(), LONGEST);
        rtt.sample(100);
        assert_eq!(rtt.timeout(), 200_100);
    }
}
