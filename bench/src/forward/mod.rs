//! Forwarding by shunt, Linux and their peers, in the closed loop.

mod axes;
mod case;
mod outcome;
mod plot;
mod scenario;
mod stacks;
mod targets;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;

use self::axes::Axes;
pub use self::case::Case;
use self::outcome::Outcome;
pub use self::scenario::Scenario;
use crate::contender::{Contender, Hook, Kind, Offload};
use crate::report::{CLOSED_LOOP, Report};
use crate::turns::{self, Turns};

#[derive(Args)]
pub struct Settings {
    /// What to measure, with commas [default: everything]
    #[arg(value_enum, value_delimiter = ',')]
    scenario: Vec<Scenario>,
    /// A shunt contends for each of these hooks
    #[arg(long, value_enum, value_delimiter = ',', default_value = "xdp")]
    hook: Vec<Hook>,
    /// And for each of these modes
    #[arg(long, value_enum, value_delimiter = ',', default_value = "off")]
    offload: Vec<Offload>,
    #[command(flatten)]
    turns: Turns,
    /// Also draw the rates in this SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    axes: Axes,
}

pub fn run(settings: &Settings) -> Result<Report> {
    settings.plot.iter().try_for_each(|path| crate::report::check_writable(path))?;
    let mut absent = Vec::new();
    for kind in [Kind::Flowtable, Kind::XdpForward] {
        if let Some(reason) = kind.missing()? {
            println!("Left out: {kind}, since {reason}.");
            absent.push(kind);
        }
    }
    let cases = settings.axes.cases(&settings.scenario);
    let mut outcomes = Vec::new();
    for (number, &case) in (1..).zip(&cases) {
        println!("\n[{number}/{}] {case}", cases.len());
        if let Some(reason) = case.obstacle()? {
            println!("  not measured: {reason}");
            continue;
        }
        let outcome = compare(case, &absent, settings)?;
        print!("{outcome}");
        outcomes.push(outcome);
    }
    ensure!(!outcomes.is_empty(), "none of these cases can be measured");
    println!("\n{CLOSED_LOOP}");
    settings.plot.iter().try_for_each(|path| plot::draw(&outcomes, path))?;
    Report::new(&outcomes, outcomes.iter().all(|outcome| outcome.met))
}

fn compare(case: Case, absent: &[Kind], settings: &Settings) -> Result<Outcome> {
    let shunts = Vec::from_iter(settings.hook.iter().flat_map(|&hook| {
        settings.offload.iter().map(move |&offload| Kind::Shunt { hook, offload, monitors: true })
    }));
    let mut targets = targets::of(case);
    targets.retain(|target| shunts.contains(&Kind::SHUNT) && !absent.contains(&target.kind));

    let peers = case.peers().filter(|kind| !absent.contains(kind));
    let kinds = peers.chain([Kind::Linux]).chain(shunts).chain([Kind::Ceiling]);
    let bases = targets.iter().filter_map(|target| Some((target.kind, target.base?)));
    let entrants = kinds.map(|kind| (kind, case)).chain(bases);
    let contenders =
        entrants.map(|(kind, case)| Contender::new(kind, case)).collect::<Result<Vec<_>>>()?;
    let rates = turns::alternate(&contenders, settings.turns.rounds, |one| {
        one.rate(settings.turns.length())
    })?;
    Outcome::of(case, &contenders, &rates, &targets)
}
