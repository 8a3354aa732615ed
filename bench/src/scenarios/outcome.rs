//! A scenario's samples, summed up and held against its target.

use std::fmt;

use serde::Serialize;

use super::scenario::{Scenario, TARGET_FLOWS, Target};
use crate::contender::Kind;
use crate::paths::{MIN_FAST_SHARE, Paths};
use crate::summary::{Summary, shrunk, verdict};

/// One of each for every round. Rates are in packets a second.
pub struct Samples {
    pub scenario: Scenario,
    pub linux: Vec<f64>,
    pub shunt: Vec<f64>,
    pub ceiling: Vec<f64>,
    pub paths: Vec<Paths>,
}

impl Samples {
    pub fn new(scenario: Scenario) -> Self {
        Self { scenario, linux: vec![], shunt: vec![], ceiling: vec![], paths: vec![] }
    }
}

#[derive(Serialize)]
pub struct Outcome {
    scenario: Scenario,
    flows: u32,
    rows: [Row; 3],
    share_of_blocklist: Option<Summary>,
    fast_share: f64,
    dropped: u64,
    accelerated: bool,
    target: Option<Target>,
    /// The fast path did the work, and reached the target if there is one.
    pub met: bool,
}

#[derive(Serialize)]
struct Row {
    contender: String,
    mpps: Summary,
    times_linux: Summary,
    share_of_ceiling: f64,
}

/// Within each round, so that the machine's drift cancels.
fn ratio(rates: &[f64], base: &[f64]) -> Summary {
    Summary::of(rates.iter().zip(base).map(|(rate, base)| rate / base))
}

impl Outcome {
    pub fn of(samples: &Samples, blocklist: Option<&Samples>, flows: u32) -> Self {
        let &Samples { scenario, ref linux, ref shunt, ref ceiling, ref paths } = samples;
        let contenders = [(Kind::Linux, linux), (Kind::SHUNT, shunt), (Kind::Ceiling, ceiling)];
        let rows = contenders.map(|(kind, rates)| Row {
            contender: kind.name(),
            mpps: Summary::of(rates.iter().map(|rate| rate / 1e6)),
            times_linux: ratio(rates, linux),
            share_of_ceiling: ratio(rates, ceiling).median,
        });
        let share_of_blocklist = blocklist
            .filter(|base| base.scenario != scenario)
            .map(|base| ratio(shunt, &base.shunt));
        let all = paths.iter().fold(Paths::default(), |all, &turn| all.plus(turn));
        let (fast_share, dropped) = (all.fast_share(), all.dropped);
        let accelerated = fast_share >= MIN_FAST_SHARE && dropped == 0;
        let target =
            scenario.target().filter(|_| flows == TARGET_FLOWS).map(|target| match target {
                Target::TimesLinux(least) if scenario == Scenario::Bridge => {
                    Target::TimesLinux(shrunk(least, ratio(ceiling, linux).median))
                }
                other => other,
            });
        let met = accelerated
            && target.is_none_or(|target| match target {
                Target::TimesLinux(least) => ratio(shunt, linux).median >= least,
                Target::ShareOfBlocklist(least) => {
                    share_of_blocklist.is_some_and(|share| share.median >= least)
                }
            });
        Self {
            scenario,
            flows,
            rows,
            share_of_blocklist,
            fast_share,
            dropped,
            accelerated,
            target,
            met,
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}, 64-byte frames, {} flows, one core", self.scenario.title(), self.flows)?;
        writeln!(out, "  {:21}{:24}{:>9}  {:22}of ceiling", "", "Mpps", "ns/packet", "x Linux")?;
        for Row { contender, mpps, times_linux, share_of_ceiling } in &self.rows {
            let (cost, share) = (1e3 / mpps.median, share_of_ceiling * 100.0);
            let (mpps, times) = (three_digits(mpps), three_digits(times_linux));
            writeln!(out, "  {contender:21}{mpps:24}{cost:9.0}  {times:22}{share:9.1}%")?;
        }
        if let Some(share) = self.share_of_blocklist {
            writeln!(out, "  shunt's rate is {share} of its rate with the blocklist")?;
        }
        let (fast, dropped) = (self.fast_share * 100.0, self.dropped);
        let warning = if self.accelerated { "" } else { ": THIS IS NOT THE FAST PATH'S RATE" };
        writeln!(out, "  {fast:.3}% fast, {dropped} dropped{warning}")?;
        let verdict = verdict(self.met);
        match self.target {
            Some(Target::TimesLinux(least)) => {
                writeln!(out, "  target: {least:.2}x Linux: {verdict}")
            }
            Some(Target::ShareOfBlocklist(least)) => {
                writeln!(out, "  target: {least:.2} of the rate with the blocklist: {verdict}")
            }
            None => writeln!(out, "  no target"),
        }
    }
}

/// The figures here run from thousandths to thousands.
fn three_digits(summary: &Summary) -> String {
    let Summary { lower_quartile, median, upper_quartile } = summary;
    let places = (2.0 - median.log10().floor()).clamp(0.0, 4.0) as usize;
    format!("{median:.places$} ({lower_quartile:.places$}-{upper_quartile:.places$})")
}
