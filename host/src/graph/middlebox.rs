//! What the middlebox asks of the pipeline, and where it can apply.

use std::collections::BTreeSet;

use shunt_middlebox::Rulebook;
use shunt_middlebox::language::{Range, Rule};

use crate::in_shell;
use crate::snapshot::{Conf, Link};
use crate::{Family, Snapshot};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Policing {
    pub enabled: BTreeSet<String>,
    /// Those of them that are not to be accelerated.
    pub unnamed: BTreeSet<String>,
    pub has_nic_rules: bool,
}

impl Policing {
    pub fn covers(&self, link: &Link) -> bool {
        self.enabled.contains(&link.name)
    }
}

/// What keeps the rules from working as they read. Those before `first_rule` are not looked at.
pub fn warnings(snapshot: &Snapshot, book: &Rulebook, first_rule: usize) -> Vec<String> {
    if book.enabled.is_empty() && book.rules().len() > 0 {
        return vec![
            "no interface is enabled, so no rule applies yet: shunt rule enable IFACE".into(),
        ];
    }
    let enabled = snapshot.links.iter().filter(|link| book.enabled.contains(&link.name));
    let ports = Vec::from_iter(
        enabled.map(|port| (port, snapshot.bridge_of(port).map_or(port, |(bridge, _)| bridge))),
    );
    let warnings: BTreeSet<_> = book
        .rules_from(first_rule)
        .flat_map(|rule| of_new_sources(snapshot, &ports, rule))
        .collect();
    let named: BTreeSet<&str> = book
        .rules_from(first_rule)
        .flat_map(Rule::interfaces)
        .chain(book.enabled.iter().map(String::as_str))
        .collect();
    let absent =
        named.into_iter().filter(|name| snapshot.links.iter().all(|link| link.name != *name));
    let chaining =
        ports.iter().filter(|(port, _)| port.driver.chains_packets && !port.forwards_by_xdp());
    let of_gro = chaining.map(|(Link { name, .. }, _)| {
        format!("rules would rewrite only the first of the packets that {name} chains: ethtool -K {} rx-gro-list off", in_shell(name))
    });
    absent
        .map(|name| format!("there is no interface {name:?} for now"))
        .chain(of_gro)
        .chain(warnings)
        .collect()
}

/// Linux validates the source that a rule gives a packet. Each port comes with the link that routes for it.
fn of_new_sources(snapshot: &Snapshot, ports: &[(&Link, &Link)], rule: &Rule) -> Vec<String> {
    if rule.new_sources().next().is_none() {
        return Vec::new();
    }
    let within = |range: Range| {
        snapshot.addresses.iter().filter(move |(address, _)| {
            (range.low..=range.high).contains(&address.to_bits().into())
        })
    };
    let is_inside = |(port, link): &&(&Link, &Link)| {
        rule.ingress() == Some(&port.name)
            || rule.sources().into_iter().flat_map(within).any(|own| own.1 == link.ifindex)
    };
    // Where the rule does not show its inside, only what holds for every port is sure.
    let culprit = |refuses: &dyn Fn(Conf) -> bool| {
        let refuses = |(_, link): &&(&Link, &Link)| link.conf[Family::Ipv4].is_some_and(refuses);
        match ports.iter().any(|port| is_inside(&port)) {
            true => {
                ports.iter().filter(is_inside).find(refuses).map(|(_, link)| link.name.as_str())
            }
            false => {
                (!ports.is_empty() && ports.iter().all(|port| refuses(&port))).then_some("INSIDE")
            }
        }
    };
    let all = snapshot.sysctls.all[Family::Ipv4];
    let own = rule.new_sources().flat_map(within).next();
    let of_own = own.zip(culprit(&|conf| !conf.accept_local && !all.accept_local)).map(|((own, _), name)| {
        format!("Linux forwards nothing from its own address {own} without: sysctl -w net/ipv4/conf/{}/accept_local=1", in_shell(name))
    });
    let of_filter = culprit(&|conf| conf.rp_filter.max(all.rp_filter) != 0).map(|name| {
        format!("Linux may discard a packet for its new source; this stops it: sysctl -w net/ipv4/conf/{{all,{}}}/rp_filter=0", in_shell(name))
    });
    of_own.into_iter().chain(of_filter).collect()
}
