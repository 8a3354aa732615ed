//! Brings each interface's hook to what the plan says.

use std::collections::BTreeMap;
use std::io;

use super::ports::PortTable;
use super::programs::Programs;
use super::variant::Variant;
use super::xdp;
use crate::graph::{Obstacle, Port};
use crate::netlink::errno;
use crate::placement::{Attach, InterfacePlan};
use crate::snapshot::Link;
use crate::{Graph, Plan, Reason, Result, abi};

#[derive(Default)]
pub struct Attachments {
    /// A refusal holds until the link changes, since each try can reset a NIC.
    refusals: BTreeMap<u32, (Link, Obstacle)>,
}

impl Attachments {
    /// Notes in `plan` where it fails, and returns whether any hook changed.
    pub fn apply(
        &mut self,
        graph: &Graph,
        plan: &mut Plan,
        programs: &mut Programs,
        ports: &PortTable,
    ) -> Result<bool> {
        self.refusals
            .retain(|_, (link, _)| graph.ports.iter().any(|port| same_setup(link, &port.link)));
        let mut changed = false;
        for (port, plan) in graph.ports.iter().zip(&mut plan.interfaces) {
            if plan.attach == Attach::Xdp && ports.slot(plan.ifindex).is_none() {
                let detail =
                    format!("shunt's table of {} ports has no room for it", abi::PORT_SLOTS);
                plan.fail(Obstacle::new(Reason::IngressDevice, detail));
            }
            changed |= self.apply_one(port, plan, programs)?;
        }
        Ok(changed)
    }

    fn apply_one(
        &mut self,
        port: &Port,
        plan: &mut InterfacePlan,
        programs: &mut Programs,
    ) -> Result<bool> {
        let link = &port.link;
        if let Some((_, obstacle)) = self.refusals.get(&link.ifindex) {
            plan.fail(obstacle.clone());
            return Ok(false);
        }
        let present =
            link.xdp.as_ref().filter(|program| program.is_shunt).map(|program| program.id);
        let wanted = match (plan.attach, present) {
            (Attach::Xdp, _) | (Attach::Idle, Some(_)) => {
                Some(programs.get(Variant::of(port, plan))?)
            }
            _ => None,
        };
        if wanted.map(|program| program.id) == present {
            return Ok(false);
        }
        match xdp::exchange(link.ifindex, present, wanted) {
            Ok(()) => Ok(true),
            // The link or its hook changed since it was read; the next round sees how.
            Err(error) if matches!(errno(&error), Some(libc::ENODEV | libc::EEXIST)) => Ok(true),
            Err(error) => {
                let obstacle = refusal(link, &error);
                plan.fail(obstacle.clone());
                self.refusals.insert(link.ifindex, (link.clone(), obstacle));
                Ok(false)
            }
        }
    }
}

/// Whether nothing differs but the carrier, which a failed attach can itself take down.
fn same_setup(before: &Link, now: &Link) -> bool {
    before.ifindex == now.ifindex && *before == Link { running: before.running, ..now.clone() }
}

fn refusal(link: &Link, error: &io::Error) -> Obstacle {
    let detail = format!("its driver ({}) refused XDP: {error}", link.driver.name);
    let remedy = match link.peer {
        Some(peer) if peer.mtu > 1500 => "lower the MTU at both ends of the veth".into(),
        _ if link.mtu > 1500 => format!("a lower MTU: ip link set dev {} mtu 1500", link.name),
        _ => format!(
            "many drivers need spare queues for XDP: see ethtool -l {}, and dmesg",
            link.name
        ),
    };
    Obstacle::new(Reason::IngressDevice, detail).remedy(remedy)
}
