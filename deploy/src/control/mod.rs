//! How commands reach the daemon of their network namespace: one line of JSON each way.

mod client;
mod server;

use std::collections::{BTreeMap, VecDeque};
use std::os::fd::AsFd;

use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use serde::{Deserialize, Serialize};
use shunt_host::stages::NewStage;
use shunt_host::{Plan, Status};
use shunt_monitor::apps::AppSettings;
use shunt_monitor::policy::{Policy, Selection};
use shunt_monitor::{Alert, Interval, Settings, Talker};
use shunt_p4::TableChange;

pub use client::Client;
pub use server::{Call, Server};

use crate::packet::Packet;
use crate::shadow;

/// Raised when a request or a reply changes its meaning.
const VERSION: u32 = 1;
/// Room for compiled applications.
const MAX_REQUEST: u64 = 64 << 20;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Request {
    Sync,
    /// One that `watches` keeps the default policies in force.
    Overview {
        watches: bool,
    },
    Plan,
    Reload,
    Sketch,
    /// It lasts until the client hangs up.
    Capture {
        filter: Selection,
        takes_slow: bool,
    },
    Counters,
    Monitor(MonitorRequest),
    Rule(RuleRequest),
    Stage(StageRequest),
    Trace(Packet),
    Stop,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RuleRequest {
    Change(shunt_middlebox::Change),
    List,
    Save,
    Tables { verbose: bool },
    Connections { verbose: bool },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StageRequest {
    Add { stage: Box<NewStage>, verbose: bool },
    Remove(String),
    List,
    Counters(Option<String>),
    Change { stage: String, changes: Vec<TableChange> },
    Tables { stage: String, table: Option<String> },
}

/// All but `Watch` and `Rows` are answered with the monitor's state.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MonitorRequest {
    /// For the intervals from that number on, or from the current one.
    Watch(Option<u64>),
    State,
    Rows {
        app: String,
        most: usize,
    },
    /// With the definition of the application of the same name, if it is new.
    Add(Box<Policy>, Option<Box<AppSettings>>),
    Remove(String),
    Switch {
        name: String,
        running: bool,
    },
    Load(Box<Settings>),
}

/// The answer to `Watch`, which comes within a few seconds even if no interval has ended.
#[derive(Serialize, Deserialize)]
pub struct News {
    pub intervals: Vec<Interval>,
    /// The number to ask for next.
    pub next: u64,
}

/// All that `status`, `top` and the metrics show.
#[derive(Serialize, Deserialize)]
pub struct Overview {
    pub status: Status,
    pub plan: Plan,
    pub is_current: bool,
    /// Steps that have failed.
    pub failures: u64,
    pub digest: Digest,
    pub shadow: Option<shadow::Report>,
}

/// Of the monitor's intervals.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Digest {
    /// Of the last one.
    pub talkers: Vec<Talker>,
    /// The latest new ones.
    pub alerts: VecDeque<Alert>,
    pub alerts_by_kind: BTreeMap<String, u64>,
    pub ipfix_failures: u64,
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    version: u32,
    request: T,
}

type Reply<T> = Result<T, String>;

/// For a connection on which nothing more is to be said.
pub fn has_hung_up(line: impl AsFd) -> bool {
    !matches!(recv(line, &mut [0u8; 1], RecvFlags::DONTWAIT), Err(Errno::AGAIN | Errno::INTR))
}
