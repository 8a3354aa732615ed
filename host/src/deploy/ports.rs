//! The port table: a slot for each interface that can send or receive XDP frames.

use std::collections::{BTreeMap, BTreeSet};

use shunt_loader::{Maps, SharedArray, Table};

use crate::graph::{Obstacle, Port, SourceCheck};
use crate::{Family, Graph, Reason, Result, abi};

pub struct PortTable {
    ports: SharedArray<abi::port>,
    egress: Table<u32, u32>,
    stats: Table<u32, abi::port_stats>,
    /// By ifindex.
    slots: BTreeMap<u32, u32>,
}

/// How many packets took each path.
#[derive(Debug, Clone, Default)]
pub struct Paths {
    pub fast: u64,
    /// Among the fast ones.
    pub dropped: u64,
    pub slow: BTreeMap<Reason, u64>,
}

impl PortTable {
    pub fn open(maps: &Maps) -> Result<Self> {
        Ok(Self {
            ports: maps.shared("ports")?,
            egress: maps.table("egress")?,
            stats: maps.table("port_stats")?,
            slots: BTreeMap::new(),
        })
    }

    pub fn slot(&self, ifindex: u32) -> Option<u32> {
        self.slots.get(&ifindex).copied()
    }

    pub fn paths(&self, ifindex: u32) -> Result<Paths> {
        self.slot(ifindex).map_or(Ok(Paths::default()), |slot| read_paths(&self.stats, slot))
    }

    /// An interface for which there is no room gets no slot, and stays with Linux.
    pub fn replace(&mut self, graph: &Graph) -> Result<()> {
        let wanted = || graph.ports.iter().filter(|port| port.link.could_run_xdp());
        let present: BTreeSet<u32> = wanted().map(|port| port.link.ifindex).collect();
        for (ifindex, slot) in self.slots.clone() {
            // The kernel empties the egress slot of a device that went, even if another came.
            if !present.contains(&ifindex) || self.egress.get(&slot)?.is_none() {
                let unpublished = abi::port { ifindex: 0, ..self.ports.load(slot as usize) };
                self.ports.store(slot as usize, &unpublished);
                self.egress.remove(&slot)?;
                self.slots.remove(&ifindex);
            }
        }
        for port in wanted() {
            if let Some(slot) = self.claim(port.link.ifindex)? {
                self.ports.store(slot as usize, &encode(graph, port));
            }
        }
        Ok(())
    }

    fn claim(&mut self, ifindex: u32) -> Result<Option<u32>> {
        if let Some(slot) = self.slot(ifindex) {
            return Ok(Some(slot));
        }
        let mut probes = (0..abi::PORT_PROBES).map(|probe| (ifindex + probe) % abi::PORT_SLOTS);
        let free = probes.find(|&slot| self.ports.load(slot as usize).ifindex == 0);
        // This fails for a device that has just gone.
        let Some(slot) = free.filter(|slot| self.egress.set(slot, &ifindex).is_ok()) else {
            return Ok(None);
        };
        self.stats.zero_per_cpu(&slot)?;
        self.slots.insert(ifindex, slot);
        Ok(Some(slot))
    }
}

pub fn read_paths(stats: &Table<u32, abi::port_stats>, slot: u32) -> Result<Paths> {
    let cpus = stats.get_per_cpu(&slot)?;
    let total = |code: usize| cpus.iter().map(|cpu| cpu.packets[code]).sum::<u64>();
    let slow = Reason::ALL.into_iter().map(|reason| (reason, total(reason as usize)));
    let dropped = total(abi::REASON_DROPPED as usize);
    Ok(Paths {
        fast: total(abi::REASON_FAST as usize) + dropped,
        dropped,
        slow: slow.filter(|&(_, packets)| packets > 0).collect(),
    })
}

fn encode(graph: &Graph, port: &Port) -> abi::port {
    let family = |family: Family| {
        let routing = port.routing[family];
        let code = |hold: Option<&Obstacle>| hold.map_or(0, |obstacle| obstacle.reason as u8);
        let hold = code(graph.ingress_hold(port, family));
        let filtered = hold == 0 && graph.filter.headers[family].is_some();
        abi::port_family {
            mtu: routing.mtu.try_into().unwrap_or(u16::MAX),
            ingress_hold: if filtered { Reason::CatchingUp as u8 } else { hold },
            egress_hold: code(port.egress_hold(family)),
            flags: bits([
                (routing.port_rules, abi::ROUTE_PORT_RULES),
                (routing.opaque_multipath, abi::ROUTE_OPAQUE_MULTIPATH),
                (routing.sends_redirects, abi::ROUTE_SENDS_REDIRECTS),
                (routing.has_limits, abi::ROUTE_HAS_LIMITS),
                (filtered, abi::ROUTE_FILTERED),
                (routing.mark_rules, abi::ROUTE_MARK_RULES),
                (routing.unambiguous, abi::ROUTE_UNAMBIGUOUS),
            ]) as u8,
            source_check: match routing.source_check {
                SourceCheck::Off => shunt_helpers::abi::SOURCE_CHECK_OFF,
                SourceCheck::Strict => shunt_helpers::abi::SOURCE_CHECK_STRICT,
                SourceCheck::Loose => shunt_helpers::abi::SOURCE_CHECK_LOOSE,
            } as u8,
            unused: 0,
        }
    };
    abi::port {
        ipv4: family(Family::Ipv4),
        ipv6: family(Family::Ipv6),
        mac: port.link.mac.unwrap_or_default(),
        padded: port.padded.into(),
        name: port.link.raw_name,
        ifindex: port.link.ifindex,
        verdicts: bits([
            (port.redirects, abi::PORT_REDIRECTS),
            (port.transmits, abi::PORT_TRANSMITS),
        ]),
    }
}

fn bits<const N: usize>(flags: [(bool, u32); N]) -> u32 {
    flags.into_iter().filter(|&(set, _)| set).fold(0, |all, (_, bit)| all | bit)
}
