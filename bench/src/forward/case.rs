//! One point on every axis: a scenario with its traffic, routes, rules and cores.

use std::fmt;

use anyhow::Result;
use serde::Serialize;

use super::{Scenario, stacks};
use crate::connections::MAX_CONNECTIONS;
use crate::contender::Kind;
use crate::namespace::Namespace;
use crate::rig::Rig;
use crate::rulesets::rule::Tool;
use crate::rulesets::{self, generate};
use crate::size::Size;
use crate::traffic::{Family, Sources, Traffic, Transport};
use crate::{cpus, routes};

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Case {
    pub scenario: Scenario,
    pub family: Family,
    pub transport: Transport,
    pub size: Size,
    pub flows: u32,
    pub sources: Sources,
    pub routes: u32,
    /// One in each of so many prefixes. Without it, flows fill up to 250 hosts of every prefix.
    pub destinations: Option<u32>,
    pub rules: u32,
    pub cores: u32,
}

impl Case {
    pub fn of(scenario: Scenario) -> Self {
        let Traffic { family, transport, size, flows, sources, prefixes: routes, .. } =
            Traffic::USUAL;
        let rules = scenario.usual_rules();
        Self {
            scenario,
            family,
            transport,
            size,
            flows,
            sources,
            routes,
            destinations: None,
            rules,
            cores: 1,
        }
    }

    pub fn traffic(self) -> Traffic {
        let Self { family, transport, size, flows, sources, routes, destinations, .. } = self;
        let prefixes = destinations.unwrap_or(routes.min(flows));
        let (stride, has_one_host) = (routes / prefixes, destinations.is_some());
        Traffic {
            family,
            transport,
            size,
            flows,
            sources,
            first_prefix: 0,
            prefixes,
            stride,
            has_one_host,
        }
    }

    /// Why it cannot be measured here, if it cannot.
    pub fn obstacle(self) -> Result<Option<String>> {
        use Scenario::*;
        let (scenario, usual) = (self.scenario, Self::of(self.scenario));
        let has_rules = scenario.usual_rules() > 0;
        let obstacles = [
            (
                self.family == Family::Ipv6 && (has_rules || scenario == Vxlan),
                "the scenario is for IPv4",
            ),
            (
                self.family == Family::Ipv6 && self.transport != Transport::Udp,
                "the tester has TCP over IPv4 only",
            ),
            (
                self.destinations > Some(self.routes.min(self.flows)),
                "each destination needs a route and a flow",
            ),
            (
                matches!(scenario, Mixed | Ipset)
                    && (self.routes > usual.routes
                        || self.sources != usual.sources
                        || self.transport != usual.transport),
                "its rules are made to pass UDP from one source to 50 prefixes",
            ),
            (
                scenario == Nat && !self.can_connect(),
                &format!("the tester opens at most {MAX_CONNECTIONS} connections, from one source"),
            ),
            (scenario == Vxlan && self.cores > 1, "the link between the nodes has one queue"),
            (self.cores as usize > cpus::given().len(), "this machine has too few cores"),
            (scenario == VlanGateway && !stacks::kernel_has_vlans()?, "this kernel has no VLANs"),
        ];
        Ok(obstacles.into_iter().find(|obstacle| obstacle.0).map(|obstacle| obstacle.1.to_owned()))
    }

    fn can_connect(self) -> bool {
        self.family == Family::Ipv4 && self.sources == Sources::One && self.flows <= MAX_CONNECTIONS
    }

    /// Those beside Linux that can do the same job.
    pub fn peers(self) -> impl Iterator<Item = Kind> {
        use Scenario::*;
        let is_plain = matches!(self.scenario, Router | Gateway | Mixed | Ipset | Nat);
        let peers = [
            (Kind::Sets, self.rules > 0 && self.scenario != Mixed),
            (Kind::Flowtable, is_plain && self.can_connect()),
            (Kind::XdpForward, self.scenario == Router),
        ];
        peers.into_iter().filter_map(|(kind, can)| can.then_some(kind))
    }

    /// Makes the devices and routes. Returns the second node, if there is one.
    pub fn build(self, rig: &mut Rig) -> Result<Option<Namespace>> {
        match self.scenario {
            Scenario::Bridge => return stacks::bridge(rig).map(|()| None),
            Scenario::Vxlan => return stacks::vxlan(rig, self.routes).map(Some),
            Scenario::BridgeRouter | Scenario::BridgeGateway => stacks::bridged_router(rig)?,
            Scenario::VlanGateway => stacks::vlan_router(rig)?,
            _ => {}
        }
        routes::add(&rig.router, self.family, 0..self.routes).map(|()| None)
    }

    pub fn load_rules(self, router: &Namespace, kind: Kind) -> Result<()> {
        match (self.scenario, kind) {
            _ if self.rules == 0 => {}
            (Scenario::Mixed, _) => Tool::Iptables.load(router, &generate::mixed(self.rules))?,
            (Scenario::Ipset, Kind::Sets) => rulesets::interval_set(router, self.rules)?,
            (Scenario::Ipset, _) => rulesets::ipset(router, self.rules)?,
            (_, Kind::Sets) => rulesets::address_set(router, &generate::blocklist(self.rules))?,
            _ => Tool::Iptables.load(router, &generate::blocklist(self.rules))?,
        }
        if self.scenario == Scenario::Nat {
            rulesets::masquerade(router)?;
        }
        if kind == Kind::Flowtable { rulesets::flowtable(router) } else { Ok(()) }
    }
}

/// The scenario, and all that is not as usual for it.
impl fmt::Display for Case {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { scenario, family, size, flows, routes, rules, cores, .. } = *self;
        let usual = Self::of(scenario);
        let parts = [
            Some(scenario.name()),
            (family != usual.family).then(|| family.name().into()),
            (self.transport != usual.transport).then(|| "TCP".into()),
            (size != usual.size).then(|| format!("{size} frames")),
            (routes != usual.routes).then(|| format!("{routes} routes")),
            self.destinations.map(|count| format!("{count} destinations")),
            (flows != usual.flows).then(|| format!("{flows} flows")),
            (self.sources != usual.sources).then(|| "many sources".into()),
            (usual.rules > 0).then(|| format!("{rules} rules")),
            (cores != usual.cores).then(|| format!("{cores} cores")),
        ];
        out.pad(&Vec::from_iter(parts.into_iter().flatten()).join(", "))
    }
}
