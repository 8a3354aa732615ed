//! What the middlebox asks of the pipeline, and where it can apply.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use shunt_middlebox::Rulebook;

use crate::placement::Hook;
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

    /// Between two hooks a packet would meet the rules twice, or not at all.
    pub(super) fn kept_hook(&self, link: &Link) -> Option<Hook> {
        let on_xdp = link.forwards_by_xdp() && link.members().all(|member| member.is_shunt);
        let on_tc = link.tc.own().next().map(|_| Hook::Tc);
        on_xdp.then_some(Hook::Xdp).or(on_tc).filter(|_| self.covers(link))
    }
}

/// What will make Linux discard the packets whose source the rules change.
pub fn warnings(snapshot: &Snapshot, book: &Rulebook) -> Vec<String> {
    let all = snapshot.sysctls.all[Family::Ipv4];
    let enabled = snapshot.links.iter().filter(|link| book.enabled.contains(&link.name));
    let receivers = enabled.map(|link| snapshot.bridge_of(link).map_or(link, |(bridge, _)| bridge));
    let confs = Vec::from_iter(receivers.filter_map(|link| link.conf[Family::Ipv4]));
    let all_have = |has: &dyn Fn(&Conf) -> bool| !confs.is_empty() && confs.iter().all(has);
    let sources = || book.rules().flat_map(|rule| rule.new_sources());
    let is_used = |address: &Ipv4Addr| {
        sources().any(|range| (range.low..=range.high).contains(&address.to_bits().into()))
    };

    let mut warnings = Vec::new();
    if book.enabled.is_empty() && book.rules().len() > 0 {
        warnings.push(
            "no interface is enabled, so no rule applies yet: shunt rule enable IFACE".into(),
        );
    }
    if sources().next().is_none() {
        return warnings;
    }
    if all_have(&|conf| !conf.accept_local && !all.accept_local) {
        warnings.extend(snapshot.addresses.iter().map(|(address, _)| address).find(|address| is_used(address)).map(|own| {
            format!(
                "{own} is this host's own address, and Linux forwards from it only with accept_local: \
                 sysctl -w net.ipv4.conf.INSIDE.accept_local=1"
            )
        }));
    }
    if all_have(&|conf| conf.rp_filter.max(all.rp_filter) != 0) {
        warnings.push(
            "rp_filter judges a packet by its new source, and may discard it: \
             sysctl -w net.ipv4.conf.{all,INSIDE}.rp_filter=0"
                .into(),
        );
    }
    warnings
}
