//! The congestion window: slow start (RFC 5681) and CUBIC (RFC 9438), in bytes.

use crate::{Micros, NEVER, SECOND};

const INITIAL_SEGMENTS: u32 = 10;
const LARGEST: u32 = 1 << 30;
const C: f32 = 0.4;
const BETA: f32 = 0.7;
/// Growth for each round trip that makes the average window equal Reno's.
const ALPHA: f32 = 3.0 * (1.0 - BETA) / (1.0 + BETA);

#[derive(Clone, Copy)]
pub struct Cubic {
    window: u32,
    threshold: u32,
    /// `W_max`: where the curve is flat.
    plateau: f32,
    /// `W_est`: what Reno would have.
    reno: f32,
    /// `K`: seconds from the epoch to the plateau.
    climb: f32,
    /// Growth of less than a byte.
    carry: f32,
    epoch: Micros,
}

impl Cubic {
    pub fn new(mss: u32) -> Self {
        let window = INITIAL_SEGMENTS * mss;
        Self {
            window,
            threshold: LARGEST,
            plateau: 0.0,
            reno: 0.0,
            climb: 0.0,
            carry: 0.0,
            epoch: NEVER,
        }
    }

    pub fn window(&self) -> u32 {
        self.window
    }

    /// `flight` is the most that was under way lately: a window that is not used does not grow.
    pub fn on_ack(&mut self, acked: u32, flight: u32, mss: u32, now: Micros, rtt: Micros) {
        if self.window < self.threshold {
            if flight > self.window / 2 {
                self.window =
                    self.window.saturating_add(acked.min(self.window)).min(self.threshold);
            }
        } else if flight + mss > self.window {
            self.follow_curve(acked.min(self.window) as f32, mss as f32, now, rtt);
        } else {
            self.epoch = NEVER;
        }
    }

    fn follow_curve(&mut self, acked: f32, mss: f32, now: Micros, rtt: Micros) {
        let window = self.window as f32;
        if self.epoch == NEVER {
            self.epoch = now;
            self.reno = window;
            self.plateau = self.plateau.max(window);
            self.climb = ((self.plateau - window) / mss / C).cbrt();
        }
        let time = (now - self.epoch + rtt) as f32 / SECOND as f32 - self.climb;
        let curve = (self.plateau + C * time * time * time * mss).clamp(window, 1.5 * window);
        self.reno += if self.reno < self.plateau { ALPHA } else { 1.0 } * mss * acked / window;
        let growth = self.carry + ((curve - window) * acked / window).max(self.reno - window);
        self.carry = growth.fract();
        self.window = self.window.saturating_add(growth as u32).min(LARGEST);
    }

    pub fn on_loss(&mut self, mss: u32) {
        let window = self.window as f32;
        // A flow that loses below its last plateau makes room for newcomers.
        self.plateau = if window < self.plateau { window * (1.0 + BETA) / 2.0 } else { window };
        self.threshold = ((window * BETA) as u32).max(2 * mss);
        self.restart(self.threshold);
    }

    pub fn on_timeout(&mut self, mss: u32) {
        self.plateau = 0.0;
        self.restart(mss);
    }

    pub fn on_idle(&mut self, mss: u32) {
        self.restart(self.window.min(INITIAL_SEGMENTS * mss));
    }

    fn restart(&mut self, window: u32) {
        self.window = window;
        self.epoch = NEVER;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_window_in_use_grows() {
        let mut cubic = Cubic::new(1000);
        cubic.on_ack(100, 100, 1000, 0, 1);
        assert_eq!(cubic.window(), 10_000);
        cubic.on_ack(10_000, 10_000, 1000, 0, 1);
        assert_eq!(cubic.window(), 20_000);
    }

    #[test]
    fn after_a_loss_the_window_levels_off_where_it_was() {
        let mut cubic = Cubic { window: 1_000_000, ..Cubic::new(1000) };
        cubic.on_loss(1000);
        assert_eq!(cubic.window(), 700_000);
        // K is the cube root of 300 / 0.4, or 9.1 s.
        for round in 0..90 {
            cubic.on_ack(cubic.window(), cubic.window(), 1000, round * 100_000, 100_000);
        }
        assert!(cubic.window().abs_diff(1_000_000) < 1000, "{}", cubic.window());
    }
}
