//! What each built-in stage costs: the difference between two routers, one of which lacks it.

use anyhow::{Context, Result};
use serde_json::json;

use crate::contender::{Contender, Hook, Kind, Offload};
use crate::forward::{Case, Scenario};
use crate::instance::shunt;
use crate::instance::status;
use crate::report::{CLOSED_LOOP, Report};
use crate::summary::Summary;
use crate::traffic::Family;
use crate::turns::{self, Turns};

const BARE: &str = "bare redirect";
const ROUTE: &str = "parse, hash, route";
const METRICS: &str = "counters and sketch";
const FILTER: &str = "filter, 100 rules";
const MIDDLEBOX: &str = "middlebox, one rule";

/// Each step's name, that of the step that it adds to, and its router.
fn steps() -> [(&'static str, &'static str, Kind, Case); 11] {
    let shunt = |hook, offload, monitors| Kind::Shunt { hook, offload, monitors };
    let (router, blind) = (Case::of(Scenario::Router), shunt(Hook::Xdp, Offload::Off, false));
    [
        (BARE, BARE, Kind::Ceiling, router),
        (ROUTE, BARE, blind, router),
        ("the same for IPv6", BARE, blind, Case { family: Family::Ipv6, ..router }),
        ("parse, hash, bridge", BARE, blind, Case::of(Scenario::Bridge)),
        (METRICS, ROUTE, Kind::SHUNT, router),
        (FILTER, METRICS, Kind::SHUNT, Case::of(Scenario::Gateway)),
        ("conntrack and NAT", FILTER, Kind::SHUNT, Case::of(Scenario::Nat)),
        ("a bridge on each side", METRICS, Kind::SHUNT, Case::of(Scenario::BridgeRouter)),
        (MIDDLEBOX, METRICS, Kind::SHUNT, router),
        ("prefix, emulated NIC", METRICS, shunt(Hook::Xdp, Offload::Emulated, true), router),
        ("TC in place of XDP", METRICS, shunt(Hook::Tc, Offload::Off, true), router),
    ]
}

pub fn run(turns: &Turns) -> Result<Report> {
    let steps = steps();
    let mut routers = Vec::new();
    for (name, _, kind, case) in steps {
        let router = Contender::new(kind, case)?;
        if name == MIDDLEBOX {
            shunt(&router.rig.router, "rule enable in0")?;
            shunt(&router.rig.router, "rule add udp-dport 9 accept")?;
        }
        routers.push(router);
    }
    let times =
        turns::alternate(&routers, turns.rounds, |one| Ok(1e9 / one.rate(turns.length())?))?;
    routers.iter().try_for_each(Contender::check_paths)?;
    let sizes = routers.iter().map(instructions).collect::<Result<Vec<_>>>()?;

    println!(
        "{:24}{:24}{:>22}{:>14}{:>10}",
        "stage", "added to", "ns a packet", "instructions", "in all"
    );
    let mut rows = Vec::new();
    for (own, &(stage, base, ..)) in steps.iter().enumerate().skip(1) {
        let other = steps.iter().position(|step| step.0 == base).context("a step has no base")?;
        let added =
            Summary::of(times[own].iter().zip(&times[other]).map(|(own, other)| own - other));
        let (size, growth) = (sizes[own], sizes[own] - sizes[other]);
        println!("{stage:24}{base:24}{:>22}{growth:>+14}{size:>10}", added.to_three_digits());
        rows.push(json!({
            "stage": stage, "added_to": base, "nanoseconds": added,
            "instructions_added": growth, "instructions": size,
        }));
    }
    println!(
        "Instructions are those of the whole program, as the verifier left it.\n{CLOSED_LOOP}"
    );
    Ok(Report::of_values(rows))
}

fn instructions(router: &Contender) -> Result<i64> {
    if router.kind == Kind::Ceiling {
        return Ok(0);
    }
    let status = status(&router.rig.router)?;
    let ingress =
        status["interfaces"].as_array().into_iter().flatten().find(|one| one["name"] == "in0");
    ingress.and_then(|one| one["instructions"].as_i64()).context("in0 has no program")
}
