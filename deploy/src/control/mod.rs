//! How commands reach the daemon of their network namespace: one line of JSON each way.

mod client;
mod runtime;
mod server;

use serde::{Deserialize, Serialize};

pub use client::Client;
pub use runtime::Runtime;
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

    Trace(Packet),
    Stop,
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    version: u32,
    request: T,
}

type Reply<T> = Result<T, String>;
