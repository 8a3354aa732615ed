//! Runs frames through a port's real program, and neither sends nor counts them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use shunt_loader::{Loaded, Table};

use super::ports::{self, PortTable};
use super::variant::Variant;
use crate::firewall::Ruling;
use crate::{Graph, Reason, Result, abi};

/// What the programs did with one frame.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trace {
    /// Why it went to Linux; `None` on the fast path.
    pub reason: Option<Reason>,
    /// Where it left on the fast path.
    pub egress: Option<String>,
    /// As it left, or as Linux got it.
    pub frame: Vec<u8>,
    /// A rule dropped it on the fast path.
    pub dropped: bool,
    /// It is a mirror port's, or telemetry.
    pub consumed: bool,
    /// It went to a server's own program.
    #[serde(default)]
    pub served: bool,
    /// What ended its way through each base chain, in order.
    pub rules: Vec<Ruling>,
    /// The middlebox's rules that applied, each with its number.
    #[serde(default)]
    pub middlebox: Vec<(usize, String)>,
}

/// A program with counters and caches of its own.
pub struct DryRun {
    pub loaded: Loaded<1>,
    stats: Table<u32, abi::port_stats>,
    way_out: Table<u32, u32>,
}

pub type DryRuns = BTreeMap<Variant, DryRun>;

impl DryRun {
    pub fn new(loaded: Loaded<1>) -> Result<Self> {
        let (stats, way_out) =
            (loaded.maps.table("port_stats")?, loaded.maps.table("dry_run_egress")?);
        Ok(Self { loaded, stats, way_out })
    }

    /// It names no rules.
    pub fn run(
        &self,
        graph: &Graph,
        ports: &PortTable,
        ifindex: u32,
        frame: &[u8],
    ) -> Result<Trace> {
        let slot = ports.slot(ifindex);
        slot.iter().try_for_each(|slot| self.stats.zero_per_cpu(slot))?;
        let (_, frame) = self.loaded.programs[0].run(frame, Some(ifindex))?;
        let paths = slot.map(|slot| ports::read_paths(&self.stats, slot));
        let paths = paths.transpose()?.unwrap_or_default();
        let mut trace = Trace {
            reason: None,
            egress: None,
            frame,
            dropped: paths.dropped > 0,
            consumed: paths.consumed > 0,
            served: paths.served > 0,
            rules: Vec::new(),
            middlebox: Vec::new(),
        };
        if paths.fast == 0 {
            trace.reason = Some(paths.slow.into_keys().next().unwrap_or(Reason::IngressDevice));
        } else if !trace.dropped && !trace.consumed && !trace.served {
            let slot = self.way_out.get(&0)?;
            let egress = graph.ports.iter().find(|port| ports.slot(port.link.ifindex) == slot);
            trace.egress = egress.map(|port| port.link.name.clone());
        }
        Ok(trace)
    }
}
