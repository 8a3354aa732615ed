//! What a custom stage takes from the forwarding rate.
//!
//! One router has the stage and lacks it in turn, since two routers differ by more than it costs.

use std::fs;

use anyhow::Result;
use clap::Args;
use serde::Serialize;

use crate::contender::{Contender, Kind};
use crate::forward::{Case, Scenario};
use crate::instance::shunt;
use crate::report::{CLOSED_LOOP, Report};
use crate::summary::{Summary, verdict};
use crate::turns::{self, Turns};

const EMPTY: &str = "#include <shunt_stage.h>\nSHUNT_STAGE(packet) { return SHUNT_PASS; }\n";
const MOST_PERCENT: f64 = 2.0;

#[derive(Args)]
pub struct Settings {
    #[command(flatten)]
    turns: Turns,
}

#[derive(Serialize)]
struct Row {
    stage: String,
    percent: Summary,
    nanoseconds: Summary,
}

pub fn run(settings: &Settings) -> Result<Report> {
    let router = Contender::new(Kind::SHUNT, Case::of(Scenario::Router))?;
    let folder = tempfile::tempdir()?;
    let [source, object] = ["empty.c", "empty.o"].map(|name| folder.path().join(name));
    fs::write(&source, EMPTY)?;
    shunt(
        &router.rig.router,
        &format!("stage build {} -o {}", source.display(), object.display()),
    )?;
    let empty = |at| (format!("empty, at {at}"), format!("{} --at {at}", object.display()));
    let shipped =
        ["acl", "amplification", "protocols", "dscp"].map(|name| (name.into(), name.into()));

    println!("{:20}{:>24}{:>24}", "stage", "% of the rate", "ns a packet");
    let mut rows: Vec<Row> = Vec::new();
    for (stage, arguments) in ["start", "middle", "end"].map(empty).into_iter().chain(shipped) {
        let costs = compare(&router, &arguments, settings)?;
        let percent =
            Summary::of(costs.iter().map(|(without, with)| 100.0 * (1.0 - without / with)));
        let nanoseconds = Summary::of(costs.iter().map(|(without, with)| with - without));
        let target = format!("  under {MOST_PERCENT}%: {}", verdict(percent.median < MOST_PERCENT));
        println!(
            "{stage:20}{percent:>24}{nanoseconds:>24}{}",
            if rows.is_empty() { &target } else { "" }
        );
        rows.push(Row { stage, percent, nanoseconds });
    }
    println!("{CLOSED_LOOP}");
    router.check_paths()?;
    Report::new(&rows, rows[0].percent.median < MOST_PERCENT)
}

/// For each round, the loop's nanoseconds a packet without the stage and with it.
fn compare(router: &Contender, arguments: &str, settings: &Settings) -> Result<Vec<(f64, f64)>> {
    let cost_after = |command: &str| {
        shunt(&router.rig.router, command)?;
        anyhow::Ok(1e9 / router.rate(settings.turns.length())?)
    };
    let round = || {
        let with = cost_after(&format!("stage add {arguments} --name measured"))?;
        Ok((cost_after("stage remove measured")?, with))
    };
    turns::rounds(settings.turns.rounds, round)
}
