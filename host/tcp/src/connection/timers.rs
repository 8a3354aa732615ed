//! A connection's deadlines, and what happens at each.

use libc::ETIMEDOUT;

use super::{Connection, Shared, State};
use crate::{KeepAlive, MILLISECOND, Micros, NEVER, SECOND};

// Linux's defaults: about two minutes, one minute, and a quarter of an hour.
const SYN_RETRIES: u8 = 6;
const SYN_ACK_RETRIES: u8 = 5;
const RETRIES: u8 = 15;
/// After this many timeouts in a row, the path may be dropping large packets without a word.
const BLACK_HOLE_RETRIES: u8 = 3;
/// An MSS does not count options, though a path does.
const MOST_OPTION_BYTES: u16 = 40;
/// For a closed socket: how long the peer has to send its FIN, and to make progress before that.
const FIN_WAIT_TIME: Micros = 60 * SECOND;
const ORPHAN_TIME: Micros = 120 * SECOND;
const PROBE_MARGIN: Micros = 2 * MILLISECOND;

pub struct Keeper {
    settings: KeepAlive,
    probed_at: Micros,
    pub unanswered: u8,
}

impl Connection {
    pub fn set_keep_alive(&mut self, settings: Option<KeepAlive>) {
        self.keeper =
            settings.map(|settings| Box::new(Keeper { settings, probed_at: 0, unanswered: 0 }));
    }

    /// TIME-WAIT is not among these: the stack keeps it in a queue.
    #[inline]
    pub fn deadline(&self) -> Micros {
        if matches!(self.state, State::TimeWait | State::Closed) {
            return NEVER;
        }
        self.ack_at
            .min(self.retry_at)
            .min(self.loss_at)
            .min(self.orphan_deadline())
            .min(self.keep_alive_deadline())
    }

    /// In TIME-WAIT, when that last began.
    pub fn waiting_since(&self) -> Micros {
        self.heard_at
    }

    pub fn end_time_wait(&mut self) {
        self.state = State::Closed;
    }

    #[inline]
    fn orphan_deadline(&self) -> Micros {
        match self.state {
            _ if !self.is_orphan => NEVER,
            State::FinWait2 => self.progress_at + FIN_WAIT_TIME,
            _ => self.progress_at + ORPHAN_TIME,
        }
    }

    #[inline]
    fn keep_alive_deadline(&self) -> Micros {
        match &self.keeper {
            Some(keeper) if !self.is_opening() && self.stream_end() == self.sender.una => {
                match keeper.unanswered {
                    0 => self.heard_at.saturating_add(keeper.settings.idle.max(MILLISECOND)),
                    _ => keeper.probed_at.saturating_add(keeper.settings.interval.max(MILLISECOND)),
                }
            }
            _ => NEVER,
        }
    }

    /// Starts the sender's timers that are off, while there is something to send or in flight.
    pub(super) fn arm(&mut self, now: Micros) {
        if self.retry_at == NEVER {
            self.retry_at = now + self.rtt.doubled(self.sender.window_probes);
        }
        if self.loss_at == NEVER
            && let Some(wait) = self.loss_wait()
        {
            self.loss_at = now + wait;
        }
    }

    fn loss_wait(&self) -> Option<Micros> {
        if self.recovery.as_ref().is_some_and(|recovery| recovery.board.has_doubt()) {
            return Some((self.rtt.least() / 4).max(MILLISECOND));
        }
        // The ACK for a lone segment may be delayed for as long as the retransmission timer allows.
        let least_flight = if self.recovery.is_some() { 0 } else { self.sender.mss + 1 };
        let may_probe = self.terms.has_sack
            && !self.sender.has_probed_tail
            && self.sender.flight().len() > least_flight;
        self.rtt.smoothed().filter(|_| may_probe).map(|rtt| 2 * rtt + PROBE_MARGIN)
    }

    /// The peer has reported something new.
    pub(super) fn restart_loss_timer(&mut self) {
        self.loss_at = NEVER;
        (self.sender.has_probed_tail, self.due.tail_probe) = (false, false);
    }

    /// Does what is due, which may be nothing.
    pub fn expire(&mut self, shared: &mut Shared) {
        let now = shared.now;
        if self.deadline() > now {
            return;
        }
        if self.orphan_deadline() <= now {
            // As in Linux, FIN-WAIT-2 ends in silence.
            return if self.state == State::FinWait2 {
                self.fail(ETIMEDOUT, shared)
            } else {
                self.reset(ETIMEDOUT, shared)
            };
        }
        if self.ack_at <= now {
            (self.ack_at, self.due.ack) = (NEVER, true);
        }
        if self.retry_at <= now {
            self.retry(shared);
        } else if self.loss_at <= now {
            self.suspect_loss(shared);
        } else if self.keep_alive_deadline() <= now {
            self.keep_alive(shared);
        }
    }

    fn retry(&mut self, shared: &mut Shared) {
        let limit = match self.state {
            _ if !self.is_opening() => RETRIES,
            _ if self.is_active => SYN_RETRIES,
            _ => SYN_ACK_RETRIES,
        };
        if self.sender.retries >= limit {
            return self.fail(ETIMEDOUT, shared);
        }
        self.sender.retries += 1;
        self.retry_at = NEVER;
        if self.sender.flight().is_empty() {
            self.sender.window_probes = self.sender.window_probes.saturating_add(1);
            (self.due.forced, self.due.empty_probe) = (true, true);
            return;
        }
        shared.stats.timeouts += 1;
        self.rtt.back_off();
        if self.is_opening() {
            self.due.syn = true;
            return;
        }
        let floor = self.tuple.default_mss();
        let may_be_large = self.sender.flight().len() > (floor - MOST_OPTION_BYTES).into();
        if self.sender.retries >= BLACK_HOLE_RETRIES && may_be_large {
            self.narrow(floor, shared.now);
        }
        self.restart_after_timeout(shared.now);
        self.due.empty_probe = true;
    }

    fn suspect_loss(&mut self, shared: &mut Shared) {
        self.loss_at = NEVER;
        if let Some(recovery) = self.recovery.as_mut().filter(|recovery| recovery.board.has_doubt())
        {
            recovery.board.judge_holes();
            self.react_to_loss(shared);
        } else {
            (self.sender.has_probed_tail, self.due.tail_probe) = (true, true);
            self.retry_at = NEVER;
        }
    }

    fn keep_alive(&mut self, shared: &mut Shared) {
        let Some(keeper) = &mut self.keeper else { return };
        if keeper.unanswered >= keeper.settings.probes.max(1) {
            return self.reset(ETIMEDOUT, shared);
        }
        keeper.unanswered += 1;
        keeper.probed_at = shared.now;
        self.due.empty_probe = true;
    }
}
