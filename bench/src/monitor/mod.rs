//! The monitor's benchmarks.

mod accuracy;
mod applications;
mod overhead;
mod router;
mod standalone;
mod telemetry;

use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum, value_parser};

use crate::report::{CLOSED_LOOP, Figure, Report};
use crate::summary::Summary;
use crate::traffic::Traffic;

const TRAFFIC: Traffic = Traffic::USUAL;
const PREFIXES: u32 = TRAFFIC.prefixes;

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Overhead,
    Applications,
    Telemetry,
    Accuracy,
}

#[derive(Args)]
pub struct Settings {
    #[arg(
        long,
        value_enum,
        value_delimiter = ',',
        default_value = "overhead,applications,telemetry,accuracy"
    )]
    part: Vec<Part>,
    /// How many turns each contender gets; five times as many for the overhead
    #[arg(long, default_value_t = 21, value_parser = value_parser!(u32).range(1..=1000))]
    rounds: u32,
    /// The length of a turn
    #[arg(long, default_value_t = 50, value_parser = value_parser!(u64).range(10..=2000))]
    milliseconds: u64,
    /// The largest number of flows to count
    #[arg(long, default_value_t = 10_000_000, value_parser = value_parser!(u32).range(100..=10_000_000))]
    flows: u32,
}

impl Settings {
    fn turn(&self) -> Duration {
        Duration::from_millis(self.milliseconds)
    }
}

/// Prints it too.
fn percent(name: &str, summary: Summary, target: Option<f64>) -> Figure {
    Figure::new(name.into(), Some(summary.median), "%", target).printed(&summary.to_string())
}

pub fn run(settings: &Settings) -> Result<Report> {
    let mut figures = Vec::new();
    for part in &settings.part {
        figures.extend(match part {
            Part::Overhead => overhead::measure(settings)?,
            Part::Applications => applications::measure(settings)?,
            Part::Telemetry => telemetry::measure(settings)?,
            Part::Accuracy => accuracy::measure(settings)?,
        });
        println!();
    }
    println!("{CLOSED_LOOP}");
    Report::of_figures(&figures)
}
