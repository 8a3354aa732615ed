//! How much memory and time a client may take.

use crate::{Micros, SECOND};

/// A time may run over by an eighth, or by a second if that is less, so that clients share wake-ups.
#[derive(Clone, Debug)]
pub struct Limits {
    /// For the request line and the header fields together.
    pub header_bytes: usize,
    /// For a new connection's first byte, for a header from its first byte to its last, and for the
    /// client to close after a refusal.
    pub header_time: Micros,
    /// Between requests.
    pub idle_time: Micros,
    /// A client that has an answer to read must take `send_bytes` in each such span.
    pub send_time: Micros,
    pub send_bytes: usize,
    /// For partial headers, waiting requests and unsent answers of all connections together.
    /// Beyond it, the connections with the oldest partial headers are reset, and then the newcomer.
    pub held_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            header_bytes: 16 << 10,
            header_time: 10 * SECOND,
            idle_time: 60 * SECOND,
            send_time: 30 * SECOND,
            send_bytes: 16 << 10,
            held_bytes: 64 << 20,
        }
    }
}
