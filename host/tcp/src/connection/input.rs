//! The checks that a segment or an ICMP error must pass: RFC 9293 with RFC 5961, PAWS and RFC 5927.

use libc::{ECONNREFUSED, ECONNRESET};

use super::{Connection, Shared, State};
use crate::packet::{ACK, Complaint, FIN, Header, RST, Report, SYN, Segment};
use crate::seq::{Seq, Span};
use crate::{Micros, SECOND};

/// For each connection, since a shared limit would tell an attacker about the others.
const CHALLENGES_PER_SECOND: u8 = 5;
/// A peer's timestamps may have wrapped after this (RFC 7323, section 5.5).
const STAMP_LIFE: Micros = 24 * 86_400 * SECOND;

#[derive(PartialEq)]
pub enum Verdict {
    Taken,
    /// The segment is of another connection: answer it with a RST.
    Refuse,
}

impl Connection {
    pub fn input(&mut self, segment: &Segment, shared: &mut Shared) -> Verdict {
        let header = &segment.header;
        if self.state == State::SynSent {
            return self.input_syn_sent(header, shared);
        }
        if header.has(RST) {
            self.input_reset(header.seq, shared);
        } else if header.has(SYN) {
            if self.state == State::SynReceived && header.seq + 1 == self.receiver.next {
                return self.input_repeated_syn(header, shared.now);
            }
            self.challenge(shared);
        } else if header.has(ACK) && self.screen(segment, shared) {
            if self.state == State::SynReceived {
                if header.ack != self.sender.next {
                    return Verdict::Refuse;
                }
                self.establish(header, shared.now);
            }
            self.input_acceptable(segment, shared);
        }
        Verdict::Taken
    }

    fn input_acceptable(&mut self, segment: &Segment, shared: &mut Shared) {
        let header = &segment.header;
        if !self.is_plausible(header.ack) {
            return self.challenge(shared);
        }
        if self.state == State::TimeWait {
            return;
        }
        self.heard_at = shared.now;
        if let Some(keeper) = &mut self.keeper {
            keeper.unanswered = 0;
        }
        self.note_stamp(header);
        if header.ack >= self.sender.una {
            self.input_ack(segment, shared);
        }
        if segment.end() != header.seq && !self.receiver.has_fin {
            self.input_data(segment, shared);
        }
    }

    /// Whether the segment is new enough and in the window. If not, it may have earned an ACK.
    fn screen(&mut self, segment: &Segment, shared: &mut Shared) -> bool {
        let (seq, end, next) = (segment.header.seq, segment.end(), self.receiver.next);
        let is_stale = self.is_stale(&segment.header, shared.now);
        // The edge itself counts, so that a closed window still takes ACKs and a FIN.
        let is_inside = seq.is_within(next, self.receiver.edge) || (next - seq < end - seq);
        if is_inside && !is_stale {
            return true;
        }
        let reach = (shared.config.receive_buffer as u32).max(u16::MAX.into());
        if end != seq && end.is_within(next.back(reach), next) {
            // A retransmission: our ACK was lost, so this one is never held back.
            self.receiver.repeated = Span::new(seq, end);
            self.due.ack = true;
            if end == next && !is_stale && self.is_plausible(segment.header.ack) {
                self.note_stamp(&segment.header);
            }
            if self.state == State::TimeWait && segment.header.has(FIN) && end == next {
                self.heard_at = shared.now;
            }
        } else if end == seq && seq + 1 == next {
            // A keep-alive or a window probe.
            self.due.ack = true;
        } else {
            self.challenge(shared);
        }
        false
    }

    /// RFC 5961, section 5.2.
    fn is_plausible(&self, ack: Seq) -> bool {
        ack.is_within(self.sender.una.back(self.sender.largest_window), self.sender.next)
    }

    /// The echo is of the earliest segment that the next ACK answers (RFC 7323, section 4.3).
    fn note_stamp(&mut self, header: &Header) {
        if let Some(stamps) = header.options.stamps
            && header.seq <= self.receiver.last_ack
        {
            self.receiver.stamp = stamps.value;
        }
    }

    fn is_stale(&self, header: &Header, now: Micros) -> bool {
        self.terms.has_stamps
            && header.options.stamps.is_some_and(|stamps| stamps.value < self.receiver.stamp)
            && now - self.heard_at < STAMP_LIFE
    }

    fn input_reset(&mut self, seq: Seq, shared: &mut Shared) {
        let receiver = &self.receiver;
        // Some stacks number a RST like their FIN; Linux takes that, too.
        let is_exact = seq == receiver.next || (receiver.has_fin && seq + 1 == receiver.next);
        match self.state {
            // RFC 1337.
            State::TimeWait => {}
            _ if !is_exact => {
                if seq - receiver.next < receiver.edge - receiver.next {
                    self.challenge(shared);
                }
            }
            State::SynReceived => self.fail(ECONNREFUSED, shared),
            State::Closing | State::LastAck if self.sender.buffer.is_empty() => {
                self.finish(State::Closed, shared)
            }
            _ => self.fail(ECONNRESET, shared),
        }
    }

    fn challenge(&mut self, shared: &mut Shared) {
        let second = (shared.now / SECOND) as u16;
        if second != self.challenge_second {
            (self.challenge_second, self.challenges) = (second, 0);
        }
        if self.challenges < CHALLENGES_PER_SECOND && !self.due.ack {
            self.challenges += 1;
            self.due.ack = true;
            shared.stats.challenge_acks += 1;
        }
    }

    /// If this SYN may end TIME-WAIT (RFC 6191), the least sequence number for the new connection.
    pub fn reopening(&self, segment: &Segment, now: Micros) -> Option<Seq> {
        let header = &segment.header;
        if self.state != State::TimeWait || !segment.is_opening() || self.is_stale(header, now) {
            return None;
        }
        let stamps = header.options.stamps.filter(|_| self.terms.has_stamps);
        let is_newer = stamps.is_some_and(|stamps| stamps.value > self.receiver.stamp);
        (is_newer || header.seq >= self.receiver.next).then_some(self.sender.next + u16::MAX.into())
    }

    pub fn input_report(&mut self, report: &Report, shared: &mut Shared) {
        if report.seq - self.sender.una >= self.sender.flight().len() {
            return;
        }
        match report.complaint {
            Complaint::TooBig { mtu } if !self.is_opening() => {
                let is_lower = self.narrow(self.tuple.mss_for(mtu), shared.now);
                if is_lower {
                    self.resend_flight();
                }
            }
            Complaint::Unreachable(error) if self.state == State::SynSent => {
                self.fail(error, shared)
            }
            _ => {}
        }
    }
}
