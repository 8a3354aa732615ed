//! The receiver: storing data, when to acknowledge it, and what window to offer.

use libc::ECONNRESET;

use super::{Connection, READABLE, Shared, State};
use crate::packet::{FIN, Options, Segment};
use crate::pool::SHARE;
use crate::scoreboard::DUPLICATE_THRESHOLD;
use crate::seq::{Seq, Span};
use crate::{MILLISECOND, Micros, NEVER};

/// Segments acknowledged without delay at the start and after a loss, while the sender's window is small.
pub const QUICK_ACKS: u8 = 8;
const ACK_DELAY: Micros = 40 * MILLISECOND;
const MOST_HOLES: usize = 128;
/// For one batch from a peer without SACK, which counts them.
const MOST_DUPLICATE_ACKS: u8 = 64;

impl Connection {
    /// The segment has data or a FIN, and begins no later than the window's edge.
    pub(super) fn input_data(&mut self, segment: &Segment, shared: &mut Shared) {
        let (seq, next) = (segment.header.seq, self.receiver.next);
        let end = seq + segment.payload.len() as u32;
        let start = seq.max(next);
        if self.is_orphan && end > start {
            return self.reset(ECONNRESET, shared);
        }
        if seq < next {
            self.receiver.repeated = Span::new(seq, next);
            self.due.ack = true;
        }
        let stored = self.store(start, &segment.payload[(start - seq) as usize..], shared);
        let has_fin = segment.header.has(FIN) && stored.end == end;
        if stored.end != end {
            self.due.ack = true;
        }
        if start == next {
            self.take_in_order(stored, has_fin, shared);
        } else {
            self.take_out_of_order(stored, has_fin);
        }
    }

    /// Returns the part for which the window and the memory had room.
    fn store(&mut self, start: Seq, bytes: &[u8], shared: &mut Shared) -> Span {
        let wanted = start.until(self.receiver.edge).min(bytes.len() as u32);
        let span = Span::new(start, start + wanted);
        // What is held is not written again: the byte in a keep-alive may be garbage.
        if wanted == 0 || self.receiver.reassembly.as_ref().is_some_and(|held| held.covers(span)) {
            return span;
        }
        if !self.holds_memory() {
            self.progress_at = shared.now;
        }
        let offset = start - self.receiver.next;
        let count = self.receiver.buffer.put(&mut shared.pool, offset, &bytes[..wanted as usize]);
        shared.shortages += usize::from(count < wanted);
        Span::new(start, start + count)
    }

    fn take_in_order(&mut self, stored: Span, mut has_fin: bool, shared: &mut Shared) {
        let receiver = &mut self.receiver;
        let mut end = stored.end;
        if let Some(reassembly) = &mut receiver.reassembly {
            if !has_fin {
                end = reassembly.fill(stored);
                has_fin = reassembly.fin.take_if(|fin| *fin <= end) == Some(end);
            }
            receiver.reassembly.take_if(|reassembly| reassembly.is_empty());
            (self.due.ack, self.due.duplicate_acks) = (true, 0);
        }
        if end != receiver.next {
            receiver.buffer.extend(end - receiver.next);
            receiver.next = end;
            self.signals |= READABLE;
            let is_second = self.ack_at != NEVER;
            let is_window_spent = end.until(receiver.edge) < self.sender.mss;
            self.due.ack |= is_second || is_window_spent || receiver.quick_acks > 0;
            receiver.quick_acks = receiver.quick_acks.saturating_sub(1);
            self.ack_at = self.ack_at.min(shared.now + ACK_DELAY);
        }
        if has_fin {
            self.take_fin(shared);
        }
    }

    fn take_out_of_order(&mut self, stored: Span, has_fin: bool) {
        let receiver = &mut self.receiver;
        if !stored.is_empty() {
            let limit = (receiver.buffer.capacity() / 128).min(MOST_HOLES);
            receiver.reassembly.get_or_insert_default().insert(stored, limit);
        }
        if has_fin {
            receiver.reassembly.get_or_insert_default().fin = Some(stored.end);
        }
        receiver.quick_acks = QUICK_ACKS;
        let most =
            if self.terms.has_sack { DUPLICATE_THRESHOLD as u8 } else { MOST_DUPLICATE_ACKS };
        self.due.duplicate_acks = (self.due.duplicate_acks + 1).min(most);
    }

    fn take_fin(&mut self, shared: &mut Shared) {
        let receiver = &mut self.receiver;
        receiver.has_fin = true;
        receiver.next += 1;
        receiver.edge = receiver.edge.max(receiver.next);
        receiver.reassembly = None;
        self.release_if_read(shared);
        self.signals |= READABLE;
        self.due.ack = true;
        match self.state {
            State::Established => self.state = State::CloseWait,
            State::FinWait1 => self.state = State::Closing,
            _ => self.finish(State::TimeWait, shared),
        }
    }

    pub(super) fn release_if_read(&mut self, shared: &mut Shared) {
        if self.receiver.buffer.is_empty() && self.receiver.reassembly.is_none() {
            self.receiver.buffer.release(&mut shared.pool);
        }
    }

    /// Windows shrink toward a share as memory fills.
    #[inline]
    pub(super) fn receive_capacity(&self, shared: &Shared) -> u32 {
        let limit = shared.config.receive_buffer;
        self.receiver.buffer.reach(&shared.pool, limit).max(SHARE.min(limit) as u32)
    }

    /// The room in the buffer, and whether it is enough to move the edge (RFC 9293, section 3.8.6.2.2).
    #[inline]
    fn receive_room(&self, shared: &Shared) -> (u32, bool) {
        let (capacity, scale) = (self.receive_capacity(shared), self.terms.own_scale);
        let room = (capacity.saturating_sub(self.receiver.buffer.len()) >> scale)
            .min(u16::MAX.into())
            << scale;
        (room, room >= self.offered_window() + self.sender.mss.min(capacity.div_ceil(2)))
    }

    fn offered_window(&self) -> u32 {
        self.receiver.edge - self.receiver.next
    }

    pub(super) fn window_field(&self, shared: &Shared) -> u16 {
        // A peer without SACK counts a duplicate only if the window is the same.
        if self.due.duplicate_acks > 0
            && !self.terms.has_sack
            && self.receiver.next == self.receiver.last_ack
        {
            return self.receiver.last_window;
        }
        let (scale, offered) = (self.terms.own_scale, self.offered_window());
        let window = match self.receive_room(shared) {
            (room, true) => room,
            // Rounding up keeps the edge from moving back, but must not make it creep past the buffer.
            (room, false) => offered.next_multiple_of(1 << scale).min(room).max(offered),
        };
        (window >> scale).try_into().unwrap_or(u16::MAX)
    }

    /// After a read: tells the peer if that at least doubles the window.
    pub(super) fn update_window(&mut self, shared: &Shared) {
        let (room, is_worthwhile) = self.receive_room(shared);
        self.due.ack |=
            is_worthwhile && room / 2 >= self.offered_window() && !self.receiver.has_fin;
    }

    #[inline]
    pub(super) fn owes_loss_report(&self) -> bool {
        let reassembly = self.receiver.reassembly.as_ref();
        self.due.duplicate_acks > 0
            || (self.terms.has_sack && reassembly.is_some_and(|held| held.has_unreported()))
    }

    /// Adds as many SACK blocks as fit in `room` bytes. Returns how many tell of data out of order.
    #[inline]
    pub(super) fn add_blocks(&self, options: &mut Options, room: u32) -> usize {
        let most =
            (room.saturating_sub(4) as usize / 8).min(if self.terms.has_stamps { 3 } else { 4 });
        if !self.terms.has_sack || most == 0 {
            return 0;
        }
        if !self.receiver.repeated.is_empty() {
            options.add_block(self.receiver.repeated);
        }
        let Some(reassembly) = &self.receiver.reassembly else { return 0 };
        let count = most - options.blocks().len();
        reassembly.blocks(count).for_each(|block| options.add_block(block));
        count
    }
}
