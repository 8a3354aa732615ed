//! The container benchmark: default flags, real sockets.

mod arrivals;
mod cluster;
mod sockets;

use anyhow::Result;
use clap::{Args, value_parser};
use serde_json::{Value, json};

use self::cluster::{Cluster, Pod};
use self::sockets::{Load, Servers};
use crate::paths::Paths;
use crate::report::Report;
use crate::summary::{Summary, verdict};
use crate::turns;

const ARRIVAL_MILLISECONDS: f64 = 100.0;

#[derive(Args)]
pub struct Settings {
    /// How many turns of a second Linux and shunt each get
    #[arg(long, default_value_t = 9, value_parser = value_parser!(u32).range(1..=100))]
    rounds: u32,
    /// How many pods join one node
    #[arg(long, default_value_t = 250, value_parser = value_parser!(u8).range(1..=250))]
    pods: u8,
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

pub fn run(settings: &Settings) -> Result<Report> {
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

    Ok(Report::of_values(results))
}

fn compare(sides: [&Side; 2], load: Load, place: &str, rounds: u32) -> Result<Value> {
    let paths = || Paths::of_all(sides[1].cluster.nodes.iter());
    let before = paths()?;
    let rates = turns::alternate(&sides, rounds, |side| load.measure(&side.client, &side.server))?;
    let fast_share = paths()?.since(before).fast_share();
    let [linux, shunt] = [0, 1].map(|side| Summary::of(rates[side].clone()));
    let times_linux = turns::ratio(&rates[1], &rates[0]);
    let (name, target) = load.describe();
    let met = times_linux.median >= target;
    println!("{name}, {place}\n  Linux {linux}, shunt {shunt}: {times_linux} x Linux");
    println!("  {:.0}% fast; target: {target}x Linux: {}\n", fast_share * 100.0, verdict(met));
    Ok(json!({
        "load": load, "place": place, "linux": linux, "shunt": shunt,
        "times_linux": times_linux, "fast_share": fast_share, "met": met,
    }))
}
