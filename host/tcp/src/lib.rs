//! TCP over IPv4 and IPv6, without a clock or I/O.
//!
//! A driver gives a [`Stack`] the time and packets, and a [`Wire`] to send on. One turn is
//! [`Stack::advance`], [`Stack::receive`] for each packet, the user's calls, and [`Stack::flush`].
#![forbid(unsafe_code)]

mod api;
mod connection;
mod cookie;
mod cubic;
mod list;
mod packet;
mod pool;
mod ranges;
mod reassembly;
mod ring;
mod rtt;
mod scoreboard;
mod secret;
mod seq;
mod stack;
mod wheel;

pub use api::{Config, Event, KeepAlive, Socket, Stats, Wire};
pub use stack::Stack;

/// Microseconds on any monotonic clock.
pub type Micros = u64;

const MILLISECOND: Micros = 1_000;
const SECOND: Micros = 1_000_000;
/// The deadline of a timer that is off.
const NEVER: Micros = Micros::MAX;

/// One of Linux's error numbers.
type Errno = i32;
