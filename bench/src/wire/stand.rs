//! Trials of one router with one generator.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::Serialize;

use super::generator::{Generator, Load};
use super::router::Router;
use super::search::{self, Found, Trial};
use super::workload::{Capture, Work};
use crate::interrupt;
use crate::paths::{Paths, require_fast};
use crate::summary::percentiles;

pub struct Stand<'a> {
    pub router: &'a mut Router,
    pub generator: Box<dyn Generator>,
    pub capture: Capture,
    pub work: Work,
    pub span: Duration,
    /// The share of frames that may be lost.
    pub tolerance: f64,
}

#[derive(Serialize)]
pub struct Outcome {
    #[serde(flatten)]
    pub found: Found,
    /// The median and the 99th percentile.
    pub microseconds: Option<[f64; 2]>,
}

impl Stand<'_> {
    /// `load` is the share of the rate found at which latency is measured.
    pub fn measure(&mut self, has_shunt: bool, load: f64) -> Result<Outcome> {
        if has_shunt {
            let consumes = self.work == Work::Telemetry;
            self.router.start_shunt(if consumes { "[monitor]\ntelemetry = true\n" } else { "" })?;
        }
        let found = self.find_rate()?;
        ensure!(
            found.trials.iter().any(|trial| trial.received > 0.0),
            "no frame arrived: are the ports named in the right order?"
        );
        let mut microseconds = None;
        if self.work == Work::Forward && self.generator.megabits().is_some() && found.rate > 0.0 {
            self.trial(Some(found.rate * load), true)?;
            let delays = self.generator.delays()?;
            microseconds = (!delays.is_empty()).then(|| percentiles(delays));
        }
        if has_shunt {
            require_fast(Paths::of(&self.router.status()?)?.fast_share())?;
            self.router.stop_shunt()?;
        }
        Ok(Outcome { found, microseconds })
    }

    fn find_rate(&mut self) -> Result<Found> {
        if let Some(megabits) = self.generator.megabits() {
            let line_rate = self.capture.line_rate(megabits);
            return search::highest_rate(line_rate, self.tolerance, |rate| {
                self.trial(Some(rate), false)
            });
        }
        let trial = self.trial(None, false)?;
        Ok(Found { rate: trial.received, limit: trial.limit(self.tolerance), trials: vec![trial] })
    }

    fn trial(&mut self, asked: Option<f64>, has_probes: bool) -> Result<Trial> {
        let line_rate = self.capture.line_rate(self.generator.megabits().unwrap_or(1.0));
        let rate = asked.unwrap_or(line_rate);
        let frames = (2.0 * rate * self.span.as_secs_f64()).ceil() as u64;
        let before = self.count()?;
        self.generator.start(Load { percent: 100.0 * rate / line_rate, frames, has_probes })?;
        let began = Instant::now();
        while let Some(left) = self.span.checked_sub(began.elapsed()) {
            interrupt::sleep(left.min(Duration::from_millis(200)))?;
        }
        self.generator.stop()?;
        let seconds = began.elapsed().as_secs_f64();
        let now = self.count()?;
        let [sent, passed_on, received] =
            [0, 1, 2].map(|at| now[at].saturating_sub(before[at]) as f64 / seconds);
        ensure!(sent > 0.0, "the generator sent nothing");
        Ok(Trial { asked, sent, passed_on, received })
    }

    /// Sent, passed on and received. A record is received when the monitor has it.
    fn count(&mut self) -> Result<[u64; 3]> {
        let [sent, received] = self.generator.count()?;
        Ok(match self.work {
            Work::Forward => [sent, self.router.frames_sent()?, received],
            Work::Telemetry => {
                let consumed = Paths::total(&self.router.status()?, "consumed")?;
                [sent, consumed, consumed]
            }
        })
    }
}
