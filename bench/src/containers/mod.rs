//! The container benchmark: default flags, real sockets.

mod arrivals;
mod cluster;
mod sockets;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use indicatif::ProgressBar;
use serde_json::{Value, json};

use self::cluster::{Cluster, Pod};
use self::sockets::{Load, Servers};
use crate::paths::Paths;
use crate::summary::{Summary, verdict};

const ARRIVAL_MILLISECONDS: f64 = 100.0;

#[derive(Args)]
pub struct Settings {
    /// How many turns of a second Linux and shunt each get
    #[arg(long, default_value_t = 9, value_parser = value_parser!(u32).range(1..=100))]
    rounds: u32,
    /// How many pods join one node
    #[arg(long, default_value_t = 250, value_parser = value_parser!(u8).range(1..=250))]
    pods: u8,
    /// Also write the results to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

struct Side {
    _servers: Servers,
    client: Pod,
    server: Pod,
    cluster: Cluster,
}

impl Side {
    fn new(server_node: u8) -> Result<Self> {
        let cluster = Cluster::new()?;
        let (client, server) = (cluster.add_pod(0, 2)?, cluster.add_pod(server_node, 3)?);
        Ok(Self { _servers: Servers::start(&server)?, client, server, cluster })
    }
}

pub fn run(settings: &Settings) -> Result<()> {
    let mut results = Vec::new();
    for (server_node, place) in [(0, "on one node"), (1, "across two nodes")] {
        let (linux, mut shunt) = (Side::new(server_node)?, Side::new(server_node)?);
        shunt.cluster.accelerate()?;
        for load in Load::ALL {
            results.push(compare([&linux, &shunt], load, place, settings.rounds)?);
        }
    }

    let times = arrivals::measure(settings.pods)?;
    let (usual, worst) = (Summary::of(times.clone()), times.into_iter().fold(0.0, f64::max));
    let met = worst <= ARRIVAL_MILLISECONDS;
    println!(
        "{} new pods are each accelerated after {usual} ms, at worst {worst:.0}",
        settings.pods
    );
    println!("  target: {ARRIVAL_MILLISECONDS} ms: {}\n\nMedians and quartiles.", verdict(met));
    results
        .push(json!({ "pods": settings.pods, "milliseconds": usual, "worst": worst, "met": met }));

    if let Some(path) = &settings.json {
        fs::write(path, serde_json::to_string_pretty(&results)? + "\n")
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    ensure!(results.iter().all(|result| result["met"] == true), "a target was missed");
    Ok(())
}

fn compare(sides: [&Side; 2], load: Load, place: &str, rounds: u32) -> Result<Value> {
    let paths = || Paths::of_all(sides[1].cluster.nodes.iter());
    let before = paths()?;
    let progress = ProgressBar::new(rounds.into());
    let round = |_| {
        let [linux, shunt] = sides.map(|side| load.measure(&side.client, &side.server));
        Ok([linux?, shunt?])
    };
    let rates: Vec<[f64; 2]> = progress.wrap_iter(0..rounds).map(round).collect::<Result<_>>()?;
    progress.finish_and_clear();
    let fast_share = paths()?.since(before).fast_share();
    let [linux, shunt] = [0, 1].map(|side| Summary::of(rates.iter().map(|round| round[side])));
    let times_linux = Summary::of(rates.iter().map(|[linux, shunt]| shunt / linux));
    let (name, target) = load.describe();
    let met = times_linux.median >= target;
    println!("{name}, {place}\n  Linux {linux}, shunt {shunt}: {times_linux} x Linux");
    println!("  {:.0}% fast; target: {target}x Linux: {}\n", fast_share * 100.0, verdict(met));
    Ok(json!({
        "load": load, "place": place, "linux": linux, "shunt": shunt,
        "times_linux": times_linux, "fast_share": fast_share, "met": met,
    }))
}
