//! The types that a user and a driver share with the stack.

use std::net::{IpAddr, SocketAddr};

use crate::{Micros, SECOND};

/// A listener or a connection. Once closed it gives `EBADF`, never another's connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Socket(u64);

impl Socket {
    pub(crate) fn new(index: u32, generation: u32) -> Self {
        Self(u64::from(generation) << 32 | u64::from(index))
    }

    pub(crate) fn generation(self) -> u32 {
        (self.0 >> 32) as u32
    }

    /// Never 0.
    pub fn to_bits(self) -> u64 {
        self.0
    }

    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// Dense, and unique among open sockets: for the user's own `Vec` of state.
    pub fn index(self) -> usize {
        self.0 as u32 as usize
    }
}

#[derive(Clone, Debug)]
pub struct Config {
    /// Bytes for each connection, at most.
    pub send_buffer: usize,
    /// Bytes for each connection, at most.
    pub receive_buffer: usize,
    /// Bytes for all buffers together, data that is out of order included. At least 8 KiB are used.
    pub memory: usize,
    /// Half-open and TIME-WAIT ones included.
    pub connections: usize,
    pub time_wait: Micros,
    /// A veth can bring a segment whose checksum field holds only the sum of the pseudo-header.
    pub takes_unfinished_checksums: bool,
    /// For sequence numbers, timestamps, cookies and hashing. Stacks of one device share it.
    /// The default is zeros, which suits only tests.
    pub secret: [u8; 16],
}

impl Default for Config {
    fn default() -> Self {
        Self {
            send_buffer: 1 << 20,
            receive_buffer: 256 << 10,
            memory: 256 << 20,
            connections: 1 << 20,
            time_wait: 60 * SECOND,
            takes_unfinished_checksums: false,
            secret: [0; 16],
        }
    }
}

/// What lies below: routes, neighbours and the device. Packets are IP packets, without Ethernet.
pub trait Wire {
    /// The MTU toward `remote`, or `None` without a route. Asked once for each connection or cookie.
    fn mtu(&mut self, local: IpAddr, remote: IpAddr) -> Option<u16>;

    /// Calls `fill` with exactly `length` bytes of stale memory, and sends them. Returns false,
    /// without calling it, if there is no room now: the stack then goes on at the next flush.
    fn send(
        &mut self,
        local: IpAddr,
        remote: IpAddr,
        length: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool;

    /// Nothing is left of the connection that `connect` opened from this address, not even TIME-WAIT.
    fn release(&mut self, _local: SocketAddr) {}
}

/// Edge-triggered, as with `EPOLLET`. At most one is queued for a socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub socket: Socket,
    pub token: u64,
    /// Data or the peer's FIN has come, or a listener has something to accept.
    pub readable: bool,
    /// `connect` has succeeded, or there is room after a write that was cut short.
    pub writable: bool,
    /// The other two are set as well, and `read` or `write` gives the error.
    pub failed: bool,
}

/// After `idle` without a segment, up to `probes` probes go out, `interval` apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeepAlive {
    pub idle: Micros,
    pub interval: Micros,
    pub probes: u8,
}

#[derive(Clone, Debug, Default)]
pub struct Stats {
    pub segments_in: u64,
    pub segments_out: u64,
    pub retransmitted: u64,
    /// Expiries of the retransmission timer.
    pub timeouts: u64,
    pub fast_recoveries: u64,
    pub loss_probes: u64,
    /// Malformed packets, fragments, other protocols, and addresses that cannot be answered.
    pub bad_segments: u64,
    /// Handshakes that listeners have completed.
    pub accepted: u64,
    /// Segments dropped because an accept queue or the table of connections was full.
    pub overflows: u64,
    pub resets_sent: u64,
    pub cookies_sent: u64,
    pub cookies_accepted: u64,
    pub challenge_acks: u64,
    /// Stalled connections that were reset to free their buffers.
    pub evicted: u64,
    /// As of now, half-open and TIME-WAIT ones included.
    pub connections: u64,
    /// As of now: the size of the buffers that connections hold.
    pub buffered_bytes: u64,
}
