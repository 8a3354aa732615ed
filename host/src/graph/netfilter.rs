//! What in netfilter keeps traffic with Linux, beside the rules themselves.

use super::Obstacle;
use crate::firewall::{Chain, Filter, Ruleset, Scope, Table, is_chain_or_harmless, table_title};
use crate::snapshot::{Firewall, HookPoint, Link, Sysctls};
use crate::{Family, PerFamily, Reason};

/// The chains at `point` that name `link`, or that may.
fn chains_on<'a>(rules: &'a Ruleset, link: &Link, point: HookPoint) -> Vec<(&'a Table, &'a Chain)> {
    let awake = rules.tables.iter().filter(|table| !table.dormant);
    let chains = awake.flat_map(|table| table.chains.iter().map(move |chain| (&**table, chain)));
    let is_on_link = |chain: &Chain| {
        let devices = chain.base.as_ref().and_then(|base| base.devices.as_ref());
        chain.point() == Some(point) && devices.is_none_or(|names| names.contains(&link.raw_name))
    };
    chains.filter(|(_, chain)| is_on_link(chain)).collect()
}

fn of_chain((table, chain): (&Table, &Chain), what: &str) -> Obstacle {
    let title = table_title(table.backend, table.scope, &table.name);
    Obstacle::new(Reason::Firewall, format!("chain {:?} in {title} {what}", chain.name))
}

/// The base chains, in tables that are awake, that do more than accept.
fn active_chains(rules: &Ruleset) -> impl Iterator<Item = (&Table, &Chain)> {
    let awake = rules.tables.iter().filter(|table| !table.dormant);
    awake
        .flat_map(|table| table.chains.iter().map(move |chain| (&**table, chain)))
        .filter(|(table, chain)| chain.is_active() || table.lacks_rules)
}

pub fn of_bridge_hooks(firewall: &Firewall) -> Option<Obstacle> {
    let is_known =
        |function: &&String| function.starts_with("br_nf_") || is_chain_or_harmless(function);
    if let Some(function) = firewall.bridge_hooks.iter().find(|function| !is_known(function)) {
        return Some(Obstacle::new(
            Reason::Firewall,
            format!("the kernel function {function} is on a bridge hook"),
        ));
    }
    let found = active_chains(&firewall.rules).find(|(table, _)| table.scope == Scope::Bridge)?;
    Some(of_chain(found, "filters bridges"))
}

/// Whether what this host sends or receives meets a rule, conntrack or anything else.
pub fn meets_own_packets(firewall: &Firewall, family: Family) -> bool {
    let shared = firewall.hooks[family].iter().filter(|hook| hook.point != HookPoint::Forward);
    let mut functions = shared.map(|hook| &hook.function).chain(&firewall.local_hooks);
    !functions.all(|function| is_chain_or_harmless(function))
        || active_chains(&firewall.rules).any(|(table, chain)| {
            table.scope.sees(family) && chain.point() != Some(HookPoint::Forward)
        })
}

/// The filter stage runs the ingress chains of a port alone, and only for what it routes itself.
pub fn of_stacked_ingress(filter: &Filter, link: &Link) -> Option<Obstacle> {
    let rules = &filter.source.rules;
    let mut chains = chains_on(rules, link, HookPoint::Ingress);
    chains.retain(|(_, chain)| chain.is_active());
    of_ingress_hook(rules, link).or_else(|| Some(of_chain(chains.pop()?, "is on its ingress hook")))
}

pub fn ingress_obstacles(filter: &Filter, link: &Link) -> Vec<Obstacle> {
    let mut found = Vec::from_iter(of_ingress_hook(&filter.source.rules, link));
    found.extend(of_passed_marks(filter, link));
    found
}

pub fn of_passed_marks(filter: &Filter, link: &Link) -> impl Iterator<Item = Obstacle> {
    of_marks(link, filter.reads_marks, "a rule reads the mark, which its peer can pass on")
}

pub fn egress_obstacles(filter: &Filter, link: &Link) -> Vec<Obstacle> {
    let hook = link.netfilter_egress.then(|| of_egress_hook(&filter.source.rules, link));
    let mut found = Vec::from_iter(hook.flatten());
    found.extend(of_marks(
        link,
        filter.sets_marks,
        "a rule sets the mark, which XDP cannot pass on to its peer",
    ));
    found
}

/// Only the crossing into another namespace clears a packet's mark.
fn of_marks(link: &Link, matter: PerFamily<bool>, detail: &str) -> impl Iterator<Item = Obstacle> {
    let loops = link.peer.is_some_and(|peer| peer.same_namespace);
    let families = Family::ALL.into_iter().filter(move |&family| loops && matter[family]);
    families.map(move |family| Obstacle::new(Reason::Firewall, detail).only(family))
}

/// These keep some packets with Linux.
pub fn partial_obstacles(filter: &Filter, sysctls: &Sysctls) -> Vec<Obstacle> {
    let mut found = filter.partial_obstacles();
    if sysctls.connection_accounting && Family::ALL.iter().any(|&family| filter.tracks(family)) {
        let detail = "conntrack counts each connection's packets, so it must see them all";
        let remedy = "sysctl -w net.netfilter.nf_conntrack_acct=0, which holds for new connections";
        found.push(Obstacle::new(Reason::ConntrackExtension, detail).remedy(remedy));
    }
    found
}

fn of_ingress_hook(rules: &Ruleset, link: &Link) -> Option<Obstacle> {
    let mut chains = chains_on(rules, link, HookPoint::Ingress);
    if !link.netfilter_ingress {
        // The filter goes by name, and would apply a chain that Linux does not.
        chains.retain(|(_, chain)| {
            chain.is_active() && chain.base.as_ref().is_some_and(|base| base.devices.is_some())
        });
        let astray = chains.pop().filter(|_| link.is_known())?;
        return Some(of_chain(astray, "names it, but is not on its ingress hook"));
    }
    if chains.is_empty() || rules.tables.iter().any(|table| table.has_flowtable && !table.dormant) {
        let detail = "a flowtable, or a chain that has not been read, may be on its ingress hook";
        return Some(Obstacle::new(Reason::Firewall, detail));
    }
    let mut priorities = Vec::new();
    for found in chains.into_iter().filter(|(_, chain)| chain.is_active()) {
        let base = found.1.base.as_ref()?;
        if base.devices.is_none() {
            return Some(of_chain(found, "is offloaded, or names its devices by a pattern"));
        }
        if priorities.contains(&base.priority) {
            let tied =
                of_chain(found, "shares its priority on the ingress hook, so the order is unknown");
            return Some(tied.remedy("give each chain its own priority"));
        }
        priorities.push(base.priority);
    }
    None
}

fn of_egress_hook(rules: &Ruleset, link: &Link) -> Option<Obstacle> {
    let mut chains = chains_on(rules, link, HookPoint::Egress);
    if chains.is_empty() {
        let detail = "a chain that has not been read is on its egress hook";
        return Some(Obstacle::new(Reason::Firewall, detail));
    }
    chains.retain(|(_, chain)| chain.is_active());
    Some(of_chain(chains.pop()?, "is on its egress hook"))
}
