//! Decides for each interface whether shunt attaches, and where each stage runs.

mod custom;
mod manager;
pub(crate) mod options;
mod stage;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use shunt_nic::{AGILIO_CX, Firmware, Profile, Shield};

use manager::Nic;
pub use manager::{Place, PlacedStage};
pub use options::{Hook, Offload, Options};
pub use stage::{Needs, Stage};

use crate::graph::{Obstacle, Port};
use crate::snapshot::Layer;
use crate::{Family, Graph, Reason, Result};

/// By ifindex: the stages that a card's driver has refused, and its reasons.
pub type Refusals = BTreeMap<u32, Vec<(Stage, String)>>;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// In the order of the graph's ports.
    pub interfaces: Vec<InterfacePlan>,
    /// See [`Graph::everywhere`] and [`Graph::partial`].
    pub everywhere: Vec<Obstacle>,
    pub partial: Vec<Obstacle>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct InterfacePlan {
    pub name: String,
    pub ifindex: u32,
    /// It was named, or no interface was, or it has the middlebox, a custom stage or a server.
    pub selected: bool,
    pub attach: Attach,
    /// Why nothing is attached, or what is has no work.
    pub left_to_linux: Option<Obstacle>,
    /// Why `auto` has chosen TC.
    pub against_xdp: Option<Obstacle>,
    /// Never `auto`.
    pub offload: Offload,
    pub stages: Vec<PlacedStage>,
    /// Stages that the card refused.
    pub degraded: Vec<Stage>,
    /// The program that the stages on the NIC make.
    #[serde(skip)]
    pub firmware: Option<(Firmware, &'static Profile)>,
    /// `firmware` is to be loaded onto this interface's card.
    #[serde(skip)]
    pub on_card: bool,
    pub ingress: Vec<Obstacle>,
    pub egress: Vec<Obstacle>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Attach {
    Xdp,
    Tc,
    /// Nothing can be accelerated for now. A program that is there stays, since detaching resets
    /// many NICs.
    Idle,
    /// A bridge, VLAN device or tunnel, which the programs on the ports below it serve.
    Below,
    /// Not asked for, or not a kind of interface that shunt takes.
    No,
    /// Wanted, but the hook is not to be had.
    Failed,
}

impl Attach {
    /// Whether the interface has stages, though they may all be held.
    pub fn has_stages(self) -> bool {
        matches!(self, Self::Xdp | Self::Tc | Self::Idle)
    }

    pub fn hook(self) -> Option<Hook> {
        match self {
            Self::Xdp => Some(Hook::Xdp),
            Self::Tc => Some(Hook::Tc),
            _ => None,
        }
    }
}

impl Plan {
    pub fn build(graph: &Graph, options: &Options, refusals: &Refusals) -> Self {
        let uses_xdp = graph
            .ports
            .iter()
            .any(|port| port.hook == Some(Hook::Xdp) && options.selects(&port.link.name));
        let sender = if uses_xdp { Hook::Xdp } else { Hook::Tc };
        let refused = |port: &Port| refusals.get(&port.link.ifindex).map_or(&[][..], Vec::as_slice);
        Self {
            interfaces: graph
                .ports
                .iter()
                .map(|port| plan_port(graph, port, options, refused(port), sender))
                .collect(),
            everywhere: graph.everywhere.clone(),
            partial: graph.partial.clone(),
        }
    }
}

impl InterfacePlan {
    pub fn place_of(&self, stage: Stage) -> Option<Place> {
        self.stages.iter().find(|placed| placed.stage == stage).map(|placed| placed.place)
    }

    pub(crate) fn fail(&mut self, obstacle: Obstacle) {
        (self.attach, self.left_to_linux) = (Attach::Failed, Some(obstacle));
        self.stages.clear();
    }
}

impl Options {
    /// Refuses what cannot be done on this machine at all.
    pub(crate) fn check(&self, graph: &Graph) -> Result<()> {
        self.interfaces.iter().try_for_each(|name| graph.position(name).map(drop))
    }

    pub(crate) fn selects(&self, name: &str) -> bool {
        self.interfaces.is_empty() || self.interfaces.iter().any(|wanted| wanted == name)
    }
}

fn plan_port(
    graph: &Graph,
    port: &Port,
    options: &Options,
    refused: &[(Stage, String)],
    sender: Hook,
) -> InterfacePlan {
    let card = choose_nic(port, options);
    let queues =
        if options.offload == Offload::Emulated { 0 } else { port.link.driver.receive_queues };
    let nic = card
        .as_ref()
        .map(|&profile| Nic {
            profile,
            queues,
            may_drop: options.offload_drops,
            refused,
            monitoring: &graph.monitoring,
            forwards_by_tc: port.hook == Some(Hook::Tc),
            shield: port
                .server
                .as_ref()
                .map(|server| Shield::of(&server.filtered))
                .unwrap_or_default(),
        })
        .map_err(String::as_str);
    let (attach, left_to_linux) =
        match require_card(port, options, nic).and_then(|()| choose_hook(port, options)) {
            Ok(attach) => (attach, None),
            Err((attach, why)) => (attach, Some(why)),
        };
    let mut stages = Vec::new();
    if attach.has_stages() {
        stages = manager::place(&port.stages, &graph.custom, nic);
    }
    for placed in &mut stages {
        let family = Family::ALL.into_iter().find(|&family| Stage::route(family) == placed.stage);
        // What is stacked on it routes by its own settings.
        let hold = match family {
            Some(family) if !port.stages.contains(&Stage::Vlan) => graph.ingress_hold(port, family),
            _ => port.entry.first().filter(|_| matches!(placed.stage, Stage::Bridge | Stage::Vlan)),
        };
        if let Some(hold) = hold {
            (placed.place, placed.reason) = (Place::Linux, hold.detail.clone());
        }
    }
    let mut egress = if port.link.member.is_some() { Vec::new() } else { port.egress.clone() };
    egress.extend(
        port.exit(sender)
            .iter()
            .filter(|obstacle| port.link.member.is_some() || !port.egress.contains(obstacle))
            .cloned(),
    );
    let on_nic: Vec<Stage> =
        stages.iter().filter(|s| s.place == Place::Nic).map(|s| s.stage).collect();
    let firmware = nic
        .ok()
        .filter(|_| !on_nic.is_empty())
        .map(|nic| (nic.firmware(&on_nic, &graph.custom), nic.profile));
    let offload = match (firmware, options.offload) {
        (None, _) => Offload::Off,
        (_, Offload::Emulated) => Offload::Emulated,
        _ => Offload::Hw,
    };
    InterfacePlan {
        firmware,
        on_card: offload == Offload::Hw && !options.nic_is_external,
        degraded: refused
            .iter()
            .map(|&(stage, _)| stage)
            .filter(|stage| port.stages.contains(stage))
            .collect(),
        name: port.link.name.clone(),
        ifindex: port.link.ifindex,
        selected: options.selects(&port.link.name) || port.is_bound(),
        attach,
        left_to_linux,
        offload,
        stages,
        ingress: port.ingress.clone(),
        egress,
        against_xdp: port.against_xdp.clone(),
    }
}

/// The card to place stages on, or why there is none.
fn choose_nic(port: &Port, options: &Options) -> std::result::Result<&'static Profile, String> {
    let link = &port.link;
    match (options.offload, options.nic) {
        (Offload::Off, _) => return Err("offload is off".into()),
        _ if !link.could_run_xdp() => return Err("it is not a port of a NIC".into()),
        (_, Some(assumed)) => return Ok(assumed),
        (Offload::Emulated, None) => return Ok(&AGILIO_CX),
        _ if options.nic_is_external => return Ok(&AGILIO_CX),
        _ => {}
    }
    if let Some(other) = link.offloaded.as_ref().filter(|program| !program.is_shunt) {
        return Err(format!("the program {:?} (id {}) is on its card", other.name, other.id));
    }
    if let Some(other) = link.members().find(|member| !member.is_shunt) {
        return Err(format!(
            "the program {:?} shares its hook, and must not see a prefix",
            other.name
        ));
    }
    let offloads = link.driver.xdp.is_none_or(|features| features.offloads);
    let profile = Profile::of_driver(&link.driver.name).filter(|_| offloads);
    let profile = profile.ok_or(format!("its driver ({}) has no BPF offload", link.driver.name))?;
    if link.driver.receive_queues == 0 {
        return Err("its driver does not tell how many queues it has".into());
    }
    Ok(profile)
}

/// With `--offload hw`, anything less than all that the card should take is a failure.
fn require_card(
    port: &Port,
    options: &Options,
    nic: std::result::Result<Nic<'_>, &str>,
) -> std::result::Result<(), (Attach, Obstacle)> {
    let wanted = options.offload == Offload::Hw
        && options.selects(&port.link.name)
        && port.link.could_run_xdp();
    // A custom stage says for itself whether it must be on the card.
    let is_built_in = |(stage, _): &&(Stage, String)| !matches!(stage, Stage::Custom(_));
    let (detail, remedy) = match nic.map(|nic| nic.refused.iter().find(is_built_in)) {
        _ if !wanted => return Ok(()),
        Ok(None) => return Ok(()),
        Ok(Some((_, why))) => {
            (format!("the card refused: {why}"), "--offload auto to move stages to the host")
        }
        Err(why) => (why.into(), "--offload emulated to test the split, or --offload auto"),
    };
    Err((Attach::Failed, Obstacle::new(Reason::IngressDevice, detail).remedy(remedy)))
}

fn choose_hook(port: &Port, options: &Options) -> std::result::Result<Attach, (Attach, Obstacle)> {
    let link = &port.link;
    let because = |detail: &str| Obstacle::new(Reason::IngressDevice, detail);
    if !options.selects(&link.name) && !port.is_bound() {
        return Err((Attach::No, because("it was not named")));
    }
    let Some(hook) = port.hook else {
        let why = match port.ingress.first() {
            Some(unsupported) if !link.is_known() => unsupported.clone(),
            _ if link.layer == Layer::Other => {
                because("this kind of interface has no native XDP").remedy("--hook auto")
            }
            _ => return Ok(Attach::Below),
        };
        return Err((Attach::No, why));
    };
    let needs_xdp =
        hook == Hook::Xdp || (options.offload == Offload::Emulated && link.could_run_xdp());
    if needs_xdp
        && options.nic.is_none()
        && link.driver.xdp.is_some_and(|features| !features.native)
    {
        let why = because(&format!("its driver ({}) offers no native XDP", link.driver.name));
        return Err((Attach::Failed, why));
    }
    // Others in a dispatcher would see a prefix, and there the old program runs beside the new.
    let shares = options.offload != Offload::Emulated && !port.is_bound();
    if let Some(other) = link.xdp_holder(shares).filter(|_| needs_xdp) {
        let (why, remedy) = other.in_the_way(link);
        return Err((Attach::Failed, because(&why).remedy(remedy)));
    }
    // An idle program would only cost time, and a link that is down may be on its way elsewhere.
    let down = (hook == Hook::Tc && !link.up).then(|| because("it is down"));
    match down.or(port.idle.clone()) {
        Some(hold) if options.hook == Hook::Auto && !port.is_bound() => Err((Attach::Idle, hold)),
        _ => Ok(if hook == Hook::Tc { Attach::Tc } else { Attach::Xdp }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Snapshot;
    use crate::graph::tests::router;
    use crate::snapshot::Link;

    fn planned(hook: Hook, change: impl FnOnce(&mut Snapshot)) -> InterfacePlan {
        let mut snapshot = router();
        change(&mut snapshot);
        let options = Options { hook, ..Default::default() };
        Plan::build(
            &Graph::rebuild(&snapshot, None, &crate::graph::Wishes { hook, ..Default::default() }),
            &options,
            &Refusals::new(),
        )
        .interfaces
        .remove(0)
    }

    #[test]
    fn auto_attaches_to_a_physical_port_with_offload_off() {
        let plan = planned(Hook::Auto, |_| ());
        assert_eq!((plan.attach, plan.offload), (Attach::Xdp, Offload::Off));
        assert!(plan.stages.iter().all(|stage| stage.place == Place::Host));
    }

    #[test]
    fn auto_does_not_attach_where_nothing_would_be_accelerated() {
        let enslave = |snapshot: &mut Snapshot| snapshot.links[0].master = Some(7);
        assert_eq!(planned(Hook::Auto, enslave).attach, Attach::Idle);
        assert_eq!(planned(Hook::Xdp, enslave).attach, Attach::Xdp);
        assert_eq!(planned(Hook::Xdp, enslave).place_of(Stage::RouteIpv4), Some(Place::Linux));
    }

    #[test]
    fn a_port_that_is_only_watched_gets_tc_and_so_no_reset() {
        let mut snapshot = router();
        snapshot.links[0].conf = Default::default();
        let monitoring = crate::graph::Monitoring::of(&Default::default(), 1);
        let graph = Graph::rebuild(
            &snapshot,
            None,
            &crate::graph::Wishes { monitoring, ..Default::default() },
        );
        let plan = Plan::build(&graph, &Options::default(), &Refusals::new());
        assert_eq!(plan.interfaces[0].attach, Attach::Tc);
    }

    #[test]
    fn a_driver_without_xdp_fails_only_when_xdp_is_forced() {
        let plain =
            |snapshot: &mut Snapshot| snapshot.links[0].driver.xdp = Some(Default::default());
        assert_eq!(planned(Hook::Auto, plain).attach, Attach::Tc);
        assert_eq!(planned(Hook::Xdp, plain).attach, Attach::Failed);
    }

    #[test]
    fn auto_takes_tc_where_the_nic_strips_tags_and_tells_what_unlocks_xdp() {
        let plan = planned(Hook::Auto, |snapshot| {
            snapshot.links[0].driver.vlan_stripping = vec!["rx-vlan-hw-parse".into()]
        });
        assert_eq!((plan.attach, plan.ingress), (Attach::Tc, vec![]));
        assert_eq!(
            plan.against_xdp.unwrap().remedy.unwrap(),
            "ethtool -K eth0 rx-vlan-hw-parse off"
        );
    }

    #[test]
    fn auto_takes_tc_between_nfp_ports_and_toward_containers() {
        for (driver, second, expected) in [
            ("ixgbe", Some(None), Attach::Xdp),
            ("ixgbe", Some(Some("veth")), Attach::Tc),
            ("nfp", None, Attach::Xdp),
            ("nfp", Some(None), Attach::Tc),
        ] {
            let plan = planned(Hook::Auto, |snapshot| {
                snapshot.links[0].driver.name = driver.into();
                let like_it = |kind: Option<&str>| Link {
                    ifindex: 3,
                    kind: kind.map(Into::into),
                    ..snapshot.links[0].clone()
                };
                snapshot.links.extend(second.map(like_it));
            });
            assert_eq!(plan.attach, expected, "{driver} beside {second:?}");
        }
    }

    #[test]
    fn a_family_that_is_not_forwarded_gets_no_stage() {
        let plan = planned(Hook::Auto, |snapshot| snapshot.sysctls.all.ipv6.forwarding = false);
        assert_eq!(plan.place_of(Stage::RouteIpv4), Some(Place::Host));
        assert_eq!(plan.place_of(Stage::RouteIpv6), None);
    }
}
