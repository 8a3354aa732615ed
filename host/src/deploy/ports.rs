//! The port table: a slot for each interface that the fast path can go through.

use std::collections::{BTreeMap, BTreeSet};

use shunt_loader::{Maps, SharedArray, Table};

use super::port_record::encode;
use crate::{Graph, Reason, Result, abi};

pub struct PortTable {
    ports: SharedArray<abi::port>,
    /// For each hook.
    egress: [Table<u32, u32>; 2],
    stats: Table<u32, abi::port_stats>,
    /// By ifindex.
    slots: BTreeMap<u32, u32>,
}

/// How many packets took each path.
#[derive(Debug, Clone, Default)]
pub struct Paths {
    pub fast: u64,
    /// These four are among the fast ones.
    pub dropped: u64,
    pub consumed: u64,
    pub served: u64,
    pub by_shortcut: u64,
    pub slow: BTreeMap<Reason, u64>,
}

impl PortTable {
    pub fn open(maps: &Maps) -> Result<Self> {
        Ok(Self {
            ports: maps.shared("ports")?,
            egress: [maps.table("egress")?, maps.table("tc_egress")?],
            stats: maps.table("port_stats")?,
            slots: BTreeMap::new(),
        })
    }

    pub fn slot(&self, ifindex: u32) -> Option<u32> {
        self.slots.get(&ifindex).copied()
    }

    /// Otherwise an interface without a slot has just gone.
    pub fn is_full_for(&self, ifindex: u32) -> bool {
        self.slot(ifindex).is_none() && self.free_slot(ifindex).is_none()
    }

    fn free_slot(&self, ifindex: u32) -> Option<u32> {
        let slot = |probe| ifindex.wrapping_add(probe * abi::PORT_STRIDE) % abi::PORT_SLOTS;
        (0..abi::PORT_PROBES).map(slot).find(|&slot| self.ports.load(slot as usize).ifindex == 0)
    }

    pub fn paths(&self, ifindex: u32) -> Result<Paths> {
        self.slot(ifindex).map_or(Ok(Paths::default()), |slot| read_paths(&self.stats, slot))
    }

    /// An interface for which there is no room gets no slot, and stays with Linux.
    pub fn replace(&mut self, graph: &Graph) -> Result<()> {
        let wanted = || graph.ports.iter().filter(|port| port.link.is_known());
        let present: BTreeSet<u32> = wanted().map(|port| port.link.ifindex).collect();
        for (ifindex, slot) in self.slots.clone() {
            // The kernel empties the egress slot of a device that went, even if another came.
            if !present.contains(&ifindex) || self.egress[0].get(&slot)?.is_none() {
                let unpublished = abi::port { ifindex: 0, ..self.ports.load(slot as usize) };
                self.ports.store(slot as usize, &unpublished);
                self.egress.iter().try_for_each(|egress| egress.remove(&slot))?;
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
        let free = self.free_slot(ifindex);
        // This fails for a device that has just gone.
        let Some(slot) =
            free.filter(|slot| self.egress.iter().all(|egress| egress.set(slot, &ifindex).is_ok()))
        else {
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
    let [dropped, consumed, served, by_shortcut] =
        [abi::REASON_DROPPED, abi::REASON_CONSUMED, abi::REASON_SERVED, abi::REASON_SHORTCUT]
            .map(|code| total(code as usize));
    Ok(Paths {
        fast: total(abi::REASON_FAST as usize) + dropped + consumed + served + by_shortcut,
        dropped,
        consumed,
        served,
        by_shortcut,
        slow: slow.filter(|&(_, packets)| packets > 0).collect(),
    })
}
