//! From the command line to the cases that it asks for.

use clap::{Args, ValueEnum, value_parser};

use super::{Case, Scenario, targets};
use crate::abi::MAX_LANES;
use crate::routes::MAX_ROUTES;
use crate::size::Size;
use crate::traffic::{Family, MAX_FLOWS, Sources, Transport};

/// Each takes a list, and every combination is measured.
#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Axes (lists with commas; with none, the cases that have targets)")]
pub struct Axes {
    /// [usual: ipv4]
    #[arg(long, value_enum, value_delimiter = ',')]
    family: Vec<Family>,
    /// [usual: udp]
    #[arg(long, value_enum, value_delimiter = ',')]
    transport: Vec<Transport>,
    /// 64 to 1514 bytes, or imix [usual: 64]
    #[arg(long, value_delimiter = ',')]
    size: Vec<Size>,
    /// [usual: 1024]
    #[arg(long, value_delimiter = ',', value_parser = value_parser!(u32).range(1..=MAX_FLOWS.into()))]
    flows: Vec<u32>,
    /// [usual: one]
    #[arg(long, value_enum, value_delimiter = ',')]
    sources: Vec<Sources>,
    /// [usual: 50]
    #[arg(long, value_delimiter = ',', value_parser = value_parser!(u32).range(1..=MAX_ROUTES.into()))]
    routes: Vec<u32>,
    /// Spread evenly over the routes [usual: as many as flows, up to 250 for a route]
    #[arg(long, value_delimiter = ',', value_parser = value_parser!(u32).range(1..=MAX_ROUTES.into()))]
    destinations: Vec<u32>,
    /// For the scenarios that have rules [usual: 100; mixed 10000, ipset 40]
    #[arg(long, value_delimiter = ',', value_parser = value_parser!(u32).range(0..=100_000))]
    rules: Vec<u32>,
    /// Each has a loop [usual: 1]
    #[arg(long, value_delimiter = ',', value_parser = value_parser!(u32).range(1..=MAX_LANES.into()))]
    cores: Vec<u32>,
}

impl Axes {
    pub fn cases(&self, scenarios: &[Scenario]) -> Vec<Case> {
        let scenarios = if scenarios.is_empty() { Scenario::value_variants() } else { scenarios };
        if *self == Self::default() {
            let standard = targets::standard().into_iter().map(|known| known.0);
            return standard.filter(|case| scenarios.contains(&case.scenario)).collect();
        }
        let mut cases = Vec::from_iter(scenarios.iter().map(|&scenario| Case::of(scenario)));
        vary(&mut cases, &self.family, |case, family| Case { family, ..case });
        vary(&mut cases, &self.transport, |case, transport| Case { transport, ..case });
        vary(&mut cases, &self.sources, |case, sources| Case { sources, ..case });
        vary(&mut cases, &self.routes, |case, routes| Case { routes, ..case });
        vary(&mut cases, &self.destinations, |case, count| Case {
            destinations: Some(count),
            ..case
        });
        vary(
            &mut cases,
            &self.rules,
            |case, rules| if case.rules > 0 { Case { rules, ..case } } else { case },
        );
        vary(&mut cases, &self.cores, |case, cores| Case { cores, ..case });
        vary(&mut cases, &self.flows, |case, flows| Case { flows, ..case });
        vary(&mut cases, &self.size, |case, size| Case { size, ..case });
        cases
    }
}

fn vary<T: Copy>(cases: &mut Vec<Case>, values: &[T], set: impl Fn(Case, T) -> Case) {
    if !values.is_empty() {
        let all = cases.iter().flat_map(|&case| values.iter().map(move |&value| (case, value)));
        *cases = all.map(|(case, value)| set(case, value)).collect();
        cases.dedup();
    }
}
