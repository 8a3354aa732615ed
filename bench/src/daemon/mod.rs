//! What the daemon costs, and how soon it follows a change.

mod reactions;
mod rules;
mod table;

use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum, value_parser};

use crate::report::{Figure, Report};
use crate::routes::MAX_ROUTES;

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// From each kind of change until `shunt sync` returns
    Reactions,
    /// Start, memory and idle load with a full routing table
    Table,
    /// Time and memory for taking in new rules, and idle load with a large ipset
    Rules,
}

#[derive(Args)]
pub struct Settings {
    /// What to measure, with commas
    #[arg(value_enum, value_delimiter = ',', default_value = "reactions,table,rules")]
    part: Vec<Part>,
    /// How often each change is made and undone
    #[arg(long, default_value_t = 15, value_parser = value_parser!(u32).range(1..=1000))]
    rounds: u32,
    /// The size of the full table
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u32).range(0..=MAX_ROUTES.into()))]
    routes: u32,
    /// The sizes of the rule sets whose loading is timed
    #[arg(long, value_delimiter = ',', default_value = "10000,100000")]
    #[arg(value_parser = value_parser!(u32).range(1..=100_000))]
    rules: Vec<u32>,
    /// How long the idle daemon is watched
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u64).range(1..=600))]
    idle_seconds: u64,
}

/// Prints it too.
fn cost(name: String, value: Option<f64>, unit: &'static str, target: Option<f64>) -> Figure {
    let shown = value.map_or("NOT FAST".into(), |value| format!("{value:.2}"));
    Figure::new(name, value, unit, target).printed(&shown)
}

pub fn run(settings: &Settings) -> Result<Report> {
    let idle = Duration::from_secs(settings.idle_seconds);
    let mut costs = Vec::new();
    for part in &settings.part {
        costs.extend(match part {
            Part::Reactions => reactions::measure(settings.rounds)?,
            Part::Table => table::measure(settings.routes, idle)?,
            Part::Rules => rules::measure(&settings.rules, idle)?,
        });
        println!();
    }
    Report::of_figures(&costs)
}
