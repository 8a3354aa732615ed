//! What the operator has asked of shunt itself.

use std::collections::{BTreeMap, BTreeSet};

use shunt_nic::Profile;

use super::{Monitoring, Policing, Staging};
use crate::placement::Hook;
use crate::snapshot::Link;

/// What bears on the graph beside the configuration.
#[derive(Debug, Clone, Default)]
pub struct Wishes {
    pub hook: Hook,
    /// Every port is to be taken for one of this card.
    pub nic: Option<&'static Profile>,
    /// The ifindexes of those whose driver has refused XDP.
    pub refused: BTreeSet<u32>,
    pub monitoring: Monitoring,
    /// See [`super::Graph::capture`].
    pub capture: u32,
    pub middlebox: Policing,
    pub staging: Staging,
    /// By ifindex.
    pub servers: BTreeMap<u32, Server>,
}

impl Wishes {
    pub(super) fn polices(&self, link: &Link) -> bool {
        self.middlebox.covers(link) || self.staging.covers(link)
    }

    /// Between two hooks a packet would meet the operator's rules and stages twice, or not at all.
    pub(super) fn kept_hook(&self, link: &Link) -> Option<Hook> {
        let on_xdp = link.forwards_by_xdp() && link.members().all(|member| member.is_shunt);
        let is_on_tc = self.middlebox.covers(link)
            || self.staging.wanted_on(link).any(|stage| !stage.needs_xdp);
        let on_tc = link.tc.own().next().filter(|_| is_on_tc).map(|_| Hook::Tc);
        on_xdp.then_some(Hook::Xdp).or(on_tc).filter(|_| self.polices(link))
    }
}

/// A process that serves one port over AF_XDP.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Server {
    /// The id of the map that leads to its program.
    pub entry: u32,
    /// Its port is not to be accelerated.
    pub is_unnamed: bool,
    /// All that comes for these and is not the server's is to be dropped.
    pub filtered: Vec<std::net::IpAddr>,
}
