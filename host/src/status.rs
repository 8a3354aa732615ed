//! What a running deployment reports.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::firewall::Ruling;
use crate::graph::Obstacle;
use crate::placement::{Hook, Offload};
use crate::{Counters, Reason};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub interfaces: Vec<InterfaceStatus>,
    /// Everything received on an attached interface, fast or slow.
    pub counters: Counters,
    /// Distinct flows among it, estimated.
    pub flows: u64,
    /// How often the kernel dropped announcements, and how often the routes were read in full.
    pub netlink_overruns: u64,
    pub route_scans: u64,
    /// The rules that have sent the most packets to Linux.
    pub slow_rules: Vec<SlowRule>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SlowRule {
    #[serde(flatten)]
    pub ruling: Ruling,
    pub packets: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct InterfaceStatus {
    pub name: String,
    /// These three are `None` where no program is attached.
    pub hook: Option<Hook>,
    pub offload: Option<Offload>,
    pub instructions: Option<u32>,
    pub left_to_linux: Option<Obstacle>,
    pub fast: u64,
    /// Those of the fast ones that a rule dropped.
    pub dropped: u64,
    /// Those that ended in the monitor: mirrored, telemetry, or dropped by an application.
    pub consumed: u64,
    /// Those of the fast ones that went to a server's own program.
    #[serde(default)]
    pub served: u64,
    /// Those of the fast ones that were forwarded with one lookup for all stages.
    #[serde(default)]
    pub by_shortcut: u64,
    pub slow: u64,
    pub slow_by_reason: BTreeMap<Reason, u64>,
}

/// A report as JSON has it.
#[derive(Serialize, Deserialize)]
pub struct Versioned<T> {
    pub version: u32,
    #[serde(flatten)]
    pub report: T,
}

impl<T> Versioned<T> {
    /// It rises only if a field goes or changes its meaning.
    pub const VERSION: u32 = 1;

    pub fn new(report: T) -> Self {
        Self { version: Self::VERSION, report }
    }
}
