//! Round-trip times at a share of Linux's highest rate.

use anyhow::Result;
use clap::{Args, value_parser};
use serde_json::json;

use crate::contender::{Contender, Kind};
use crate::forward::{Case, Scenario};
use crate::report::Report;
use crate::rig::Pacer;
use crate::summary::percentiles;
use crate::summary::{Summary, verdict};
use crate::turns::{self, Turns};

#[derive(Args)]
pub struct Settings {
    /// The load, in percent of Linux's highest rate
    #[arg(long, default_value_t = 80, value_parser = value_parser!(u8).range(1..=100))]
    load: u8,
    #[command(flatten)]
    turns: Turns,
}

pub fn run(settings: &Settings) -> Result<Report> {
    let (case, span) = (Case::of(Scenario::Router), settings.turns.length());
    let mut entrants = Vec::new();
    for kind in [Kind::Linux, Kind::SHUNT, Kind::XdpForward, Kind::Ceiling] {
        if kind.missing()?.is_none() {
            let contender = Contender::new(kind, case)?;
            entrants.push((Pacer::new(&contender.rig, &case.traffic())?, contender));
        }
    }
    // Linux's highest rate drifts, so each round finds it anew.
    let rounds = turns::rounds(settings.turns.rounds, || {
        let rate = entrants[0].0.highest_rate(span)? * f64::from(settings.load) / 100.0;
        let delays = entrants.iter().map(|(pacer, _)| pacer.delays(rate, span).map(percentiles));
        Ok((rate, delays.collect::<Result<Vec<_>>>()?))
    })?;
    entrants[1].1.check_paths()?;

    let mpps = Summary::of(rounds.iter().map(|round| round.0 / 1e6));
    println!(
        "Routing at {}% of Linux's highest rate with this generator: {mpps} Mpps",
        settings.load
    );
    println!("  {:18}{:26}99th percentile", "microseconds", "median");
    let of = |entrant: usize| {
        [0, 1].map(|which| Summary::of(rounds.iter().map(|round| round.1[entrant][which])))
    };
    let mut rows = Vec::new();
    for (index, (_, Contender { kind, .. })) in entrants.iter().enumerate() {
        let [median, tail] = of(index);
        println!("  {kind:18}{:26}{}", median.to_three_digits(), tail.to_three_digits());
        rows.push(
            json!({ "contender": kind.to_string(), "median": median, "percentile_99": tail }),
        );
    }
    let met = of(1).iter().zip(of(0)).all(|(shunt, linux)| shunt.median < linux.median);
    println!("  target: both below Linux's: {}\n", verdict(met));
    println!(
        "Medians and quartiles over the rounds. Times include the generator, on the same core."
    );
    Report::new(&json!({ "mpps": mpps, "microseconds": rows }), met)
}
