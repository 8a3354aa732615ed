//! Where `bpf_fib_lookup` falls short of Linux's forwarding, and what makes up for it.

use ipnet::IpNet;
use shunt_helpers::{Limit, RouteTables, Source};

use super::{Graph, Obstacle, Routing, SourceCheck};
use crate::in_shell;
use crate::snapshot::{Link, Quirk, Rule};
use crate::{Family, Reason, Snapshot};

/// `ip_dst_mtu_maybe_forward()` falls back to this for a lock without a value.
const LOCKED_DEFAULT_MTU: u32 = 576;
/// How many routes or policies to name; the rest are counted.
const NAMED: usize = 10;

pub fn why_not_forwarding(snapshot: &Snapshot, link: &Link, family: Family) -> Option<Obstacle> {
    let off = |detail: &str| Obstacle::new(Reason::ForwardingOff, detail).only(family);
    let Some(conf) = link.conf[family] else { return Some(off("it is disabled")) };
    let all = snapshot.sysctls.all[family].forwarding;
    // IPv6 forwards by the global switch, but the helper insists on the link's as well.
    let scope = match family {
        Family::Ipv4 if conf.forwarding => return None,
        Family::Ipv6 if conf.forwarding && all => return None,
        _ if all => &link.name,
        _ => "all",
    };
    let switch = format!("net/{}/conf/{scope}/forwarding", family.sysctl_name());
    Some(off("forwarding is off").remedy(format!("sysctl -w {}=1", in_shell(&switch))))
}

pub fn checks(snapshot: &Snapshot, tables: &RouteTables, link: &Link, family: Family) -> Routing {
    let conf = link.conf[family].unwrap_or_default();
    let all = snapshot.sysctls.all[family];
    let has_address = || snapshot.addresses.iter().any(|&(_, ifindex)| ifindex == link.ifindex);
    // A veth drops what is too long for its far end, but not if it comes from XDP.
    let far_mtu = if link.is_veth() { link.peer.map_or(0, |peer| peer.mtu) } else { u32::MAX };
    Routing {
        mtu: conf.mtu.min(link.mtu).min(far_mtu),
        source_check: match conf.rp_filter.max(all.rp_filter) {
            0 if conf.accept_local || all.accept_local => SourceCheck::Any,
            0 => SourceCheck::Off,
            // __fib_validate_source() is strict for a link without an address.
            mode if mode == 1 || !has_address() => SourceCheck::Strict,
            _ => SourceCheck::Loose,
        },
        sends_redirects: conf.send_redirects || all.send_redirects,
        port_rules: snapshot.rules.iter().any(|rule| rule.family == family && rule.matches_ports),
        mark_rules: snapshot.rules.iter().any(|rule| rule.family == family && rule.matches_mark),
        unambiguous: snapshot.routes_are_unambiguous(family),
        opaque_multipath: snapshot.multipath_is_opaque(family),
        has_limits: tables.limits.iter().any(|(prefix, _)| Family::of(prefix.addr()) == family),
    }
}

pub fn add_obstacles_and_tables(snapshot: &Snapshot, graph: &mut Graph) {
    for rule in &snapshot.rules {
        add_rule(snapshot, rule, graph);
    }
    for family in Family::ALL.into_iter().filter(|&family| snapshot.multipath_is_opaque(family)) {
        add_multipath(snapshot, family, graph);
    }
    let own = snapshot.addresses.iter().map(|&(address, _)| IpNet::V4(address.into()));
    graph.tables.sources.extend(own.map(|address| (address, Source::OwnAddress)));
    for (&(prefix, _), &quirk) in &snapshot.routes.quirks {
        add_quirk(snapshot, prefix, quirk, graph);
    }

    if snapshot.ipsec.blocks_by_default {
        graph.everywhere.push(Obstacle::new(Reason::Ipsec, "the default IPsec policy is to block"));
    }
    for &prefix in &snapshot.ipsec.destinations {
        limit(graph, prefix, 0, Reason::Ipsec, "an IPsec policy selects it");
    }
    if let Some(more @ 1..) = graph.tables.limits.len().checked_sub(NAMED) {
        graph.partial.push(Obstacle::new(Reason::SpecialRoute, format!("{more} more like these")));
    }
}

fn add_rule(snapshot: &Snapshot, rule: &Rule, graph: &mut Graph) {
    let because = |what: &str| {
        Obstacle::new(Reason::PolicyRule, format!("rule {} {what}", rule.priority))
            .only(rule.family)
    };
    if let Some(attribute) = rule.unknown_attribute {
        graph.everywhere.push(because(&format!("has attribute {attribute}, which is not handled")));
    } else if rule.suppresses && rule.family == Family::Ipv6 {
        // fib6_rule_suppress() looks at a result that the helper's lookup does not fill in.
        graph.everywhere.push(because("suppresses routes, which bpf_fib_lookup ignores"));
    } else if rule.matches_ports && snapshot.flow_dissector {
        graph.everywhere.push(because("matches what a BPF flow dissector finds"));
    } else if rule.matches_ports {
        graph.partial.push(because("matches ports, so only whole TCP and UDP packets are fast"));
    }
}

fn add_multipath(snapshot: &Snapshot, family: Family, graph: &mut Graph) {
    let hops = &snapshot.routes.multipath_hops[family] | &snapshot.grouped_hops;
    if hops.is_empty() {
        return;
    }
    let sysctl = format!("net.{}.fib_multipath_hash_policy", family.sysctl_name());
    let obstacle = |cause: &str| {
        let detail = format!("the next hops of multipath routes stay with Linux, since {cause}");
        Obstacle::new(Reason::MultipathHash, detail).only(family)
    };
    let obstacle = match snapshot.sysctls.multipath_hash_policy[family] {
        0 => obstacle("this kernel's bpf_fib_lookup picks among them differently"),
        policy => obstacle(&format!("hash policy {policy} uses what XDP cannot see"))
            .remedy(format!("sysctl -w {sysctl}=0")),
    };
    if graph.tables.multipath_hops.len() + hops.len() > RouteTables::MAX_HOPS {
        let detail = format!(
            "{}, and over {} next hops are affected",
            obstacle.detail,
            RouteTables::MAX_HOPS
        );
        graph.everywhere.push(Obstacle { detail, ..obstacle });
    } else {
        graph.tables.multipath_hops.extend(hops);
        graph.partial.push(obstacle);
    }
}

fn add_quirk(snapshot: &Snapshot, prefix: IpNet, quirk: Quirk, graph: &mut Graph) {
    let ipv4 = Family::of(prefix.addr()) == Family::Ipv4;
    let mut special = |why: &str| limit(graph, prefix, 0, Reason::SpecialRoute, why);
    match quirk {
        // Linux then prefers a learnt path MTU to the route's, and the helper the other way round.
        Quirk::Mtu { locked, nexthop_object, .. }
            if ipv4 && (snapshot.sysctls.ip_forward_use_pmtu || (locked && nexthop_object)) =>
        {
            special("its route has an MTU that a path MTU can override");
        }
        Quirk::Mtu { mtu, .. } => {
            let mtu = if mtu == 0 { LOCKED_DEFAULT_MTU } else { mtu };
            limit(graph, prefix, mtu, Reason::TooBig, "that is a route's MTU");
        }
        Quirk::Redirected => special("an ICMP message gave it a route of its own"),
        Quirk::UnknownAttribute(attribute) => {
            special(&format!("its route has attribute {attribute}, which is not handled"));
        }
        Quirk::HopLimit => {}
        Quirk::NotUnicast { is_broadcast } => {
            graph.tables.sources.push((prefix, Source::MaybeLocal));
            if let (true, IpNet::V4(network)) = (is_broadcast, prefix) {
                let own = snapshot
                    .addresses
                    .range((network.network(), 0)..=(network.broadcast(), u32::MAX));
                graph
                    .tables
                    .sources
                    .extend(own.map(|own| (IpNet::V4(own.0.into()), Source::OwnBroadcast)));
            }
        }
        // `void_gateways` has those of plain routes.
        Quirk::HostScope
            if prefix.prefix_len() > 0
                && !snapshot.nexthop_gateways.iter().any(|gateway| prefix.contains(gateway)) => {}
        Quirk::HostScope => {
            let detail = format!("the route to {prefix} has scope host, which can void a gateway");
            graph.everywhere.push(Obstacle::new(Reason::SpecialRoute, detail).only(Family::Ipv4));
        }
    }
}

/// Keeps packets to `prefix` that are longer than `length` with Linux.
fn limit(graph: &mut Graph, prefix: IpNet, length: u32, reason: Reason, why: &str) {
    graph.tables.limits.push((prefix, Limit { length, reason: reason as u32 }));
    if graph.tables.limits.len() <= NAMED {
        let which = if length == 0 { String::new() } else { format!(" above {length} bytes") };
        let detail = format!("traffic to {prefix}{which} stays with Linux: {why}");
        graph.partial.push(Obstacle::new(reason, detail).only(Family::of(prefix.addr())));
    }
}
