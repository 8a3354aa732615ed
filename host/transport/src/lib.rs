//! TCP on AF_XDP. It takes only its own ports from Linux, and sleeps when idle.
//!
//! Open a [`Device`], and give each of its queues a thread. A [`Queue`] is a [`Stack`] of its own.

mod device;
mod hops;
mod pace;
mod post;
mod queue;
mod wire;
mod xsk;

pub use device::{Device, Options};
pub use queue::Queue;
pub use shunt_host::steering::Counts;
pub use shunt_host::{Error, Result};
pub use shunt_tcp::{Config, Event, KeepAlive, Micros, Socket, Stack, Stats};
