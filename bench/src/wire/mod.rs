//! An open loop: a DPDK generator offers frames at a rate, and counts those that come back.

mod console;
mod generator;
mod router;
mod search;
mod stand;
mod testbed;
mod testpmd;
mod workload;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum, value_parser};
use serde_json::{Value, json};

use self::generator::{Generator, Pktgen, Tool};
use self::router::Router;
use self::search::Limit;
use self::stand::{Outcome, Stand};
use self::testbed::Testbed;
use self::testpmd::Testpmd;
use self::workload::{Capture, Work};
use crate::report::Report;
use crate::size::Size;
use crate::summary::Summary;
use crate::traffic::Traffic;
use crate::turns;

/// Each takes a buffer of the generator's.
const MAX_FLOWS: i64 = 100_000;

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
enum Contender {
    Linux,
    Shunt,
}

#[derive(Args)]
pub struct Settings {
    #[arg(value_delimiter = ',', default_value = "forward,telemetry")]
    work: Vec<Work>,
    /// Two machines with real ports, in place of namespaces
    #[arg(long, value_name = "FILE")]
    testbed: Option<PathBuf>,
    /// [default: pktgen if it is on PATH]
    #[arg(long)]
    generator: Option<Tool>,
    #[arg(long, value_delimiter = ',', default_value = "linux,shunt")]
    contender: Vec<Contender>,
    /// Of forwarded frames: bytes without the FCS, or imix
    #[arg(long, value_delimiter = ',', default_value = "64")]
    size: Vec<Size>,
    #[arg(long, default_value_t = Traffic::USUAL.flows, value_parser = value_parser!(u32).range(1..=MAX_FLOWS))]
    flows: u32,
    /// The length of a trial; RFC 2544 asks for 60
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u64).range(1..=600))]
    seconds: u64,
    /// So many frames in a million may be lost
    #[arg(long, default_value_t = 0, value_parser = value_parser!(u32).range(..1_000_000))]
    loss: u32,
    /// Latency is measured at so many percent of the rate found
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u8).range(1..=100))]
    load: u8,
    /// How many searches each contender gets
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..=100))]
    rounds: u32,
}

pub fn run(settings: &Settings) -> Result<Report> {
    let testbed = settings.testbed.as_deref().map_or_else(Testbed::of_namespaces, Testbed::read)?;
    let tool = Tool::choose(settings.generator)?;
    let mut router = Router::new(&testbed.router)?;
    let mut rows = Vec::new();
    for &work in &settings.work {
        let is_forwarded = work == Work::Forward;
        let mut contenders = settings.contender.clone();
        contenders.retain(|&contender| is_forwarded || contender == Contender::Shunt);
        let sizes = if is_forwarded { &settings.size[..] } else { &[Size::LEAST] };
        for &size in sizes.iter().filter(|_| !contenders.is_empty()) {
            let what = if is_forwarded { format!("{size} frames") } else { "Telemetry".into() };
            let how = if tool == Tool::Pktgen {
                "the highest rate without loss"
            } else {
                "under full load"
            };
            println!("{what} from {}, {how}", tool.program());
            println!("  {:8}{:24}{:22}{:22}limit", "", "Mpps", "median, µs", "99th percentile");
            let outcomes =
                settings.measure(&testbed, tool, &mut router, (work, size), &contenders)?;
            for (contender, outcomes) in contenders.iter().zip(outcomes) {
                let mut row = show(*contender, &outcomes);
                (row["work"], row["generator"]) = (json!(work), json!(tool.program()));
                row["size"] = json!(is_forwarded.then_some(size));
                rows.push(row);
            }
        }
    }
    ensure!(!rows.is_empty(), "only shunt consumes telemetry");
    if rows.iter().any(|row| row["generator_was_the_limit"] == true) {
        println!("\nWhere the generator was the limit, the router can do more than this shows.");
    }
    Ok(Report::of_values(rows))
}

impl Settings {
    /// Each contender's rounds.
    fn measure(
        &self,
        Testbed { generator: side, .. }: &Testbed,
        tool: Tool,
        router: &mut Router,
        (work, size): (Work, Size),
        contenders: &[Contender],
    ) -> Result<Vec<Vec<Outcome>>> {
        let folder = tempfile::tempdir()?;
        let file = folder.path().join("frames.pcap");
        let capture = Capture::new(work, size, self.flows, router.mac)?;
        capture.write(&file)?;
        let generator: Box<dyn Generator> = match tool {
            Tool::Pktgen => Box::new(Pktgen::new(side, &file, router.mac, folder.path())?),
            Tool::Testpmd => Box::new(Testpmd::new(side, &file, capture.0.len())?),
        };
        let (span, tolerance) = (Duration::from_secs(self.seconds), f64::from(self.loss) / 1e6);
        let mut stand = Stand { router, generator, capture, work, span, tolerance };
        let load = f64::from(self.load) / 100.0;
        turns::alternate(contenders, self.rounds, |&one| {
            stand.measure(one == Contender::Shunt, load)
        })
    }
}

fn show(contender: Contender, outcomes: &[Outcome]) -> Value {
    let name = if contender == Contender::Linux { "Linux" } else { "shunt" };
    let mpps = Summary::of(outcomes.iter().map(|outcome| outcome.found.rate / 1e6));
    let times = Vec::from_iter(outcomes.iter().filter_map(|outcome| outcome.microseconds));
    let [median, tail] = [0, 1]
        .map(|at| (!times.is_empty()).then(|| Summary::of(times.iter().map(|time| time[at]))));
    let was = |limit| outcomes.iter().any(|outcome| outcome.found.limit == limit);
    let limits =
        [(Limit::Router, "router"), (Limit::Link, "link"), (Limit::Generator, "generator")];
    let limits = Vec::from_iter(limits.into_iter().filter(|one| was(one.0)).map(|one| one.1));
    let [rate, shown_median, shown_tail] =
        [Some(mpps), median, tail].map(|one| one.map_or("-".into(), Summary::to_three_digits));
    println!("  {name:8}{rate:24}{shown_median:22}{shown_tail:22}{}", limits.join(", "));
    json!({
        "contender": name,
        "mpps": mpps,
        "median": median,
        "percentile_99": tail,
        "generator_was_the_limit": was(Limit::Generator),
        "rounds": outcomes,
    })
}
