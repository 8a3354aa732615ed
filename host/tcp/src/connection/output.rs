//! Chooses and sends segments. State changes only once the wire has taken one.

use super::recovery::Recovery;
use super::{Connection, Shared, State};
use crate::packet::{self, ACK, FIN, Header, Options, PSH, RST, Stamps};
use crate::seq::{Seq, Span};
use crate::{Micros, NEVER, SECOND, Wire};

/// Segments that one connection sends before the next has its turn.
const BURST: usize = 16;
/// When a path that was narrowed is tried at full width again (RFC 1191, section 6.3).
const NARROW_TIME: Micros = 600 * SECOND;
const FULL_LOAD: u32 = 1 << 31;

#[derive(PartialEq)]
pub enum Progress {
    Done,
    /// Its turn is over.
    More,
    /// The wire has no room.
    Blocked,
}

impl Connection {
    pub fn output(&mut self, wire: &mut impl Wire, shared: &mut Shared) -> Progress {
        if self.is_opening() {
            return self.output_handshake(wire, shared);
        }
        if self.state == State::Closed {
            return self.output_reset(wire, shared);
        }
        // These go without data, or they would not count as duplicates.
        while self.owes_loss_report() {
            if !self.send_empty(wire, self.acceptable_seq(), shared) {
                return Progress::Blocked;
            }
        }
        if self.stream_end() != self.sender.una {
            let progress = self.output_data(wire, shared);
            self.arm(shared.now);
            if progress != Progress::Done {
                return progress;
            }
        }
        if self.due.ack && !self.send_empty(wire, self.acceptable_seq(), shared) {
            return Progress::Blocked;
        }
        if self.due.empty_probe && !self.send_empty(wire, self.sender.una.back(1), shared) {
            return Progress::Blocked;
        }
        self.due.empty_probe = false;
        Progress::Done
    }

    pub fn owes_reset(&self) -> bool {
        self.due.reset
    }

    /// Whether a flush has an ACK to send.
    pub fn owes_ack(&self) -> bool {
        self.due.ack && self.state != State::Closed
    }

    fn output_reset(&mut self, wire: &mut impl Wire, shared: &mut Shared) -> Progress {
        let header = Header {
            seq: self.acceptable_seq(),
            ack: self.receiver.next,
            flags: RST | ACK,
            ..Header::default()
        };
        if self.due.reset && !packet::send(wire, &mut shared.stats, &self.tuple, &header, 0, |_| ())
        {
            return Progress::Blocked;
        }
        self.due.reset = false;
        Progress::Done
    }

    fn output_data(&mut self, wire: &mut impl Wire, shared: &mut Shared) -> Progress {
        let sender = &mut self.sender;
        if sender.flight().is_empty() && shared.now - sender.sent_at > self.rtt.timeout() {
            self.cubic.on_idle(sender.mss);
        }
        if sender.mss < self.terms.full_mss.into() && shared.now - sender.narrowed_at > NARROW_TIME
        {
            sender.mss = self.terms.full_mss.into();
        }
        if self.due.tail_probe && !self.probe_tail(wire, shared) {
            return Progress::Blocked;
        }
        for _ in 0..BURST {
            let Some(span) = self.next_span() else {
                self.due.forced = false;
                self.sender.load = self.sender.flight().len();
                return Progress::Done;
            };
            if !self.due.forced && !self.has_network_room(span) {
                self.sender.load = FULL_LOAD;
                return Progress::Done;
            }
            if !self.send_span(wire, span, shared) {
                return Progress::Blocked;
            }
        }
        Progress::More
    }

    /// The end of all that there is to send, with the FIN.
    #[inline]
    pub(super) fn stream_end(&self) -> Seq {
        self.sender.data_end()
            + matches!(self.state, State::FinWait1 | State::Closing | State::LastAck).into()
    }

    /// The next segment that the peer's window allows: lost data first, then new.
    #[inline]
    fn next_span(&self) -> Option<Span> {
        let sender = &self.sender;
        let lost = self.recovery.as_ref().and_then(|recovery| recovery.board.first_lost());
        let Span { start, end } = lost.unwrap_or(Span::new(sender.next, self.stream_end()));
        let wanted = start.until(end.min(sender.data_end())).min(sender.mss);
        let length = wanted.min(start.until(sender.window_end()));
        let is_silly = length < wanted
            && length < sender.largest_window / 2
            && lost.is_none()
            && !self.due.forced;
        let has_fin = start + length == sender.data_end() && end > sender.data_end();
        Some(Span::new(start, start + length + has_fin.into()))
            .filter(|span| !span.is_empty() && !is_silly)
    }

    #[inline]
    fn has_network_room(&self, span: Span) -> bool {
        let departed =
            self.recovery.as_ref().map_or(0, |recovery| recovery.departed(self.sender.mss));
        let pipe = self.sender.flight().len().saturating_sub(departed);
        pipe == 0
            || pipe + span.start.until(span.end.min(self.sender.data_end())) <= self.cubic.window()
    }

    /// Draws an ACK that shows what was lost: with new data if it can, else with the last again.
    fn probe_tail(&mut self, wire: &mut impl Wire, shared: &mut Shared) -> bool {
        let fresh = self.next_span();
        if let Some(span) = fresh.or_else(|| self.last_span()) {
            if !self.send_span(wire, span, shared) {
                return false;
            }
            let stamp = self.stamp(shared.now);
            if let (None, Some(recovery)) = (fresh, &mut self.recovery) {
                recovery.note_probe(span.end, stamp);
            }
            shared.stats.loss_probes += 1;
        }
        self.due.tail_probe = false;
        true
    }

    fn last_span(&self) -> Option<Span> {
        let sender = &self.sender;
        let flight = sender.flight();
        let gap = self
            .recovery
            .as_ref()
            .map_or(Some(flight), |recovery| recovery.board.last_unsacked(flight))?;
        let data_end = gap.end.min(sender.data_end());
        let span = Span::new(gap.start.max(data_end.back(sender.mss)), gap.end);
        (!span.is_empty() && data_end <= sender.window_end()).then_some(span)
    }

    fn send_span(&mut self, wire: &mut impl Wire, span: Span, shared: &mut Shared) -> bool {
        let data_end = self.sender.data_end();
        let length = span.start.until(span.end.min(data_end));
        let fin = if span.end > data_end { FIN } else { 0 };
        let push = if length > 0 && span.end >= data_end { PSH } else { 0 };
        if !self.send(wire, span.start, length, fin | push, shared) {
            return false;
        }
        let (sender, now) = (&mut self.sender, shared.now);
        if span.start == sender.una {
            self.retry_at = NEVER;
        }
        if span.start == sender.next {
            sender.next = span.end;
            if sender.timed.is_none() {
                (sender.timed, sender.timed_at) = (Some(span.end), now);
            }
        } else {
            // Karn. With SACK, a sample does not wait for the holes below it.
            sender
                .timed
                .take_if(|end| !self.terms.has_sack || end.is_within(span.start + 1, span.end));
            Recovery::of(&mut self.recovery, sender.una).board.resend(span, sender.next, now);
            shared.stats.retransmitted += 1;
        }
        (sender.sent_at, sender.window_probes) = (now, 0);
        (self.due.forced, self.due.empty_probe) = (false, false);
        self.loss_at = NEVER;
        true
    }

    /// `next`, unless that is beyond a window that has shrunk by more than rounding explains.
    #[inline]
    fn acceptable_seq(&self) -> Seq {
        let (next, window_end) = (self.sender.next, self.sender.window_end());
        if window_end.until(next) > 1 << self.terms.peer_scale { window_end } else { next }
    }

    pub(super) fn send_empty(
        &mut self,
        wire: &mut impl Wire,
        seq: Seq,
        shared: &mut Shared,
    ) -> bool {
        let counts = self.terms.has_sack || self.receiver.next == self.receiver.last_ack;
        let is_sent = self.send(wire, seq, 0, 0, shared);
        self.due.duplicate_acks =
            self.due.duplicate_acks.saturating_sub((is_sent && counts).into());
        is_sent
    }

    fn send(
        &mut self,
        wire: &mut impl Wire,
        seq: Seq,
        length: u32,
        flags: u8,
        shared: &mut Shared,
    ) -> bool {
        let stamps = self
            .terms
            .has_stamps
            .then(|| Stamps { value: self.stamp(shared.now), echo: self.receiver.stamp });
        let options = Options { stamps, ..Options::default() };
        let window = self.window_field(shared);
        let mut header =
            Header { seq, ack: self.receiver.next, flags: flags | ACK, window, options };
        let reported = self.add_blocks(&mut header.options, self.sender.mss - length);
        let payload = |into: &mut [u8]| self.sender.buffer.copy(seq - self.sender.una, into);
        if !packet::send(wire, &mut shared.stats, &self.tuple, &header, length as usize, payload) {
            return false;
        }
        let receiver = &mut self.receiver;
        receiver.edge =
            receiver.edge.max(receiver.next + (u32::from(window) << self.terms.own_scale));
        (receiver.last_ack, receiver.last_window, receiver.repeated) =
            (receiver.next, window, Span::default());
        if let Some(reassembly) = &mut receiver.reassembly {
            reassembly.reported(reported);
        }
        self.due.ack = false;
        self.ack_at = NEVER;
        true
    }
}
