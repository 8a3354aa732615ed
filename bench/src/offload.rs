//! The host's cost for a packet whose prefix is already made, against doing everything itself.
//!
//! The tester plays the card on the same core, so the loop's rate does not tell. The kernel's own
//! timing of the router's program does, less that of a bare redirect, which has the same overhead.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, value_parser};
use serde_json::{Value, json};

use crate::contender::{Contender, Kind};
use crate::forward::{Case, Scenario};
use crate::host_half::with_host_half;
use crate::report::Report;
use crate::rig::Rig;
use crate::summary::Summary;
use crate::traffic::{Family, Traffic};
use crate::turns;

const TURN: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct Settings {
    /// How many turns each contender gets
    #[arg(long, default_value_t = 31, value_parser = value_parser!(u32).range(1..=1000))]
    rounds: u32,
}

pub fn run(settings: &Settings) -> Result<Report> {
    let mut split = Rig::new(Traffic::USUAL.prefixes)?;
    let mut results = Vec::new();
    with_host_half(&split.router.clone(), None, |card| {
        split.play_nic(card.tag)?;
        for family in [Family::Ipv4, Family::Ipv6] {
            results.push(compare(&split, family, settings.rounds)?);
        }
        Ok(())
    })?;
    Ok(Report::of_values(results))
}

fn compare(split: &Rig, family: Family, rounds: u32) -> Result<Value> {
    let case = Case { family, ..Case::of(Scenario::Router) };
    let (fused, bare) = (Contender::new(Kind::SHUNT, case)?, Contender::new(Kind::Ceiling, case)?);
    let traffic = case.traffic();
    let samples = turns::rounds(rounds, || {
        let whole = 1e9 / fused.rate(TURN)?;
        let _timing = shunt_loader::time_programs()?;
        let overhead = program_time(&bare.rig, &traffic)?;
        Ok((
            whole,
            program_time(&fused.rig, &traffic)? - overhead,
            program_time(split, &traffic)? - overhead,
        ))
    })?;
    let of = |figure: fn(&(f64, f64, f64)) -> f64| Summary::of(samples.iter().map(figure));
    println!("{}: the host's program, in ns a packet beyond a bare redirect", family.name());
    let (fused, split) = (of(|sample| sample.1), of(|sample| sample.2));
    println!("  everything on the host   {fused}\n  the prefix already made  {split}");
    println!(
        "  offload saves {:.0}% of that, and {:.0}% of the loop's whole cost",
        of(|&(_, fused, split)| 100.0 * (fused - split) / fused).median,
        of(|&(whole, fused, split)| 100.0 * (fused - split) / whole).median,
    );
    Ok(json!({ "family": family, "all_on_host": fused, "prefix_made": split }))
}

fn program_time(rig: &Rig, traffic: &Traffic) -> Result<f64> {
    rig.program_time(|| rig.measure(traffic, TURN).map(drop))
}
