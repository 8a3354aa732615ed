//! Whether a policy runs. It has no clock: each interval brings its length.

use super::metrics::{Rates, rates};
use super::{Mode, Policy};
use crate::Interval;

/// How fast `usual()` follows a metric.
const MEMORY_SECONDS: f64 = 60.0;
/// It stands still for this long after an alert, so that a flood never becomes usual.
const ALARM_SECONDS: f64 = 30.0;

#[derive(Debug, Clone, Default)]
pub struct Trigger {
    pub running: bool,
    calm_seconds: f64,
    alarm_seconds: f64,
    usual: Rates,
}

impl Trigger {
    /// For `policy`, which may be a new form of `former`.
    pub fn new(policy: &Policy, former: Option<(&Policy, &Self)>) -> Self {
        match former {
            Some((before, trigger)) if before.mode() == policy.mode() => trigger.clone(),
            _ => Self { running: policy.mode() == Mode::Always, ..Self::default() },
        }
    }

    /// `is_needed` keeps it from stopping.
    pub fn step(&mut self, policy: &Policy, interval: &Interval, seconds: f64, is_needed: bool) {
        let Some(condition) = &policy.when else { return };
        let now = rates(interval, seconds);
        let holds = condition.holds(&now, &self.usual);
        self.calm_seconds = if holds { 0.0 } else { self.calm_seconds + seconds };
        // A live interval is never exactly as long as it should be.
        let is_held = self.calm_seconds + 0.01 < policy.hold_seconds();
        self.running = holds || (self.running && (is_held || is_needed));

        let has_alert = interval.alerts.iter().any(|alert| policy.apps.contains(&alert.app));
        self.alarm_seconds = if has_alert { ALARM_SECONDS } else { self.alarm_seconds - seconds };
        if self.alarm_seconds > 0.0 {
            return;
        }
        let weight = 1.0 - (-seconds / MEMORY_SECONDS).exp();
        for (usual, now) in self.usual.iter_mut().zip(now) {
            *usual += weight * (now - *usual);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the default half-open policy runs after each second. It alerts above `flood` SYNs.
    fn follow(syns: impl IntoIterator<Item = u64>, flood: u64) -> Vec<bool> {
        let policy = Policy { hold: Some(3.0), ..Policy::defaults().swap_remove(1) };
        let mut trigger = Trigger::new(&policy, None);
        let step = |syns| {
            let alert = crate::Alert { app: "half-open".into(), ..Default::default() };
            let alerts = Vec::from_iter((syns > flood).then_some(alert));
            trigger.step(&policy, &Interval { syns, alerts, ..Default::default() }, 1.0, false);
            trigger.running
        };
        syns.into_iter().map(step).collect()
    }

    #[test]
    fn the_hold_time_bridges_a_lull() {
        let running = follow([0, 900, 0, 0, 900, 0, 0, 0, 0], u64::MAX);
        assert_eq!(running, [false, true, true, true, true, true, true, false, false]);
    }

    #[test]
    fn a_busy_day_becomes_usual_and_a_flood_does_not() {
        let growth = (0..3000).map(|second| 1000 + second);
        let running = follow(growth.chain([100_000; 7200]), 50_000);
        assert!(!running[30..3000].contains(&true) && !running[3000..].contains(&false));
    }
}
