//! Brings each interface's hooks to what the plan says, one safe step at a time.
//!
//! While a card makes prefixes, or its frames are still in the rings, the host must strip them. So
//! the host's program comes first and goes last, and knows every prefix that the card may make.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use std::{io, thread};

use super::cards::Cards;
use super::ports::PortTable;
use super::programs::Programs;
use super::sharing::Sharing;
use super::tc;
use super::variant::Variant;
use super::xdp::{self, Side};
use crate::graph::{Obstacle, Port};
use crate::netlink::errno;
use crate::placement::{Attach, Hook, InterfacePlan, Place, Refusals, Stage};
use crate::snapshot::Link;
use crate::{Graph, Plan, Reason, Result, abi};

/// Each step waits for the kernel, and the lease must be renewed between them.
const TIME_FOR_STEPS: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Attachments {
    pub may_use_tc: bool,
    pub cards: Cards,
    pub sharing: Sharing,
    pub card_refusals: Refusals,
    /// What a card takes depends on the MTU, so a new one gives it another try.
    refused_at_mtu: BTreeMap<u32, u32>,
    /// A refusal holds until the link changes, since each try can reset a NIC.
    driver_refusals: BTreeMap<u32, (Link, Obstacle)>,
    /// With `auto` such a port moves to TC. Only a new MTU gives XDP another try.
    pub xdp_refusals: BTreeMap<u32, u32>,
}

pub enum Step {
    None,
    Taken,
    CardRefused(String),
    DriverRefused(io::Error),
    TcRefused(io::Error),
}

impl From<io::Result<()>> for Step {
    fn from(outcome: io::Result<()>) -> Self {
        outcome.map_or_else(Self::DriverRefused, |()| Self::Taken)
    }
}

impl Attachments {
    /// Notes in `plan` where it fails. Returns whether it took a step, after which the links must
    /// be read and the plan made again.
    pub fn apply(
        &mut self,
        graph: &Graph,
        plan: &mut Plan,
        programs: &mut Programs,
        ports: &PortTable,
    ) -> Result<bool> {
        let links = || graph.ports.iter().map(|port| &port.link);
        self.driver_refusals.retain(|_, (before, _)| links().any(|link| same_setup(before, link)));
        self.refused_at_mtu.retain(|&ifindex, mtu| {
            links().any(|link| (link.ifindex, link.mtu) == (ifindex, *mtu))
        });
        let refusing = self.card_refusals.len() + self.xdp_refusals.len();
        self.xdp_refusals.retain(|&ifindex, mtu| {
            graph.port_of(ifindex).is_some_and(|port| port.link.mtu == *mtu)
        });
        self.card_refusals.retain(|ifindex, _| self.refused_at_mtu.contains_key(ifindex));
        if self.card_refusals.len() + self.xdp_refusals.len() < refusing {
            return Ok(true);
        }
        let (mut stepped, deadline) = (false, Instant::now() + TIME_FOR_STEPS);
        for (port, plan) in graph.ports.iter().zip(&mut plan.interfaces) {
            if stepped && Instant::now() > deadline {
                break;
            }
            if plan.attach.hook().is_some() && ports.is_full_for(plan.ifindex) {
                let detail =
                    format!("shunt's table of {} ports has no room for it", abi::PORT_SLOTS);
                plan.fail(Obstacle::new(Reason::IngressDevice, detail));
            }
            stepped |= self.apply_one(graph, port, plan, programs)?;
        }
        if !stepped {
            self.cards.keep_only_attached(graph, &programs.workshop.shelf);
            self.sharing.keep_only(&links().collect::<Vec<_>>());
        }
        Ok(stepped)
    }

    fn apply_one(
        &mut self,
        graph: &Graph,
        port: &Port,
        plan: &mut InterfacePlan,
        programs: &mut Programs,
    ) -> Result<bool> {
        let link = &port.link;
        if let Some((_, obstacle)) = self.driver_refusals.get(&link.ifindex) {
            plan.fail(obstacle.clone());
            // What is left on the host stays, but a prefix that nobody strips must not.
            if !matches!(link.own_programs(), [None, Some(_)]) {
                return Ok(false);
            }
        }
        let wanted = <[_; 2]>::from(wanted_programs(graph, port, plan)).into_iter().flatten();
        if let Some(why) =
            wanted.filter_map(|variant| programs.why_refused(variant).cloned()).next()
        {
            plan.fail(Obstacle::new(Reason::Stage, why).remedy("shunt stage remove NAME"));
            return Ok(false);
        }
        match self.step(graph, port, plan, programs)? {
            Step::None => return Ok(false),
            Step::Taken => {}
            Step::DriverRefused(error) | Step::TcRefused(error)
                if errno(&error) == Some(libc::ENODEV) => {}
            Step::TcRefused(error) => {
                let obstacle = Obstacle::new(
                    Reason::TcFilter,
                    format!("its TC hook refused the program: {error}"),
                );
                return Ok(self
                    .driver_refusals
                    .insert(link.ifindex, (link.clone(), obstacle))
                    .is_none());
            }
            Step::DriverRefused(_) if self.may_use_tc && port.hook == Some(Hook::Xdp) => {
                self.xdp_refusals.insert(link.ifindex, link.mtu);
            }
            Step::DriverRefused(error) => {
                let refusal = (link.clone(), xdp::refusal(link, &error));
                return Ok(self.driver_refusals.insert(link.ifindex, refusal).is_none());
            }
            Step::CardRefused(why) => {
                self.refused_at_mtu.insert(link.ifindex, link.mtu);
                let on_card = plan.stages.iter().filter(|placed| placed.place == Place::Nic);
                let last =
                    on_card.map(|placed| placed.stage).rfind(|&stage| stage != Stage::Prefix);
                self.card_refusals
                    .entry(link.ifindex)
                    .or_default()
                    .extend(last.map(|stage| (stage, why)));
            }
        }
        Ok(true)
    }

    fn step(
        &mut self,
        graph: &Graph,
        port: &Port,
        plan: &InterfacePlan,
        programs: &mut Programs,
    ) -> Result<Step> {
        let link = &port.link;
        let (on_xdp, on_tc) = wanted_programs(graph, port, plan);
        let step = self.step_on_xdp(link, plan, on_xdp, programs)?;
        if !matches!(step, Step::None) {
            return Ok(step);
        }
        let program = on_tc.map(|variant| programs.get(variant)).transpose()?;
        Ok(match tc::step(link.ifindex, &link.tc, program, port.is_policed()) {
            None => Step::None,
            Some(outcome) => outcome.map_or_else(Step::TcRefused, |()| Step::Taken),
        })
    }

    fn step_on_xdp(
        &mut self,
        link: &Link,
        plan: &InterfacePlan,
        wanted: Option<Variant>,
        programs: &mut Programs,
    ) -> Result<Step> {
        let ifindex = link.ifindex;
        let [on_host, on_card] = link.own_programs();
        let empty_card = || {
            let outcome = xdp::exchange(ifindex, Side::Card, on_card, None);
            thread::sleep(xdp::RING_DRAIN);
            Ok(outcome.into())
        };
        if on_card.is_some() && on_host.is_none() {
            return empty_card();
        }
        let (active, variant) = (wanted.is_some(), wanted.unwrap_or_default());
        let variant =
            Variant { strips_former: variant.strips_former || on_card.is_some(), ..variant };
        if let Some(step) =
            self.sharing.step(link, active.then_some(variant), &programs.workshop)?
        {
            return Ok(step);
        }
        let firmware = plan.firmware.filter(|_| active && plan.on_card);
        let for_card = match firmware
            .map(|firmware| self.cards.get(ifindex, firmware, &programs.workshop))
            .transpose()
        {
            Ok(program) => program,
            Err(why) => return Ok(Step::CardRefused(why)),
        };

        if active && on_host != Some(programs.get(variant)?.id) {
            if let Some((predecessor, _)) = on_host.zip(on_card)
                && !programs.prefixes.inherit(predecessor)?
            {
                return empty_card();
            }
            return Ok(
                xdp::exchange(ifindex, Side::Host, on_host, Some(programs.get(variant)?)).into()
            );
        }
        if for_card.map(|program| program.id) != on_card {
            return match for_card.map(|new| xdp::exchange(ifindex, Side::Card, on_card, Some(new)))
            {
                Some(Ok(())) => Ok(Step::Taken),
                Some(Err(error)) if on_card.is_none() => Ok(Step::CardRefused(error.to_string())),
                // Also for firmware that cannot replace a running program.
                _ => empty_card(),
            };
        }
        if !active && on_host.is_some() {
            return Ok(Step::from(xdp::exchange(ifindex, Side::Host, on_host, None)));
        }
        Ok(Step::None)
    }
}

/// For XDP and for TC.
pub fn wanted_programs(
    graph: &Graph,
    port: &Port,
    plan: &InterfacePlan,
) -> (Option<Variant>, Option<Variant>) {
    let link = &port.link;
    let is_wanted =
        |is_there| plan.attach.hook().is_some() || (plan.attach == Attach::Idle && is_there);
    let variant = Variant::of(graph, port, plan);
    if port.hook != Some(Hook::Tc) {
        return (is_wanted(link.runs_shunt()).then_some(variant), None);
    }
    // One that is there stays, since detaching resets many NICs.
    let stays = link.own_programs()[0].is_some() && !link.is_veth();
    let has_front = is_wanted(link.runs_shunt()) && (stays || plan.firmware.is_some());
    (
        has_front.then(|| Variant::front(plan)),
        is_wanted(link.tc.own().next().is_some()).then_some(variant),
    )
}

/// Whether nothing differs but the carrier, which a failed attach can itself take down.
fn same_setup(before: &Link, now: &Link) -> bool {
    before.ifindex == now.ifindex && *before == Link { running: before.running, ..now.clone() }
}
