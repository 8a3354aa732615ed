//! The highest rate without loss (RFC 2544, 26.1), and what keeps it from being higher.

use anyhow::Result;
use serde::Serialize;

/// Of the highest rate that could be offered.
const RESOLUTION: f64 = 0.01;
/// A generator that sends this share of what it should has kept up.
const KEPT_UP: f64 = 0.98;

/// In frames a second.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Trial {
    /// `None` for as many as the generator can.
    pub asked: Option<f64>,
    pub sent: f64,
    /// By the router's own count.
    pub passed_on: f64,
    pub received: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Limit {
    Router,
    Generator,
    Link,
}

impl Trial {
    fn has_lost(&self, arrived: f64, tolerance: f64) -> bool {
        arrived < self.sent * (1.0 - tolerance)
    }

    /// Why a trial at the highest rate, or one that lost more than `tolerance`, went no further.
    pub fn limit(&self, tolerance: f64) -> Limit {
        let kept_up = self.asked.is_some_and(|asked| self.sent >= KEPT_UP * asked);
        match [self.passed_on, self.received].map(|arrived| self.has_lost(arrived, tolerance)) {
            [true, true] => Limit::Router,
            [_, false] if kept_up => Limit::Link,
            _ => Limit::Generator,
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Found {
    pub rate: f64,
    pub limit: Limit,
    pub trials: Vec<Trial>,
}

/// `tolerance` is the share of frames that may be lost.
pub fn highest_rate(
    line_rate: f64,
    tolerance: f64,
    mut run: impl FnMut(f64) -> Result<Trial>,
) -> Result<Found> {
    let first = run(line_rate)?;
    let mut found = Found { rate: first.sent, limit: first.limit(tolerance), trials: vec![first] };
    if !first.has_lost(first.received, tolerance) {
        return Ok(found);
    }
    let (mut low, mut high) = (0.0, first.sent);
    found.rate = 0.0;
    while high - low > RESOLUTION * first.sent {
        let middle = (low + high) / 2.0;
        let trial = run(middle)?;
        if trial.has_lost(trial.received, tolerance) {
            (high, found.limit) = (middle, trial.limit(tolerance));
        } else {
            (low, found.rate) = (middle, trial.sent.max(found.rate));
        }
        found.trials.push(trial);
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// On a link that carries 1,000, with the most that each of the three can do.
    fn search(sender: f64, router: f64, receiver: f64, tolerance: f64) -> Result<(f64, Limit)> {
        let found = highest_rate(1000.0, tolerance, |asked| {
            let sent = asked.min(sender);
            let passed_on = sent.min(router);
            Ok(Trial { asked: Some(asked), sent, passed_on, received: passed_on.min(receiver) })
        })?;
        Ok((found.rate, found.limit))
    }

    #[test]
    fn finds_the_narrowest_place_and_names_it() -> Result<()> {
        for ([sender, router, receiver], most, limit) in [
            ([2000.0, 2000.0, 2000.0], 1000.0, Limit::Link),
            ([400.0, 2000.0, 2000.0], 400.0, Limit::Generator),
            ([2000.0, 300.0, 2000.0], 300.0, Limit::Router),
            ([400.0, 300.0, 2000.0], 300.0, Limit::Router),
            ([2000.0, 600.0, 200.0], 200.0, Limit::Generator),
            ([2000.0, 0.0, 2000.0], 0.0, Limit::Router),
        ] {
            let found = search(sender, router, receiver, 0.0)?;
            assert!((most - 10.0..=most).contains(&found.0) && found.1 == limit, "{found:?}");
        }
        Ok(())
    }

    #[test]
    fn a_tolerance_admits_a_higher_rate() -> Result<()> {
        assert!((590.0..=600.0).contains(&search(2000.0, 300.0, 2000.0, 0.5)?.0));
        Ok(())
    }
}
