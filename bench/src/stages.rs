//! What a custom stage takes from the forwarding rate.
//!
//! One router has the stage and lacks it in turn, since two routers differ by more than it costs.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use indicatif::ProgressBar;
use serde::Serialize;

use crate::contender::{Contender, Kind, shunt};
use crate::paths::{MIN_FAST_SHARE, Paths};
use crate::summary::{Summary, verdict};
use crate::traffic::{Family, Traffic, Transport};

const PREFIXES: u32 = 50;
const TRAFFIC: Traffic = Traffic {
    family: Family::Ipv4,
    transport: Transport::Udp,
    flows: 1024,
    first_prefix: 0,
    prefixes: PREFIXES,
};
const EMPTY: &str = "#include <shunt_stage.h>\nSHUNT_STAGE(packet) { return SHUNT_PASS; }\n";
const MOST_PERCENT: f64 = 2.0;

#[derive(Args)]
pub struct Settings {
    /// How often each stage is added and removed
    #[arg(long, default_value_t = 41, value_parser = value_parser!(u32).range(1..=1000))]
    rounds: u32,
    /// The length of a turn
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u64).range(10..=2000))]
    milliseconds: u64,
    /// Also write the results to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

#[derive(Serialize)]
struct Row {
    stage: String,
    percent: Summary,
    nanoseconds: Summary,
}

pub fn run(settings: &Settings) -> Result<()> {
    let router = Contender::new(Kind::SHUNT, PREFIXES)?;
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
    println!(
        "Medians and quartiles. A closed loop on one core shows cost per packet, not line rate."
    );
    ensure!(
        Paths::read(&router.rig.router)?.fast_share() >= MIN_FAST_SHARE,
        "too few packets took the fast path"
    );
    if let Some(path) = &settings.json {
        fs::write(path, serde_json::to_string_pretty(&rows)? + "\n")
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    ensure!(rows[0].percent.median < MOST_PERCENT, "a target was missed");
    Ok(())
}

/// For each round, the loop's nanoseconds a packet without the stage and with it.
fn compare(router: &Contender, arguments: &str, settings: &Settings) -> Result<Vec<(f64, f64)>> {
    let cost_after = |command: &str| {
        shunt(&router.rig.router, command)?;
        anyhow::Ok(
            1e9 / router.rig.measure(&TRAFFIC, Duration::from_millis(settings.milliseconds))?,
        )
    };
    let round = |_| {
        let with = cost_after(&format!("stage add {arguments} --name measured"))?;
        Ok((cost_after("stage remove measured")?, with))
    };
    let progress = ProgressBar::new(settings.rounds.into());
    let costs = progress.wrap_iter(0..settings.rounds).map(round).collect();
    progress.finish_and_clear();
    costs
}
