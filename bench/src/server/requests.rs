//! Requests for a second of the server's processor, beside nginx.

use anyhow::Result;
use serde_json::{Value, json};

use super::Scenario;
use super::link::Receiving;
use super::meter::Spent;
use super::site::{self, Site};
use super::wrk::{CONNECTIONS, Report};
use crate::summary::{Summary, verdict};
use crate::turns::alternate;

const TIMES_NGINX: f64 = 2.0;

type Turn = (Report, Spent);

fn efficiency((report, spent): &Turn) -> f64 {
    report.requests as f64 / spent.processor()
}

pub fn compare(scenario: Scenario, rounds: u32) -> Result<Value> {
    let page = site::file(scenario == Scenario::Close);
    let sites = [
        Site::nginx("nginx, RPS", Receiving::Rps)?,
        Site::nginx("nginx, NAPI thread", Receiving::Napi)?,
        Site::shunt("shunt", &[])?,
    ];
    let turns = alternate(&sites, rounds, |site| site.load(&page))?;

    let manner = if page.closes { "a connection for each request" } else { "keep-alive" };
    println!("A 64-byte file, {manner}, {CONNECTIONS} connections, in thousands of requests");
    println!(
        "  {:20}{:>26}{:>26}{:>8}{:>9}  shunt over this",
        "", "a second", "a second of CPU", "core", "threads"
    );
    let (mut rows, mut least) = (Vec::new(), f64::INFINITY);
    for (site, own) in sites.iter().zip(&turns) {
        let of = |figure: fn(&Turn) -> f64| Summary::of(own.iter().map(figure));
        let (rate, per_cpu) = (of(|turn| turn.0.rate() / 1e3), of(|turn| efficiency(turn) / 1e3));
        let core = of(|(report, spent)| spent.core / report.seconds() * 100.0);
        let threads = of(|(report, spent)| spent.threads / report.seconds() * 100.0);
        // Within each round, so that the machine's drift cancels.
        let pairs = turns[2].iter().zip(own);
        let times = Summary::of(pairs.map(|(ours, theirs)| efficiency(ours) / efficiency(theirs)));
        if site.name != sites[2].name {
            least = least.min(times.median);
        }
        println!(
            "  {:20}{rate:>26}{per_cpu:>26}{:7.0}%{:8.0}%  {times}",
            site.name, core.median, threads.median
        );
        rows.push(json!({
            "contender": site.name, "thousands_a_second": rate, "thousands_a_cpu_second": per_cpu,
            "core_percent": core, "threads_percent": threads, "shunt_over_this": times,
        }));
    }
    let met = least >= TIMES_NGINX;
    println!("  target: {TIMES_NGINX:.2} over the better nginx: {}\n", verdict(met));
    Ok(json!({ "scenario": scenario, "rows": rows, "target": TIMES_NGINX, "met": met }))
}
