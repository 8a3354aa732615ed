//! What the configuration asks of each interface: its stages, and what keeps traffic with Linux.

mod device;
mod netfilter;
mod obstacle;
mod routing;
#[cfg(test)]
pub(crate) mod tests;

use std::sync::Arc;

use shunt_helpers::RouteTables;

pub use obstacle::Obstacle;

use crate::firewall::Filter;
use crate::placement::Stage;
use crate::snapshot::Link;
use crate::{Error, Family, PerFamily, Reason, Result, Snapshot};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Graph {
    pub ports: Vec<Port>,
    /// These keep all forwarding of their family with Linux.
    pub everywhere: Vec<Obstacle>,
    /// These keep some packets with Linux, which the programs pick out one by one.
    pub partial: Vec<Obstacle>,
    pub tables: RouteTables,
    pub filter: Arc<Filter>,
    pub connection_timeouts: [u32; 3],
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Port {
    pub link: Link,
    /// In the order in which they run.
    pub stages: Vec<Stage>,
    /// These hold all that enters here, and all that would leave here. The first is counted.
    pub ingress: Vec<Obstacle>,
    pub egress: Vec<Obstacle>,
    pub routing: PerFamily<Routing>,
    /// See [`Filter::blocklist`].
    pub blocklist: Vec<usize>,
    /// Whether the driver honours `XDP_REDIRECT`, and `XDP_TX`.
    pub redirects: bool,
    pub transmits: bool,
    /// Whether Linux, or the NIC, pads short frames that leave here.
    pub padded: bool,
}

/// The checks that the route stage must make for one port and family.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Routing {
    pub mtu: u32,
    pub source_check: SourceCheck,
    pub sends_redirects: bool,
    pub port_rules: bool,
    pub opaque_multipath: bool,
    pub has_limits: bool,
    pub mark_rules: bool,
    pub unambiguous: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum SourceCheck {
    #[default]
    Off,
    Strict,
    Loose,
}

impl Graph {
    pub fn build(snapshot: &Snapshot) -> Self {
        Self::rebuild(snapshot, None)
    }

    /// Spares compiling the rules if they are those of `before`.
    pub fn rebuild(snapshot: &Snapshot, before: Option<&Self>) -> Self {
        let known =
            before.map(|before| &before.filter).filter(|filter| filter.source == snapshot.firewall);
        let filter = known.cloned().unwrap_or_else(|| Filter::compile(&snapshot.firewall).into());
        let mut graph = Self {
            filter,
            connection_timeouts: snapshot.sysctls.connection_timeouts,
            ..Default::default()
        };
        if snapshot.routes.incomplete || snapshot.firewall.incomplete {
            let detail = "changes came faster than they could be read";
            graph.everywhere.push(Obstacle::new(Reason::CatchingUp, detail));
        }
        graph.everywhere.extend(graph.filter.obstacles.iter().cloned());
        routing::add_obstacles_and_tables(snapshot, &mut graph);
        graph.partial.extend(netfilter::partial_obstacles(&graph.filter, &snapshot.sysctls));
        graph.ports = snapshot.links.iter().map(|link| graph.port(snapshot, link)).collect();
        graph
    }

    fn port(&self, snapshot: &Snapshot, link: &Link) -> Port {
        let mut ingress = device::ingress_obstacles(snapshot, link);
        let mut stages = vec![Stage::Parse, Stage::Hash, Stage::Count];
        ingress.extend(netfilter::ingress_obstacles(&self.filter, link));
        let mut routed = Vec::new();
        for family in Family::ALL {
            match routing::why_not_forwarding(snapshot, link, family) {
                None => routed.push(family),
                Some(obstacle) => ingress.push(obstacle),
            }
        }
        // An emulated card knows its port by the address.
        let shares_address = |other: &Link| {
            other.mac == link.mac && other.ifindex != link.ifindex && other.could_run_xdp()
        };
        let is_free = |family: &&Family| {
            !self.filter.leading_rules.is_empty()
                && !ingress.iter().chain(&self.everywhere).any(|obstacle| obstacle.holds(**family))
                && !snapshot.links.iter().any(shares_address)
        };
        let blocklist: Vec<_> = routed
            .iter()
            .filter(is_free)
            .flat_map(|&family| self.filter.blocklist(link, family))
            .collect();
        stages.extend((!blocklist.is_empty()).then_some(Stage::Blocklist));
        stages.push(Stage::Sketch);
        let any = |has: &dyn Fn(Family) -> bool| routed.iter().copied().any(has);
        stages.extend(any(&|family| self.filter.tracks(family)).then_some(Stage::Conntrack));
        stages
            .extend(any(&|family| self.filter.headers[family].is_some()).then_some(Stage::Filter));
        stages.extend(routed.into_iter().map(Stage::route));
        Port {
            link: link.clone(),
            stages,
            blocklist,
            ingress,
            egress: device::egress_obstacles(snapshot, &self.filter, link),
            routing: PerFamily::from_fn(|family| {
                routing::checks(snapshot, &self.tables, link, family)
            }),
            redirects: device::redirects(link),
            transmits: device::transmits(link),
            padded: !link.is_veth() && link.driver.name != "virtio_net",
        }
    }

    /// Gives every port the quirks of the driver of `nic`.
    pub fn assume_nic(&mut self, nic: &shunt_nic::Profile) {
        self.ports.iter_mut().for_each(|port| port.redirects &= nic.host_redirects);
    }

    /// The place of the interface `name` in `ports`.
    pub fn position(&self, name: &str) -> Result<usize> {
        let names: Vec<&str> = self.ports.iter().map(|port| port.link.name.as_str()).collect();
        names.iter().position(|&known| known == name).ok_or_else(|| {
            Error::remediable(
                format!("there is no interface {name:?} in this network namespace"),
                format!("one of {}", names.join(", ")),
            )
        })
    }

    /// What keeps all of `family` that enters by `port` with Linux.
    pub fn ingress_hold<'a>(&'a self, port: &'a Port, family: Family) -> Option<&'a Obstacle> {
        port.ingress.iter().chain(&self.everywhere).find(|obstacle| obstacle.holds(family))
    }
}

impl Port {
    pub fn egress_hold(&self, family: Family) -> Option<&Obstacle> {
        self.egress.iter().find(|obstacle| obstacle.holds(family))
    }
}
