//! Sleeping beside busy polling: throughput as the work of a request grows, and processor time
//! and latency as the load does.

use std::env;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::{Pid, Signal, setpriority_process};
use serde_json::{Value, json};

use super::client::{Connection, PATIENCE, Page};
use super::link::Receiving;
use super::site::Site;
use super::{Scenario, handler};
use crate::summary::Summary;
use crate::turns::alternate;

const PACED_BOUND: usize = 1_000;
const PACED_TURN: Duration = Duration::from_millis(300);
const PACED_CONNECTIONS: usize = 64;

/// By trial division, to check the server's sieve.
fn page(bound: usize) -> Page {
    let is_prime = |number: &usize| (2..=number.isqrt()).all(|by| !number.is_multiple_of(by));
    let body = handler::describe((2..bound).filter(is_prime));
    Page { target: format!("/{bound}"), body, closes: false }
}

/// It is left stopped, since one that polls would take the core in the other's turn.
fn start(name: &'static str, options: &[&str]) -> Result<Site> {
    let site = Site::start(name, Receiving::Napi, &page(PACED_BOUND), |link, _| {
        let mut command = link.server_command(env::current_exe()?);
        command.args(["serve-primes", &link.device]).args(options);
        Ok(command)
    })?;
    // Like the interrupt that it stands for, it must not wait for a thread that never sleeps.
    if let Some(thread) = site.napi_thread {
        setpriority_process(Pid::from_raw(thread as i32), -20)?;
    }
    site.signal(Signal::STOP)?;
    Ok(site)
}

fn awake<T>(site: &Site, job: impl FnOnce() -> Result<T>) -> Result<T> {
    site.signal(Signal::CONT)?;
    let outcome = job();
    site.signal(Signal::STOP)?;
    outcome
}

/// Returns the median of the microseconds from when a request was due until its answer.
fn pace(connections: &mut [Connection], page: &Page, load: u32) -> Result<f64> {
    let (began, count) = (Instant::now(), (PACED_TURN * load).as_secs() as usize);
    let due = |request: usize| began + Duration::from_secs(request as u64 + 1) / load;
    let (mut asked, mut delays) = (0, Vec::with_capacity(count));
    while delays.len() < count {
        let (now, answered, width) = (Instant::now(), delays.len(), connections.len());
        ensure!(now < began + PACED_TURN + PATIENCE, "the server does not answer");
        if asked < count.min(answered + width) && due(asked) <= now {
            connections[asked % width].ask(page)?;
            asked += 1;
        }
        if answered < asked && connections[answered % width].answer(page)?.is_some() {
            delays.push(due(answered).elapsed().as_secs_f64() * 1e6);
        }
    }
    Ok(Summary::of(delays).median)
}

/// The percentage of a core, the latency, and the rate that was reached.
fn paced_turn(site: &Site, page: &Page, load: u32) -> Result<[f64; 3]> {
    let open = |_| {
        let mut connection = Connection::open(None)?;
        connection.fetch(page)?;
        connection.stream.set_nonblocking(true)?;
        Ok(connection)
    };
    let mut connections: Vec<_> =
        site.link.as_client(|| (0..PACED_CONNECTIONS).map(open).collect::<Result<_>>())?;
    let (latency, spent) = site.meter(|| pace(&mut connections, page, load))?;
    // The core's own count is too coarse for light loads.
    let percent = spent.threads / spent.wall * 100.0;
    Ok([percent, latency, (PACED_TURN * load).as_secs_f64() / spent.wall])
}

pub fn compare(bounds: &[u32], loads: &[u32], rounds: u32) -> Result<Value> {
    let sites = [start("sleeping", &[])?, start("busy polling", &["--busy-poll"])?];
    let names = sites.each_ref().map(|site| site.name);

    println!("The primes below N for each request, in thousands of requests a second");
    println!("  {:>8}{:>26}{:>26}", "N", names[0], names[1]);
    let mut by_bound = Vec::new();
    for &bound in bounds {
        let page = page(bound as usize);
        let turn = |site: &Site| awake(site, || Ok(site.load(&page)?.0.rate() / 1e3));
        let turns = alternate(&sites, rounds, turn)?;
        let [sleeping, busy] = [0, 1].map(|site| Summary::of(turns[site].clone()));
        println!("  {bound:8}{sleeping:>26}{busy:>26}");
        by_bound.push(json!({ "bound": bound, "sleeping": sleeping, "busy_polling": busy }));
    }

    println!("\nThe same for N = {PACED_BOUND}, at an even pace");
    println!(
        "  {:>10}  {:14}{:>10}{:>26}{:>30}",
        "requests/s", "", "reached", "% of a core", "median latency, us"
    );
    let (page, mut by_load) = (page(PACED_BOUND), Vec::new());
    for &load in loads {
        let turn = |site: &Site| awake(site, || paced_turn(site, &page, load));
        for (name, own) in names.iter().zip(alternate(&sites, rounds, turn)?) {
            let [percent, latency, reached] =
                [0, 1, 2].map(|figure| Summary::of(own.iter().map(|turn| turn[figure])));
            println!("  {load:10}  {name:14}{:10.0}{percent:>26}{latency:>30}", reached.median);
            by_load.push(json!({
                "load": load, "contender": name, "reached": reached,
                "cpu_percent": percent, "latency_microseconds": latency,
            }));
        }
    }
    println!();
    Ok(json!({ "scenario": Scenario::Primes, "by_bound": by_bound, "by_load": by_load }))
}
