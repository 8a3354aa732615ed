//! What an acceptable ACK does to the sender.

use super::recovery::Feedback;
use super::{Connection, Shared, State};
use crate::packet::{Header, Segment};
use crate::{MILLISECOND, Micros, NEVER};

impl Connection {
    /// The acknowledgment lies between `una` and `next`.
    pub(super) fn input_ack(&mut self, segment: &Segment, shared: &mut Shared) {
        let header = &segment.header;
        let acked = header.ack - self.sender.una;
        let window = u32::from(header.window) << self.terms.peer_scale;
        let is_idle = self.sender.flight().is_empty();
        let is_duplicate = acked == 0
            && !is_idle
            && segment.end() == header.seq
            && window == self.sender.window
            && window > 0;
        if acked > 0 || header.seq >= self.sender.window_seq {
            if self.sender.window == 0 && window > 0 {
                self.retry_at = NEVER;
            }
            self.sender.window_seq = header.seq;
            self.set_peer_window(window);
        }
        let has_acked_fin = acked > self.sender.buffer.len();
        if acked > 0 {
            self.advance(header, acked, shared);
        } else if is_idle || window == 0 {
            // A peer that answers probes may keep its window shut (RFC 9293, section 3.8.6.1).
            self.sender.retries = 0;
        }

        let hints_at_loss = if self.terms.has_sack {
            header.options.block_count > 0 && !is_idle
        } else {
            is_duplicate
        };
        let was_holding = self.is_in_fast_recovery();
        if hints_at_loss || self.recovery.is_some() {
            self.recover(&Feedback { options: &header.options, acked, is_duplicate }, shared);
        }
        if acked > 0 && !was_holding && !self.is_in_fast_recovery() {
            let rtt = self.rtt.smoothed().unwrap_or(0);
            self.cubic.on_ack(acked, self.sender.load, self.sender.mss, shared.now, rtt);
        }
        if has_acked_fin {
            self.progress_at = shared.now;
            match self.state {
                State::FinWait1 => self.state = State::FinWait2,
                State::Closing => self.finish(State::TimeWait, shared),
                _ => self.finish(State::Closed, shared),
            }
        }
    }

    pub(super) fn set_peer_window(&mut self, window: u32) {
        self.sender.window = window;
        self.sender.largest_window = self.sender.largest_window.max(window);
    }

    fn advance(&mut self, header: &Header, acked: u32, shared: &mut Shared) {
        self.sender.una = header.ack;
        self.measure(header, shared.now);
        let sender = &mut self.sender;
        sender.buffer.consume(acked.min(sender.buffer.len()));
        if sender.buffer.is_empty() {
            sender.buffer.release(&mut shared.pool);
        }
        sender.retries = 0;
        (self.due.forced, self.due.empty_probe) = (false, false);
        self.retry_at = NEVER;
        self.restart_loss_timer();
        self.note_progress(acked, shared.now);
        self.offer_room(shared);
    }

    /// One segment at a time is timed, in microseconds. After a timeout the echo serves, if it is
    /// of the last retransmission: an older one would count the wait for a lost ACK.
    pub(super) fn measure(&mut self, header: &Header, now: Micros) {
        let sender = &mut self.sender;
        if sender.timed.take_if(|end| *end <= header.ack).is_some() {
            self.rtt.sample(now - sender.timed_at);
        } else if sender.retries > 0
            && self.terms.has_stamps
            && let Some(stamps) = header.options.stamps
        {
            let age = self.stamp(now) - stamps.echo;
            if age <= self.stamp(now) - self.stamp(self.sender.sent_at) {
                self.rtt.sample(Micros::from(age) * MILLISECOND);
            }
        }
    }
}
