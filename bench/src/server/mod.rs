//! The HTTP server on AF_XDP, on one core, with its client on another.
//!
//! A veth receives on its sender's core, so each side's receiving is moved to its own: the client's
//! by RPS, and the server's by a pinned NAPI thread or, for nginx, also by RPS. The server's time is
//! then all that its core does: the process, XDP, softirqs, and sending as far as the client's
//! backlog, with the interrupt that announces it. That is the greater of two counts, which are both
//! shown: the time that the core was not idle, and the time that the scheduler gave to the server's
//! threads, its NAPI thread and the core's ksoftirqd. Nothing else should run meanwhile.

mod client;
mod flood;
pub mod handler;
mod idle;
mod link;
mod meter;
mod primes;
mod requests;
mod site;
mod wrk;

use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum, value_parser};
use serde::Serialize;
use serde_json::Value;

use crate::report::Report;

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Scenario {
    /// A 64-byte file, beside nginx
    KeepAlive,
    /// The same with a connection for each request
    Close,
    /// Under a UDP flood, with the filter and without
    Flood,
    /// A handler that finds primes, sleeping and with busy polling
    Primes,
    /// Processor time and memory, with no connection and with many idle ones
    Idle,
}

#[derive(Args)]
pub struct Settings {
    /// What to measure [default: everything]
    #[arg(long, value_enum, value_delimiter = ',')]
    scenario: Vec<Scenario>,
    /// How many turns of a second each contender gets
    #[arg(long, default_value_t = 7, value_parser = value_parser!(u32).range(1..=100))]
    rounds: u32,
    /// The flood's rate, in thousands of frames a second
    #[arg(long, default_value_t = 500, value_parser = value_parser!(u32).range(10..=20_000))]
    flood_kpps: u32,
    /// The numbers below which primes are found
    #[arg(long, value_delimiter = ',', default_value = "100,1000,10000,100000")]
    #[arg(value_parser = value_parser!(u32).range(1..=1_000_000))]
    bounds: Vec<u32>,
    /// The paced loads for that handler, in requests a second
    #[arg(long, value_delimiter = ',', default_value = "100,1000,10000,30000")]
    #[arg(value_parser = value_parser!(u32).range(10..=200_000))]
    loads: Vec<u32>,
    /// How many idle connections; the targets are for 100000
    #[arg(long, default_value_t = 100_000, value_parser = value_parser!(u32).range(1..=500_000))]
    connections: u32,
    /// How long the idle server is watched
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u64).range(1..=30))]
    idle_seconds: u64,
}

pub fn run(settings: &Settings) -> Result<Report> {
    let &Settings { rounds, flood_kpps, connections, idle_seconds, .. } = settings;
    let mut results: Vec<Value> = Vec::new();
    let all = settings.scenario.is_empty().then(Scenario::value_variants);
    for &scenario in all.unwrap_or(&settings.scenario) {
        results.push(match scenario {
            Scenario::KeepAlive | Scenario::Close => requests::compare(scenario, rounds)?,
            Scenario::Flood => flood::compare(f64::from(flood_kpps) / 1e3, rounds)?,
            Scenario::Primes => primes::compare(&settings.bounds, &settings.loads, rounds)?,
            Scenario::Idle => idle::measure(connections, Duration::from_secs(idle_seconds))?,
        });
    }
    println!("Medians and quartiles. Over a veth, AF_XDP copies each frame.");
    Ok(Report::of_values(results))
}
