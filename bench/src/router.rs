//! The router benchmark.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use indicatif::ProgressBar;
use serde::Serialize;

use crate::contender::{Contender, Kind};
use crate::paths::{MIN_FAST_SHARE, Paths};
use crate::summary::{Summary, shrunk};
use crate::traffic::{Family, MAX_PREFIXES, Traffic, Transport};

/// shunt's target, in times Linux.
const TARGET: f64 = 2.5;

#[derive(Args)]
pub struct Settings {
    #[arg(long, value_enum, value_delimiter = ',', default_value = "ipv4,ipv6")]
    family: Vec<Family>,
    #[arg(long, default_value_t = 50, value_parser = value_parser!(u32).range(1..=MAX_PREFIXES.into()))]
    prefixes: u32,
    #[arg(long, default_value_t = 1024, value_parser = value_parser!(u32).range(1..=10_000_000))]
    flows: u32,
    /// How many turns each contender gets
    #[arg(long, default_value_t = 31, value_parser = value_parser!(u32).range(1..=1000))]
    rounds: u32,
    /// The length of a turn
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u64).range(10..=10_000))]
    milliseconds: u64,
    /// Also write the results to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

#[derive(Serialize)]
struct Outcome {
    family: Family,
    prefixes: u32,
    flows: u32,
    rows: Vec<Row>,
    target: f64,
    met: bool,
}

#[derive(Serialize)]
struct Row {
    contender: String,
    mpps: Summary,
    /// Of the ratios within each round, so that the machine's drift cancels.
    times_linux: Summary,
    share_of_ceiling: f64,
}

pub fn run(settings: &Settings) -> Result<()> {
    let kinds = Kind::available();
    let contenders = kinds.iter().map(|&kind| {
        Contender::new(kind, settings.prefixes)
            .with_context(|| format!("cannot set up {}", kind.name()))
    });
    let contenders = contenders.collect::<Result<Vec<_>>>()?;

    let mut outcomes = Vec::new();
    for &family in &settings.family {
        let outcome = compare(&contenders, family, settings)?;
        print(&outcome);
        outcomes.push(outcome);
    }
    for contender in &contenders {
        let share = contender.daemon.as_ref().map(|_| Paths::read(&contender.rig.router));
        if let Some(share) = share.transpose()?.map(Paths::fast_share) {
            println!("{}: {:.3}% on the fast path", contender.kind.name(), share * 100.0);
            ensure!(share >= MIN_FAST_SHARE, "too few packets took the fast path");
        }
    }
    if !kinds.contains(&Kind::XdpForward) {
        println!("xdp-forward is not on PATH, so it was not measured.");
    }
    println!(
        "Medians and quartiles. A closed loop on one core shows cost per packet, not line rate."
    );
    if let Some(path) = &settings.json {
        fs::write(path, serde_json::to_string_pretty(&outcomes)? + "\n")
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    ensure!(outcomes.iter().all(|outcome| outcome.met), "a target was missed");
    Ok(())
}

fn compare(contenders: &[Contender], family: Family, settings: &Settings) -> Result<Outcome> {
    let Settings { prefixes, flows, rounds, .. } = *settings;
    let traffic = Traffic { family, transport: Transport::Udp, flows, first_prefix: 0, prefixes };
    let turn = Duration::from_millis(settings.milliseconds);
    let mut rates = vec![Vec::new(); contenders.len()];
    let progress = ProgressBar::new(rounds.into());
    for _ in 0..rounds {
        for (contender, rates) in contenders.iter().zip(&mut rates) {
            rates.push(contender.rig.measure(&traffic, turn).context(contender.kind.name())?);
        }
        progress.inc(1);
    }
    progress.finish_and_clear();

    let of =
        |kind| contenders.iter().zip(&rates).filter(move |(c, _)| c.kind == kind).flat_map(|c| c.1);
    let ratio = |kind, base| Summary::of(of(kind).zip(of(base)).map(|(rate, base)| rate / base));
    let row = |contender: &Contender| Row {
        contender: contender.kind.name(),
        mpps: Summary::of(of(contender.kind).map(|rate| rate / 1e6)),
        times_linux: ratio(contender.kind, Kind::Linux),
        share_of_ceiling: ratio(contender.kind, Kind::Ceiling).median,
    };
    let target = shrunk(TARGET, ratio(Kind::Ceiling, Kind::Linux).median);
    let met = ratio(Kind::SHUNT, Kind::Linux).median >= target;
    Ok(Outcome { family, prefixes, flows, rows: contenders.iter().map(row).collect(), target, met })
}

fn print(outcome: &Outcome) {
    let Outcome { prefixes, flows, target, .. } = outcome;
    let family = outcome.family.name();
    println!("{family}, 64-byte frames, {prefixes} prefixes, {flows} flows, one core");
    println!("  {:26}{:20}{:>9}  {:20}of ceiling", "", "Mpps", "ns/packet", "x Linux");
    for Row { contender, mpps, times_linux, share_of_ceiling } in &outcome.rows {
        let (cost, share) = (1e3 / mpps.median, share_of_ceiling * 100.0);
        println!("  {contender:26}{mpps:20}{cost:9.0}  {times_linux:20}{share:9.0}%");
    }
    let shrunk = if *target < TARGET {
        format!(" ({TARGET}x, shrunk with the ceiling)")
    } else {
        String::new()
    };
    let verdict = if outcome.met { "met" } else { "MISSED" };
    println!("  target for {}: {target:.2}x Linux{shrunk}: {verdict}\n", Kind::SHUNT.name());
}
