//! Where a plan has put a custom stage, and whether that is what was asked for.

use crate::engine::BELOW;
use crate::graph::Port;
use crate::placement::{Attach, Hook, InterfacePlan, Place, Stage};
use crate::stages::{Custom, Placing, Position, Run};
use crate::{Error, Graph, Plan, Result};

const NIC: &str = "nic";
const OVERTAKES: &str = "it needs XDP, and would overtake the rules or stages on TC there";

/// For each interface that it names, or else each that it should be on.
pub fn of(stage: &Custom, graph: &Graph, plan: &Plan) -> Vec<Run> {
    let run = |(port, plan): (&Port, &InterfacePlan)| {
        let (place, reason) =
            match plan.stages.iter().find(|placed| placed.stage == Stage::of(stage)) {
                Some(placed) => {
                    (if placed.place == Place::Nic { NIC } else { "host" }, placed.reason.clone())
                }
                None => (Run::NOWHERE, why_not(stage, graph, port, plan)?),
            };
        Some(Run { interface: plan.name.clone(), place: place.into(), reason })
    };
    let absent =
        stage.devices.iter().filter(|name| graph.position(name).is_err()).map(|name| Run {
            interface: name.clone(),
            place: Run::NOWHERE.into(),
            reason: "there is no such interface for now".into(),
        });
    graph.ports.iter().zip(&plan.interfaces).filter_map(run).chain(absent).collect()
}

/// `None` where it is not expected.
fn why_not(stage: &Custom, graph: &Graph, port: &Port, plan: &InterfacePlan) -> Option<String> {
    let is_named = stage.devices.contains(&plan.name);
    let is_implied = stage.devices.is_empty() && plan.selected;
    let lacks_xdp = stage.needs_xdp && port.hook == Some(Hook::Tc);
    let master = port.link.master.and_then(|master| graph.port_of(master));
    let runs_above = master.is_some_and(|master| master.stages.contains(&Stage::of(stage)));
    if runs_above || !(is_named || (is_implied && (lacks_xdp || plan.attach == Attach::Failed))) {
        return None;
    }
    Some(match &plan.left_to_linux {
        _ if lacks_xdp && port.is_policed() && port.link.could_run_xdp() => OVERTAKES.into(),
        _ if lacks_xdp => format!(
            "it needs XDP, which its driver ({}) lacks, or refuses at an MTU of {}",
            port.link.driver.name, port.link.mtu
        ),
        _ if port.stages.contains(&Stage::Consume) => "it is a mirror port".into(),
        Some(why) => why.detail.clone(),
        None => BELOW.into(),
    })
}

/// A new stage must run wherever it was meant to.
pub fn require(stage: &Custom, graph: &Graph, plan: &Plan) -> Result<()> {
    let runs = of(stage, graph, plan);
    let name = &stage.name;
    let is_insisted = !stage.devices.is_empty()
        || stage.needs_xdp
        || runs.iter().all(|run| run.place == Run::NOWHERE);
    for Run { interface, place, reason } in runs {
        let (verb, remedy) = match place.as_str() {
            Run::NOWHERE if !is_insisted => continue,
            Run::NOWHERE if reason == OVERTAKES => {
                ("run on", "--dev with another port, or shunt run --hook xdp")
            }
            Run::NOWHERE => ("run on", "--dev with a port that shunt plan shows with a hook"),
            NIC => continue,
            _ if stage.place == Placing::Nic => ("run on the NIC of", "--place auto"),
            _ => continue,
        };
        return Err(Error::remediable(
            format!("stage {name} cannot {verb} {interface}: {reason}"),
            remedy,
        ));
    }
    Ok(())
}

pub fn warnings(stage: &Custom, runs: &[Run], graph: &Graph, plan: &Plan) -> Vec<String> {
    let forwards = |name: &String| {
        let plan = plan.interfaces.iter().find(|plan| plan.name == *name);
        plan.is_some_and(|plan| {
            [Stage::Bridge, Stage::RouteIpv4, Stage::RouteIpv6]
                .into_iter()
                .any(|stage| plan.place_of(stage) == Some(Place::Host))
        })
    };
    let of_run = |Run { interface, place, reason }: &Run| match place.as_str() {
        Run::NOWHERE if reason == OVERTAKES => {
            Some(format!("it does not run on {interface}: {reason}; shunt stop frees that hook"))
        }
        Run::NOWHERE => Some(format!("it does not run on {interface}: {reason}")),
        NIC => None,
        _ => (stage.place == Placing::Nic)
            .then(|| format!("it runs on the host for {interface}: {reason}")),
    };
    let mut warnings = Vec::from_iter(runs.iter().filter_map(of_run));
    let is_overtaken = |port: &&Port| {
        port.hook == Some(Hook::Tc)
            && port.stages.contains(&Stage::of(stage))
            && port.link.tc.foreign().next().is_some()
    };
    warnings.extend(graph.ports.iter().filter(is_overtaken).map(|port| {
        format!("tc filters on {} come first, and it sees only what they pass on", port.link.name)
    }));
    if runs.is_empty() {
        warnings.push("no interface has it for now".into());
    } else if stage.at != Position::Start && !runs.iter().any(|run| forwards(&run.interface)) {
        warnings.push(format!(
            "at {} it sees only the fast path, which has no traffic from its interfaces for now",
            stage.at
        ));
    }
    warnings
}
