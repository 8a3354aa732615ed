//! What in netfilter keeps traffic with Linux, beside the rules themselves.

use super::Obstacle;
use crate::firewall::{Chain, Filter, Ruleset, Table, table_title};
use crate::snapshot::{HookPoint, Link, Sysctls};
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

pub fn ingress_obstacles(filter: &Filter, link: &Link) -> Vec<Obstacle> {
    let mut found = Vec::from_iter(of_ingress_hook(&filter.source.rules, link));
    found.extend(of_marks(
        link,
        filter.reads_marks,
        "a rule reads the mark, which its peer can pass on",
    ));
    found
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
        let astray = chains.pop().filter(|_| link.could_run_xdp())?;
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
