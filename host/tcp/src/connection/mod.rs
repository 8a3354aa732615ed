//! One connection's state machine (RFC 9293). It knows nothing of tables, listeners or handles.

mod acks;
mod handshake;
mod incoming;
mod input;
mod output;
mod recovery;
mod timers;
mod user;

pub use input::Verdict;
pub use output::Progress;

use crate::cubic::Cubic;
use crate::packet::Tuple;
use crate::pool::Pool;
use crate::reassembly::Reassembly;
use crate::ring::Ring;
use crate::rtt::Rtt;
use crate::secret::{self, Origin};
use crate::seq::{Seq, Span};
use crate::{Config, Errno, Micros, NEVER, Stats};
use recovery::Recovery;
use timers::Keeper;

pub const READABLE: u8 = 1;
pub const WRITABLE: u8 = 2;
pub const FAILED: u8 = 4;

/// Fewer bytes than this are no progress, so that a trickle cannot hold a buffer for ever.
const PROGRESS_BYTES: u32 = 1024;

/// What all connections of a stack use.
pub struct Shared {
    pub now: Micros,
    pub config: Config,
    pub pool: Pool,
    pub stats: Stats,
    /// Segments dropped for lack of memory since the last eviction.
    pub shortages: usize,
}

/// As in Linux, a shutdown changes the state at once, though the FIN may wait behind data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    SynSent,
    SynReceived,
    Established,
    FinWait1,
    FinWait2,
    Closing,
    TimeWait,
    CloseWait,
    LastAck,
    Closed,
}

/// What the SYNs settled.
#[derive(Default)]
struct Terms {
    has_sack: bool,
    has_stamps: bool,
    has_scale: bool,
    own_scale: u8,
    peer_scale: u8,
    /// What our SYN announces; 0 until the route is known.
    own_mss: u16,
    /// The payload of a full segment, before the path has narrowed it.
    full_mss: u16,
}

/// What the next flush is to send.
#[derive(Default)]
struct Due {
    syn: bool,
    ack: bool,
    reset: bool,
    /// One segment, whatever the congestion window and silly-window avoidance say.
    forced: bool,
    tail_probe: bool,
    /// An empty, old segment that draws an ACK, unless data goes out.
    empty_probe: bool,
    duplicate_acks: u8,
}

#[derive(Default)]
struct Sender {
    /// Starts at `una`, once the SYN is acknowledged.
    buffer: Ring,
    una: Seq,
    next: Seq,
    window: u32,
    largest_window: u32,
    /// `SND.WL1`.
    window_seq: Seq,
    mss: u32,
    /// The flight after the last flush, or much more if the congestion window held data back.
    load: u32,
    /// The end of the segment that is being timed.
    timed: Option<Seq>,
    timed_at: Micros,
    sent_at: Micros,
    narrowed_at: Micros,
    /// Timeouts and window probes since the peer last answered.
    retries: u8,
    window_probes: u8,
    has_probed_tail: bool,
    is_shut: bool,
    wants_room: bool,
}

#[derive(Default)]
struct Receiver {
    /// Ends at `next`. Data that is out of order lies beyond its end.
    buffer: Ring,
    reassembly: Option<Box<Reassembly>>,
    next: Seq,
    /// The right edge of the furthest window that was offered.
    edge: Seq,
    /// The acknowledgment and window fields as last sent.
    last_ack: Seq,
    last_window: u16,
    /// Data that came twice, for a D-SACK block (RFC 2883). Empty if there is none.
    repeated: Span,
    /// `TS.Recent`.
    stamp: Seq,
    quick_acks: u8,
    has_fin: bool,
}

pub struct Connection {
    pub tuple: Tuple,
    pub state: State,
    /// Events that the stack has yet to collect.
    pub signals: u8,
    /// Whether `connect` opened it.
    pub is_active: bool,
    is_orphan: bool,
    error: Errno,
    terms: Terms,
    due: Due,
    sender: Sender,
    receiver: Receiver,
    cubic: Cubic,
    rtt: Rtt,
    /// Only while something is, or may be, lost.
    recovery: Option<Box<Recovery>>,
    keeper: Option<Box<Keeper>>,
    stamp_offset: u32,
    /// Bytes delivered either way since `progress_at`.
    moved: u16,
    /// Challenge ACKs sent in the second whose low bits are `challenge_second`.
    challenges: u8,
    challenge_second: u16,
    progress_at: Micros,
    heard_at: Micros,
    ack_at: Micros,
    /// The retransmission timer, or with nothing in flight the persist timer.
    retry_at: Micros,
    /// The end of the wait for reordered data, or else the time for a tail loss probe.
    loss_at: Micros,
}

impl Connection {
    fn new(tuple: Tuple, origin: Origin, now: Micros) -> Self {
        Self {
            tuple,
            state: State::SynSent,
            signals: 0,
            is_active: false,
            is_orphan: false,
            error: 0,
            terms: Terms::default(),
            due: Due { syn: true, ..Due::default() },
            sender: Sender {
                una: origin.sequence,
                next: origin.sequence + 1,
                sent_at: now,
                ..Sender::default()
            },
            receiver: Receiver::default(),
            cubic: Cubic::new(0),
            rtt: Rtt::default(),
            recovery: None,
            keeper: None,
            stamp_offset: origin.stamp_offset,
            moved: 0,
            challenges: 0,
            challenge_second: 0,
            progress_at: now,
            heard_at: now,
            ack_at: NEVER,
            retry_at: NEVER,
            loss_at: NEVER,
        }
    }

    pub fn is_opening(&self) -> bool {
        matches!(self.state, State::SynSent | State::SynReceived)
    }

    /// Ends the connection with an error for the user, and without a word to the peer.
    fn fail(&mut self, error: Errno, shared: &mut Shared) {
        self.error = error;
        self.signals = READABLE | WRITABLE | FAILED;
        self.receiver.buffer.release(&mut shared.pool);
        self.finish(State::Closed, shared);
    }

    /// Enters TIME-WAIT or CLOSED. What the user has yet to read stays.
    fn finish(&mut self, state: State, shared: &mut Shared) {
        self.state = state;
        self.sender.buffer.release(&mut shared.pool);
        self.receiver.reassembly = None;
        self.recovery = None;
        self.keeper = None;
        self.heard_at = shared.now;
    }

    fn stamp(&self, now: Micros) -> Seq {
        secret::stamp(self.stamp_offset, now)
    }

    fn holds_memory(&self) -> bool {
        self.sender.buffer.capacity() + self.receiver.buffer.capacity() > 0
    }

    fn note_progress(&mut self, bytes: u32, now: Micros) {
        let moved = u32::from(self.moved) + bytes;
        if moved >= PROGRESS_BYTES {
            (self.moved, self.progress_at) = (0, now);
        } else {
            self.moved = moved as u16;
        }
    }

    /// For how long it has held a buffer without progress.
    pub fn stalled_for(&self, now: Micros) -> Micros {
        if self.holds_memory() { now - self.progress_at } else { 0 }
    }
}

impl Sender {
    fn flight(&self) -> Span {
        Span::new(self.una, self.next)
    }

    fn data_end(&self) -> Seq {
        self.una + self.buffer.len()
    }

    fn window_end(&self) -> Seq {
        self.una + self.window
    }
}
