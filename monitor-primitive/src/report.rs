//! What the monitor tells.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::ipfix::Export;
use crate::policy::Policy;
use crate::{Count, Counters};

/// One instant, on two clocks.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Moment {
    /// The applications' clock, which never goes back.
    pub nanoseconds: u64,
    /// Seconds since 1970.
    pub time: f64,
    /// By this machine's own UDP sockets so far.
    pub datagrams_sent: u64,
}

impl Moment {
    /// The time at which the applications' clock showed `nanoseconds`.
    pub fn time_at(self, nanoseconds: u64) -> f64 {
        let time = self.time - self.nanoseconds.saturating_sub(nanoseconds) as f64 / 1e9;
        (time * 1e3).round() / 1e3
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    /// Of its start, in seconds since 1970.
    pub time: f64,
    pub seconds: f64,
    pub packets: u64,
    pub bytes: u64,
    pub tcp: Count,
    pub udp: Count,
    pub icmp: Count,
    pub syns: u64,
    pub flows: u64,
    /// What was running as it ended.
    pub policies: Vec<String>,
    pub apps: Vec<String>,
    /// The policies that its metrics have started and stopped.
    pub started: Vec<String>,
    pub stopped: Vec<String>,
    pub alerts: Vec<Alert>,
    /// By application: packets for which a table had no room, and packets that it dropped.
    pub overflow: BTreeMap<String, u64>,
    pub blocked: BTreeMap<String, u64>,
    /// For the daemon itself: those of the first accounting application, and what is to be sent.
    #[serde(skip)]
    pub talkers: Vec<Talker>,
    #[serde(skip)]
    pub exports: Vec<Export>,
}

impl Interval {
    pub(crate) fn between(before: &Counters, after: &Counters) -> Self {
        let Count { packets, bytes } = after.all.since(before.all);
        Self {
            packets,
            bytes,
            tcp: after.tcp.since(before.tcp),
            udp: after.udp.since(before.udp),
            icmp: after.icmp.since(before.icmp),
            syns: after.syn.since(before.syn).packets,
            ..Self::default()
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    pub kind: String,
    /// A bare address, or CIDR for a prefix.
    pub target: String,
    /// The sender, where there is just one.
    pub source: Option<String>,
    pub app: String,
    pub time: f64,
    pub message: String,
    /// False while it repeats an alert that has not yet ended.
    pub new: bool,
}

/// One of an interval's heaviest keys, with its figures for a second.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Talker {
    pub flow: String,
    pub packets: f64,
    pub bytes: f64,
}

/// A line of an application's table.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Row {
    /// In the words of a selection.
    pub flow: String,
    pub packets: u64,
    pub bytes: u64,
    pub first_seen: f64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub policies: Vec<PolicyState>,
    /// In the order in which a record visits them.
    pub apps: Vec<AppState>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PolicyState {
    pub policy: Policy,
    pub running: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AppState {
    pub name: String,
    pub kind: crate::apps::Kind,
    pub running: bool,
    /// The kernel's id for each, by name.
    pub maps: BTreeMap<String, u32>,
}
