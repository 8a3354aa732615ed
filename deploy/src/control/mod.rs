//! How commands reach the daemon of their network namespace: one line of JSON each way.

mod client;
mod runtime;
mod server;

use serde::{Deserialize, Serialize};
use shunt_host::stages::NewStage;
use shunt_monitor::apps::AppSettings;
use shunt_monitor::policy::Policy;
use shunt_monitor::{Interval, Settings};
use shunt_p4::TableChange;

pub use client::Client;
pub use runtime::{Runtime, journal_path};
pub use server::{Call, Server};

use crate::packet::Packet;

/// Raised when a request or a reply changes its meaning.
const VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Request {
    Sync,
    Status,
    Plan,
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

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    version: u32,
    request: T,
}

type Reply<T> = Result<T, String>;
