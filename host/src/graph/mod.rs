//! What the configuration asks of each interface: its stages, and what keeps traffic with Linux.

mod custom;
mod device;
mod hook;
mod middlebox;
mod monitoring;
mod netfilter;
mod obstacle;
mod routing;
mod stack;
mod stages;
#[cfg(test)]
pub(crate) mod tests;
mod wildcards;
mod wishes;

use std::sync::Arc;

use shunt_helpers::RouteTables;

pub use custom::Staging;
use hook::Chooser;
pub use middlebox::{Policing, warnings as rule_warnings};
pub use monitoring::Monitoring;
pub(crate) use netfilter::ingress_obstacles;
pub use obstacle::Obstacle;
pub use stack::Stacks;
pub use wishes::{Server, Wishes};

pub use self::wildcards::Wildcards;
use crate::firewall::Filter;
use crate::placement::{Hook, Stage};
use crate::snapshot::Link;
use crate::stages::Custom;
use crate::{Error, Family, PerFamily, Reason, Result, Snapshot};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Graph {
    pub ports: Vec<Port>,
    /// These keep all forwarding of their family with Linux.
    pub everywhere: Vec<Obstacle>,
    /// These keep some packets with Linux, which the programs pick out one by one.
    pub partial: Vec<Obstacle>,
    pub tables: RouteTables,
    pub wildcards: Wildcards,
    pub filter: Arc<Filter>,
    pub connection_timeouts: [u32; 3],
    pub stacks: Stacks,
    pub sets_priority: bool,
    pub calls_for_tagged: bool,
    pub monitoring: Monitoring,
    /// Tells one capture from the next; 0 without any.
    pub capture: u32,
    pub custom: Vec<Arc<Custom>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Port {
    pub link: Link,
    /// Where its program goes; `None` if it takes none. Never `auto`.
    pub hook: Option<Hook>,
    /// Why `auto` has not chosen XDP.
    pub against_xdp: Option<Obstacle>,
    /// In the order in which they run.
    pub stages: Vec<Stage>,
    /// What holds all of its frames, if nothing can be accelerated.
    pub idle: Option<Obstacle>,
    /// These hold all that IP gets from here, and all that is routed to here. The first is counted.
    pub ingress: Vec<Obstacle>,
    pub egress: Vec<Obstacle>,
    /// These hold all frames that go through it, upward and by hook downward.
    pub entry: Vec<Obstacle>,
    pub exit_by_xdp: Vec<Obstacle>,
    pub exit_by_tc: Vec<Obstacle>,
    /// See [`stack::calls`].
    pub calls: PerFamily<bool>,
    /// It has a qdisc or egress filters that frames must meet.
    pub shapes: bool,
    pub routing: PerFamily<Routing>,
    /// See [`Filter::blocklist`].
    pub blocklist: Vec<usize>,
    /// The one that the steer stage hands packets to.
    pub server: Option<Server>,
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
    /// Not even for the host's own addresses.
    Any,
}

impl Graph {
    pub fn build(snapshot: &Snapshot) -> Self {
        Self::rebuild(snapshot, None, &Wishes::default())
    }

    /// Spares compiling the rules if they are those of `before`.
    pub fn rebuild(snapshot: &Snapshot, before: Option<&Self>, wishes: &Wishes) -> Self {
        let known =
            before.map(|before| &before.filter).filter(|filter| filter.source == snapshot.firewall);
        let filter = known.cloned().unwrap_or_else(|| Filter::compile(&snapshot.firewall).into());
        let mut graph = Self {
            filter,
            connection_timeouts: snapshot.sysctls.connection_timeouts,
            stacks: Stacks::of(snapshot),
            monitoring: wishes.monitoring.clone(),
            capture: wishes.capture,
            custom: wishes.staging.stages.clone(),
            sets_priority: snapshot.sysctls.forwarding_sets_priority,
            calls_for_tagged: snapshot.sysctls.bridges_call_for_tagged,
            ..Default::default()
        };
        if snapshot.routes.incomplete || snapshot.firewall.incomplete {
            let detail = "changes came faster than they could be read";
            graph.everywhere.push(Obstacle::new(Reason::CatchingUp, detail));
        }
        graph.everywhere.extend(graph.filter.obstacles.iter().cloned());
        routing::add_obstacles_and_tables(snapshot, &mut graph);
        graph.partial.extend(netfilter::partial_obstacles(&graph.filter, &snapshot.sysctls));
        if graph.stacks.overflows {
            let detail =
                "there are more VLANs on ports than shunt mirrors, and the rest stay with Linux";
            graph.partial.push(Obstacle::new(Reason::Vlan, detail));
        }
        let chooser = Chooser::new(snapshot, wishes);
        graph.ports =
            snapshot.links.iter().map(|link| graph.port(snapshot, &chooser, link)).collect();
        stages::add(snapshot, &mut graph, wishes);
        graph.wildcards = Wildcards::of(snapshot, &graph);
        graph
    }

    /// Without its stages, which depend on other ports.
    fn port(&self, snapshot: &Snapshot, chooser: &Chooser<'_>, link: &Link) -> Port {
        let (hook, against_xdp) = chooser.choose(link);
        let mut entry = device::entry_obstacles(snapshot, link, hook);
        let mut ingress = entry.clone();
        let mut of_stacks = Vec::from_iter(
            netfilter::of_stacked_ingress(&self.filter, link).filter(|_| link.is_known()),
        );
        if hook == Some(Hook::Xdp) {
            of_stacks.extend(device::ingress_obstacles(snapshot, link));
            of_stacks.extend(netfilter::of_passed_marks(&self.filter, link));
        }
        if link.member.is_some() || hook.is_none() {
            ingress.extend(of_stacks.iter().cloned());
        }
        entry.extend(of_stacks);
        if link.member.is_none() {
            ingress.extend(device::ingress_obstacles(snapshot, link));
            ingress.extend(netfilter::ingress_obstacles(&self.filter, link));
            ingress.extend(
                Family::ALL
                    .iter()
                    .filter_map(|&family| routing::why_not_forwarding(snapshot, link, family)),
            );
        }
        ingress.dedup();
        Port {
            link: link.clone(),
            hook,
            against_xdp,
            stages: Vec::new(),
            idle: None,
            blocklist: Vec::new(),
            server: None,
            ingress,
            egress: device::egress_obstacles(snapshot, link),
            entry,
            exit_by_xdp: device::exit_obstacles(snapshot, &self.filter, link, Hook::Xdp),
            exit_by_tc: device::exit_obstacles(snapshot, &self.filter, link, Hook::Tc),
            calls: stack::calls(snapshot, link),
            shapes: device::shapes(link),
            routing: PerFamily::from_fn(|family| {
                routing::checks(snapshot, &self.tables, link, family)
            }),
            redirects: chooser.redirects(link),
            transmits: device::transmits(link),
            padded: !link.is_veth() && link.driver.name != "virtio_net",
        }
    }

    pub fn port_of(&self, ifindex: u32) -> Option<&Port> {
        self.ports.get(self.ports.binary_search_by_key(&ifindex, |port| port.link.ifindex).ok()?)
    }

    /// What keeps with Linux all of `family` that br_netfilter takes.
    pub fn bridging_hold(&self, family: Family) -> Option<&Obstacle> {
        let of_netfilter = |obstacle: &&Obstacle| {
            matches!(obstacle.reason, Reason::Firewall | Reason::Ipvs | Reason::CatchingUp)
        };
        self.everywhere.iter().filter(of_netfilter).find(|obstacle| obstacle.holds(family))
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
    /// It has the operator's own rules or stages, which a packet must meet exactly once.
    pub fn is_policed(&self) -> bool {
        self.stages.iter().any(|stage| matches!(stage, Stage::Middlebox | Stage::Custom(_)))
    }

    /// It has stages that must run, whether or not anything is accelerated.
    pub fn is_bound(&self) -> bool {
        self.is_policed() || self.server.is_some()
    }

    pub fn exit(&self, hook: Hook) -> &[Obstacle] {
        if hook == Hook::Tc { &self.exit_by_tc } else { &self.exit_by_xdp }
    }

    /// What keeps with Linux all of `family` that a program on `hook` would route to here.
    pub fn egress_hold(&self, hook: Hook, family: Family) -> Option<&Obstacle> {
        self.egress.iter().chain(self.exit(hook)).find(|obstacle| obstacle.holds(family))
    }
}
