//! Decides for each interface whether shunt attaches, and where each stage runs.

mod manager;
mod options;
mod stage;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use shunt_nic::{AGILIO_CX, Firmware, Profile};

use manager::Nic;
pub use manager::{Place, PlacedStage};
pub use options::{Hook, Offload, Options};
pub use stage::{Needs, Stage};

use crate::graph::{Obstacle, Port};
use crate::snapshot::{Link, XdpProgram};
use crate::{Error, Family, Graph, Reason, Result};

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
    /// It was named, or no interface was.
    pub selected: bool,
    pub attach: Attach,
    /// Why `attach` is not [`Attach::Xdp`].
    pub left_to_linux: Option<Obstacle>,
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
    /// Nothing can be accelerated for now. A program that is there stays, since detaching resets
    /// many NICs.
    Idle,
    /// Not asked for, or not a kind of interface that shunt takes.
    No,
    /// Wanted, but the hook is not to be had.
    Failed,
}

impl Plan {
    pub fn build(graph: &Graph, options: &Options, refusals: &Refusals) -> Self {
        let refused = |port: &Port| refusals.get(&port.link.ifindex).map_or(&[][..], Vec::as_slice);
        Self {
            interfaces: graph
                .ports
                .iter()
                .map(|port| plan_port(graph, port, options, refused(port)))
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
        self.interfaces.iter().try_for_each(|name| graph.position(name).map(drop))?;
        if self.hook == Hook::Tc {
            return Err(Error::remediable(
                "this release has no TC hook",
                "--hook auto, or --hook xdp to use XDP also on veth",
            ));
        }
        Ok(())
    }

    fn selects(&self, name: &str) -> bool {
        self.interfaces.is_empty() || self.interfaces.iter().any(|wanted| wanted == name)
    }
}

fn plan_port(
    graph: &Graph,
    port: &Port,
    options: &Options,
    refused: &[(Stage, String)],
) -> InterfacePlan {
    let card = choose_nic(port, options);
    let queues =
        if options.offload == Offload::Emulated { 0 } else { port.link.driver.receive_queues };
    let nic = card
        .as_ref()
        .map(|&profile| Nic { profile, queues, may_drop: options.offload_drops, refused })
        .map_err(String::as_str);
    let (attach, left_to_linux) =
        match require_card(port, options, nic).and_then(|()| choose_hook(graph, port, options)) {
            Ok(()) => (Attach::Xdp, None),
            Err((attach, why)) => (attach, Some(why)),
        };
    let mut stages = Vec::new();
    if matches!(attach, Attach::Xdp | Attach::Idle) {
        stages = manager::place(&port.stages, nic);
    }
    for family in Family::ALL {
        let route = stages.iter_mut().find(|placed| placed.stage == Stage::route(family));
        if let Some((route, hold)) = route.zip(graph.ingress_hold(port, family)) {
            (route.place, route.reason) = (Place::Linux, hold.detail.clone());
        }
    }
    let on_nic: Vec<Stage> =
        stages.iter().filter(|s| s.place == Place::Nic).map(|s| s.stage).collect();
    let firmware =
        nic.ok().filter(|_| !on_nic.is_empty()).map(|nic| (nic.firmware(&on_nic), nic.profile));
    let offload = match (firmware, options.offload) {
        (None, _) => Offload::Off,
        (_, Offload::Emulated) => Offload::Emulated,
        _ => Offload::Hw,
    };
    InterfacePlan {
        firmware,
        on_card: offload == Offload::Hw && !options.nic_is_external,
        degraded: refused.iter().map(|&(stage, _)| stage).collect(),
        name: port.link.name.clone(),
        ifindex: port.link.ifindex,
        selected: options.selects(&port.link.name),
        attach,
        left_to_linux,
        offload,
        stages,
        ingress: port.ingress.clone(),
        egress: port.egress.clone(),
    }
}

/// The card to place stages on, or why there is none.
fn choose_nic(port: &Port, options: &Options) -> std::result::Result<&'static Profile, String> {
    let link = &port.link;
    match (options.offload, options.nic) {
        (Offload::Off, _) => return Err("offload is off".into()),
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
    let (detail, remedy) = match nic.map(|nic| nic.refused.first()) {
        _ if !wanted => return Ok(()),
        Ok(None) => return Ok(()),
        Ok(Some((_, why))) => {
            (format!("the card refused: {why}"), "--offload auto to move stages to the host")
        }
        Err(why) => (why.into(), "--offload emulated to test the split, or --offload auto"),
    };
    Err((Attach::Failed, Obstacle::new(Reason::IngressDevice, detail).remedy(remedy)))
}

/// Someone else's program that keeps shunt off the hook.
fn holder<'a>(link: &'a Link, options: &Options) -> Option<&'a XdpProgram> {
    let program = link.xdp.as_ref().filter(|program| !program.is_shunt)?;
    let Some(members) = &program.members else { return Some(program) };
    // A dispatcher is no place for a prefix, which the others would see.
    members.iter().find(|member| !member.is_shunt && options.offload == Offload::Emulated)
}

fn choose_hook(
    graph: &Graph,
    port: &Port,
    options: &Options,
) -> std::result::Result<(), (Attach, Obstacle)> {
    let link = &port.link;
    let because = |detail: &str| Obstacle::new(Reason::IngressDevice, detail);
    let driver = &link.driver.name;
    let forced = options.hook == Hook::Xdp;
    if !options.selects(&link.name) {
        return Err((Attach::No, because("it was not named")));
    }
    if let Some(unsupported) = port.ingress.first().filter(|_| !link.could_run_xdp()) {
        return Err((Attach::No, unsupported.clone()));
    }
    if options.nic.is_none() {
        if link.is_veth() && !forced {
            let why = because("XDP on a veth turns its peer's GSO off, which slows TCP");
            return Err((Attach::No, why.remedy("--hook xdp to use it anyway")));
        }
        if link.driver.xdp.is_some_and(|features| !features.native) {
            let why = because(&format!("its driver ({driver}) offers no native XDP"));
            return Err((if forced { Attach::Failed } else { Attach::No }, why));
        }
    }
    if let Some(other) = holder(link, options) {
        let why =
            because(&format!("the program {:?} (id {}) holds its XDP hook", other.name, other.id));
        let remedy =
            format!("stop that program's owner, or: ip link set dev {} xdp off", link.name);
        return Err((Attach::Failed, why.remedy(remedy)));
    }
    // An idle program would only cost time.
    match Family::ALL.map(|family| graph.ingress_hold(port, family)) {
        [Some(hold), Some(_)] if !forced => Err((Attach::Idle, hold.clone())),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Snapshot;
    use crate::graph::tests::router;

    fn planned(hook: Hook, change: impl FnOnce(&mut Snapshot)) -> InterfacePlan {
        let mut snapshot = router();
        change(&mut snapshot);
        let options = Options { hook, ..Default::default() };
        Plan::build(&Graph::build(&snapshot), &options, &Refusals::new()).interfaces.remove(0)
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
    fn a_driver_without_xdp_fails_only_when_xdp_is_forced() {
        let plain =
            |snapshot: &mut Snapshot| snapshot.links[0].driver.xdp = Some(Default::default());
        assert_eq!(planned(Hook::Auto, plain).attach, Attach::No);
        assert_eq!(planned(Hook::Xdp, plain).attach, Attach::Failed);
    }

    #[test]
    fn a_family_that_is_not_forwarded_gets_no_stage() {
        let plan = planned(Hook::Auto, |snapshot| snapshot.sysctls.all.ipv6.forwarding = false);
        assert_eq!(plan.place_of(Stage::RouteIpv4), Some(Place::Host));
        assert_eq!(plan.place_of(Stage::RouteIpv6), None);
    }
}
