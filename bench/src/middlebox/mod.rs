//! The middlebox beside iptables and nftables, in the closed loop, and the time that changes take.

mod router;
mod rules;

use std::fs;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum, value_parser};
use serde::Serialize;
use serde_json::{Value, json};

use self::router::{Router, State, Tool};
use self::rules::Rules;
use crate::instance::{Daemon, shunt};
use crate::report::{CLOSED_LOOP, Report};
use crate::rig::Rig;
use crate::summary::{Summary, verdict};
use crate::traffic::{Traffic, Transport};
use crate::turns::{self, Turns};

const MOST_LOAD_SECONDS: f64 = 2.0;
const MOST_ADD_MILLISECONDS: f64 = 50.0;
const LOADS: u32 = 5;
const ADDS: u32 = 21;

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
enum Scenario {
    /// Many 5-tuple rules, against one
    Stateless,
    /// The same with connections
    Stateful,
    /// Source NAT of established UDP flows
    Nat,
    /// Rules on TCP options, against none
    Options,
    /// Rules that each have a mask of their own
    Masks,
    /// The time to load the 5-tuple rules, and to add one more
    Changes,
}

#[derive(Args)]
pub struct Settings {
    /// What to measure [default: everything]
    #[arg(long, value_enum, value_delimiter = ',')]
    scenario: Vec<Scenario>,
    /// How many 5-tuple rules; the targets are for 100000
    #[arg(long, default_value_t = 100_000, value_parser = value_parser!(u32).range(1024..=200_000))]
    rules: u32,
    /// The targets are for 1024; each has a 5-tuple rule of its own
    #[arg(long, default_value_t = 1024, value_parser = value_parser!(u32).range(1..=12_500))]
    flows: u32,
    #[command(flatten)]
    turns: Turns,
}

/// The last router's rate must be `least` times that of the one before it.
struct Contest {
    title: String,
    routers: Vec<Router>,
    least: f64,
}

fn contest(scenario: Scenario, count: u32, flows: u32) -> Result<Contest> {
    let transport =
        if scenario == Scenario::Options { Transport::TcpWithOptions } else { Transport::Udp };
    let traffic = Traffic { transport, flows, ..Traffic::USUAL };
    let state = match scenario {
        Scenario::Stateful => State::Tracked,
        Scenario::Nat => State::Translated,
        _ => State::None,
    };
    let (none, is_stateful) = (Rules::default(), state != State::None);
    let (title, rules, base, least) = match scenario {
        Scenario::Nat => ("Source NAT".into(), rules::source_nat(), None, 2.5),
        Scenario::Options => {
            let title = format!("{} rules on TCP options", rules::OPTION_RULES);
            (title, rules::options(), Some(("shunt, no rules", Tool::Shunt, none)), 0.7)
        }
        Scenario::Masks => (
            format!("{} masks", rules::MASKS),
            rules::masks(),
            Some(("Linux, no rules", Tool::Iptables, none)),
            1.0,
        ),
        _ => {
            let title = format!(
                "{count} {} 5-tuple rules",
                if is_stateful { "stateful" } else { "stateless" }
            );
            let base = ("shunt, one rule", Tool::Shunt, rules::one_tuple(is_stateful));
            (title, rules::tuples(count, &traffic, is_stateful), Some(base), 0.85)
        }
    };
    let all =
        [("iptables", Tool::Iptables, &rules), ("nftables", Tool::Nftables, &rules)].into_iter();
    let all = all.chain(base.iter().map(|(name, tool, rules)| (*name, *tool, rules))).chain([(
        "shunt",
        Tool::Shunt,
        &rules,
    )]);
    let routers = all.map(|(name, tool, rules)| Router::new(name, tool, rules, traffic, state));
    Ok(Contest { title, routers: routers.collect::<Result<_>>()?, least })
}

fn compare(scenario: Scenario, settings: &Settings) -> Result<Value> {
    let Contest { title, mut routers, least } = contest(scenario, settings.rules, settings.flows)?;
    turns::rounds(settings.turns.rounds, || {
        routers.iter_mut().try_for_each(|router| {
            let turn = router.take_turn(settings.turns.length());
            turn.with_context(|| format!("{title}: {}", router.name))
        })
    })?;
    for router in &routers {
        router.check_paths().with_context(|| format!("{title}: {}", router.name))?;
    }

    let ours = &routers[routers.len() - 1];
    let ratio = |other: &Router| turns::ratio(&ours.rates, &other.rates);
    println!("{title}, 64-byte frames, {} flows, one core", settings.flows);
    println!("  {:18}{:>10}{:>12}  shunt's rate over this", "", "Mpps", "ns/packet");
    let mut rows = Vec::new();
    for router in &routers {
        let (mpps, times) =
            (Summary::of(router.rates.iter().map(|rate| rate / 1e6)), ratio(router));
        println!("  {:18}{:10.4}{:12.0}  {times}", router.name, mpps.median, 1e3 / mpps.median);
        rows.push(json!({ "contender": router.name, "mpps": mpps, "shunt_over_this": times }));
    }
    let bases =
        &routers[if scenario == Scenario::Nat { 0 } else { routers.len() - 2 }..routers.len() - 1];
    let met = bases.iter().all(|base| ratio(base).median >= least);
    let names = Vec::from_iter(bases.iter().map(|base| format!("\"{}\"", base.name))).join(" and ");
    println!("  target: {least:.2} over {names}: {}\n", verdict(met));
    Ok(json!({ "scenario": scenario, "rows": rows, "target": least, "met": met }))
}

/// Each from the command's start to its end, by which the rules are in force.
fn time_changes(count: u32) -> Result<Value> {
    let rig = Rig::new(Traffic::USUAL.prefixes)?;
    let _daemon = Daemon::start(&rig.router, "off")?;
    let timed = |command: &str| {
        let began = Instant::now();
        shunt(&rig.router, &format!("rule {command}")).map(|_| began.elapsed().as_secs_f64())
    };
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, rules::tuples(count, &Traffic::USUAL, false).shunt)?;
    timed("enable in0")?;
    let load = |_| timed("flush").and_then(|_| timed(&format!("load {}", file.path().display())));
    let load = Summary::of((0..LOADS).map(load).collect::<Result<Vec<_>>>()?);
    let add = |port| {
        timed(&format!("add ip-saddr 13.0.0.1 ip-daddr 13.0.0.2 udp-sport 1 udp-dport {port} drop"))
    };
    let add = Summary::of(
        (0..ADDS).map(|port| add(port).map(|seconds| seconds * 1e3)).collect::<Result<Vec<_>>>()?,
    );
    let met = [load.median < MOST_LOAD_SECONDS, add.median < MOST_ADD_MILLISECONDS];
    println!("{count} rules load in {load} s; target {MOST_LOAD_SECONDS} s: {}", verdict(met[0]));
    println!(
        "One more is added in {add} ms; target {MOST_ADD_MILLISECONDS} ms: {}\n",
        verdict(met[1])
    );
    Ok(
        json!({ "scenario": Scenario::Changes, "load_seconds": load, "add_milliseconds": add, "met": met == [true; 2] }),
    )
}

pub fn run(settings: &Settings) -> Result<Report> {
    ensure!(settings.flows <= settings.rules, "--flows cannot be more than --rules");
    let wanted =
        if settings.scenario.is_empty() { Scenario::value_variants() } else { &settings.scenario };
    let measure = |&scenario: &Scenario| match scenario {
        Scenario::Changes => time_changes(settings.rules),
        _ => compare(scenario, settings),
    };
    let results: Vec<Value> = wanted.iter().map(measure).collect::<Result<_>>()?;
    println!("{CLOSED_LOOP}");
    Ok(Report::of_values(results))
}
