//! Gives each port the stages that its frames can meet, in the kernel's order.

use shunt_nic::Profile;

use super::{Graph, Obstacle, Port, Wishes, routing};
use crate::placement::{Hook, Stage};
use crate::snapshot::{Layer, Link};
use crate::stages::{Custom, Position};
use crate::{Family, Snapshot};

pub fn add(snapshot: &Snapshot, graph: &mut Graph, wishes: &Wishes) {
    let [by_xdp, by_tc] = [Hook::Xdp, Hook::Tc].map(|hook| exits(graph, hook));
    for index in 0..graph.ports.len() {
        let port = &graph.ports[index];
        let Some(hook) = port.hook else { continue };
        if graph.monitoring.mirrors.contains(&port.link.name) {
            let stages = [graph.monitoring.stages(hook, false), vec![Stage::Consume]].concat();
            graph.ports[index].stages = stages;
            continue;
        }
        let above = graph.stacks.above(snapshot, &port.link);
        let above: Vec<&Port> =
            above.iter().filter_map(|link| graph.port_of(link.ifindex)).collect();
        let idle = why_idle(graph, port, &above);
        // A bond's program sees its members' frames.
        let master = port.link.master.and_then(|master| graph.port_of(master));
        let is_seen_above = master.is_some_and(|master| master.hook.is_some());
        let is_policed = wishes.middlebox.covers(&port.link);
        let server = wishes.servers.get(&port.link.ifindex).filter(|_| hook == Hook::Xdp);
        let runs_on = |port: &Port, stage: &Custom| {
            port.hook.is_some_and(|hook| hook == Hook::Xdp || !stage.needs_xdp)
                && wishes.staging.wanted_on(&port.link).any(|wanted| wanted == stage)
        };
        let may_run = |stage: &&Custom| {
            runs_on(port, stage) && !master.is_some_and(|master| runs_on(master, stage))
        };
        let custom = Vec::from_iter(wishes.staging.wanted_on(&port.link).filter(may_run));
        let custom_at =
            |at| custom.iter().filter(move |stage| stage.at == at).map(|stage| Stage::of(stage));
        let is_bound = is_policed || server.is_some() || !custom.is_empty();
        let is_only_watched =
            idle.is_some() && graph.monitoring.everywhere && !is_seen_above && !is_bound;
        let hook = if is_only_watched && spares_xdp(&port.link, wishes) { Hook::Tc } else { hook };
        let is_shielded = server.is_some_and(|server| !server.filtered.is_empty());
        // A rule may change the source that the firewall is to see; and a card has room for one such stage.
        let blocklist = if is_policed || is_shielded || !custom.is_empty() {
            Vec::new()
        } else {
            blocklist(snapshot, graph, port)
        };
        let mut stages = graph.monitoring.stages(hook, !blocklist.is_empty());
        custom_at(Position::Start).for_each(|stage| add_early(&mut stages, stage));
        // On a card, these two would come before custom stages.
        let is_first = custom_at(Position::Start).next().is_none();
        if is_policed && wishes.middlebox.has_nic_rules && hook == Hook::Xdp && is_first {
            add_early(&mut stages, Stage::ExactRules);
        }
        stages.extend(is_policed.then_some(Stage::Middlebox));
        if is_shielded && is_first {
            add_early(&mut stages, Stage::Shield);
        }
        stages.extend(server.map(|_| Stage::Steer));
        if !wishes.middlebox.unnamed.contains(&port.link.name)
            && !server.is_some_and(|server| server.is_unnamed)
            && (custom.is_empty() || wishes.staging.selects(&port.link))
        {
            stages.extend(forwarding(snapshot, graph, &above, hook, wishes));
        }
        if custom_at(Position::Middle).next().is_some() {
            // A packet that goes to Linux would get back outer headers with the wrong checksum.
            stages.retain(|&stage| stage != Stage::Decapsulate);
            stages.extend(custom_at(Position::Middle));
        }
        if Family::ALL.iter().any(|&family| stages.contains(&Stage::route(family))) {
            stages.extend(if hook == Hook::Tc { &by_tc } else { &by_xdp });
        }
        stages.extend(custom_at(Position::End));
        let port = &mut graph.ports[index];
        (port.stages, port.blocklist, port.server) = (stages, blocklist, server.cloned());
        (port.hook, port.idle) = (Some(hook), idle.filter(|_| !is_only_watched && !is_bound));
    }
}

/// One for the NIC may overtake the sketch, but applications must see packets as they arrived.
fn add_early(stages: &mut Vec<Stage>, stage: Stage) {
    let comes_first = |earlier: &Stage| match earlier {
        Stage::Dispatch | Stage::Middlebox => true,
        Stage::Telemetry => stage != Stage::ExactRules,
        _ => false,
    };
    let sketch = stages.iter().position(|&stage| stage == Stage::Sketch);
    let place = sketch.filter(|_| !stages.iter().any(comes_first));
    stages.insert(place.unwrap_or(stages.len()), stage);
}

/// Attaching XDP resets many NICs, which a look at the traffic must not do.
fn spares_xdp(link: &Link, wishes: &Wishes) -> bool {
    let has_card = wishes.nic.or(Profile::of_driver(&link.driver.name)).is_some();
    wishes.hook == Hook::Auto
        && !has_card
        && link.own_programs()[0].is_none()
        && link.own_members().next().is_none()
}

fn routes(snapshot: &Snapshot, link: &Link, family: Family) -> bool {
    link.member.is_none() && routing::why_not_forwarding(snapshot, link, family).is_none()
}

fn forwarding(
    snapshot: &Snapshot,
    graph: &Graph,
    above: &[&Port],
    hook: Hook,
    wishes: &Wishes,
) -> Vec<Stage> {
    let any = |has: &dyn Fn(&Port) -> bool| above.iter().any(|port| has(port));
    let tunnels =
        || graph.stacks.tables.tunnels.keys().filter_map(|&ifindex| snapshot.link(ifindex));
    let is_staged = |link: &Link| {
        wishes.staging.covers(link)
            && graph.port_of(link.ifindex).is_some_and(|port| port.hook.is_some())
    };
    let unwraps = hook == Hook::Xdp
        && graph.stacks.tunnel_port != 0
        && any(&|port| routes(snapshot, &port.link, Family::Ipv4))
        && !tunnels().any(|tunnel| wishes.middlebox.covers(tunnel) || is_staged(tunnel));
    let routed = |family| {
        any(&|port| routes(snapshot, &port.link, family))
            || (unwraps && tunnels().any(|link| routes(snapshot, link, family)))
    };
    let filtered = || {
        Family::ALL.into_iter().filter(|&family| routed(family) || any(&|port| port.calls[family]))
    };
    let wanted = [
        (Stage::Vlan, any(&|port| matches!(port.link.layer, Layer::Vlan(_)))),
        (Stage::Bridge, any(&|port| port.link.bridge().is_some())),
        (Stage::Decapsulate, unwraps),
        (Stage::Conntrack, filtered().any(|family| graph.filter.tracks(family))),
        (Stage::Filter, filtered().any(|family| graph.filter.headers[family].is_some())),
        (Stage::RouteIpv4, routed(Family::Ipv4)),
        (Stage::RouteIpv6, routed(Family::Ipv6)),
    ];
    wanted.into_iter().filter_map(|(stage, is_wanted)| is_wanted.then_some(stage)).collect()
}

/// The stages for the stacked devices that a route can lead to.
fn exits(graph: &Graph, hook: Hook) -> Vec<Stage> {
    let is_open =
        |port: &&Port| Family::ALL.iter().any(|&family| port.egress_hold(hook, family).is_none());
    let stage = |port: &Port| match port.link.layer {
        Layer::Vxlan(_) if hook == Hook::Xdp => Some(Stage::Encapsulate),
        Layer::Vlan(_) => Some(Stage::VlanOut),
        Layer::Bridge(_) => Some(Stage::BridgeOut),
        _ => None,
    };
    let found: std::collections::BTreeSet<_> =
        graph.ports.iter().filter(is_open).filter_map(stage).collect();
    found.into_iter().collect()
}

fn why_idle(graph: &Graph, port: &Port, above: &[&Port]) -> Option<Obstacle> {
    let routes = |port: &Port| {
        port.link.member.is_none()
            && Family::ALL.iter().any(|&family| graph.ingress_hold(port, family).is_none())
    };
    let bridges = |port: &Port| port.link.member.is_some() && port.entry.is_empty();
    let passes_up = port.entry.is_empty() && above.iter().any(|port| routes(port) || bridges(port));
    graph.ingress_hold(port, Family::Ipv4).filter(|_| !passes_up && !routes(port)).cloned()
}

fn blocklist(snapshot: &Snapshot, graph: &Graph, port: &Port) -> Vec<usize> {
    let link = &port.link;
    // An emulated card knows its port by the address.
    let shares_address = |other: &Link| {
        other.mac == link.mac && other.ifindex != link.ifindex && other.could_run_xdp()
    };
    let is_free = |&family: &Family| {
        !graph.filter.leading_rules.is_empty()
            && link.could_run_xdp()
            && routes(snapshot, link, family)
            && graph.ingress_hold(port, family).is_none()
            // The card drops before any filter, and cannot tell a stripped tag.
            && link.tc.foreign().next().is_none()
            && super::device::hidden_tags(snapshot, link).is_none()
            && !snapshot.links.iter().any(shares_address)
    };
    Family::ALL
        .into_iter()
        .filter(is_free)
        .flat_map(|family| graph.filter.blocklist(link, family))
        .collect()
}
