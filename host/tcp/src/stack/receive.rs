//! Takes a packet to its connection, to a listener, or to a RST.

use super::Stack;
use super::slots::Place;
use crate::connection::{Connection, Verdict};
use crate::packet::{self, ACK, Header, Packet, RST, Report, SYN, Segment, Tuple};
use crate::secret::Origin;
use crate::seq::Seq;
use crate::{Wire, cookie};

impl Stack {
    /// Takes one IP packet, which may have padding behind it: TCP, or an ICMP error that quotes TCP.
    /// Only what has no connection is answered at once; the rest waits for `flush`.
    ///
    /// Returns false, having done nothing, if `is_last` is false and the packet is well-formed, is
    /// no SYN, and belongs to no connection here: the driver then offers it to another queue's stack.
    pub fn receive(&mut self, wire: &mut impl Wire, packet: &[u8], is_last: bool) -> bool {
        let is_taken = match &packet::parse(packet, self.shared.config.takes_unfinished_checksums) {
            Some(Packet::Segment(segment)) => self.take_segment(wire, segment, is_last),
            Some(Packet::Report(report)) => self.take_report(report) || is_last,
            None => {
                self.shared.stats.bad_segments += 1;
                true
            }
        };
        self.shared.stats.segments_in += u64::from(is_taken);
        is_taken
    }

    fn take_report(&mut self, report: &Report) -> bool {
        let Some(index) = self.find(&report.tuple, self.secret.table_hash(&report.tuple)) else {
            return false;
        };
        if let Ok(connection) = self.slots.connection_mut(index) {
            connection.input_report(report, &mut self.shared);
            self.settle(index);
        }
        true
    }

    fn take_segment(&mut self, wire: &mut impl Wire, segment: &Segment, is_last: bool) -> bool {
        let hash = self.secret.table_hash(&segment.tuple);
        let flags = segment.header.flags & (SYN | ACK | RST);
        if let Some(index) = self.find(&segment.tuple, hash) {
            if flags != SYN || !self.reopen(wire, segment, index) {
                self.deliver(wire, segment, index);
            }
            return true;
        }
        if !is_last && flags != SYN {
            return false;
        }
        match self.listener_for(&segment.tuple) {
            Some(listener) if segment.is_opening() => {
                self.take_syn(wire, segment, hash, listener, None)
            }
            Some(listener) if flags == ACK => self.take_cookie(wire, segment, hash, listener),
            // A listener ignores all else that has no ACK (RFC 9293, section 3.10.7.2).
            Some(_) if flags & ACK == 0 => {}
            _ => self.refuse(wire, segment),
        }
        true
    }

    fn listener_for(&self, tuple: &Tuple) -> Option<u32> {
        self.listeners.get(&(tuple.local_port, tuple.local)).copied()
    }

    fn deliver(&mut self, wire: &mut impl Wire, segment: &Segment, index: u32) {
        // The handshake stays unfinished, and the SYN-ACK's timer makes the peer try again.
        if let Place::HalfOpen { listener } = self.slots[index].place
            && !segment.header.has(SYN | RST)
            && self.overflows(listener)
        {
            return;
        }
        let Ok(connection) = self.slots.connection_mut(index) else { return };
        if connection.input(segment, &mut self.shared) == Verdict::Refuse {
            self.refuse(wire, segment);
        }
        self.settle(index);
    }

    /// Whether the accept queue is full, which is counted.
    fn overflows(&mut self, listener: u32) -> bool {
        let is_full = self
            .slots
            .listener(listener)
            .is_ok_and(|listener| listener.ready.len() >= listener.backlog);
        self.shared.stats.overflows += u64::from(is_full);
        is_full
    }

    fn reopen(&mut self, wire: &mut impl Wire, syn: &Segment, index: u32) -> bool {
        let least =
            self.slots.connection(index).ok().and_then(|old| old.reopening(syn, self.shared.now));
        let (Some(_), Some(listener)) = (least, self.listener_for(&syn.tuple)) else {
            return false;
        };
        let hash = self.slots[index].hash;
        self.end_time_wait(index);
        self.take_syn(wire, syn, hash, listener, least);
        true
    }

    fn take_syn(
        &mut self,
        wire: &mut impl Wire,
        syn: &Segment,
        hash: u32,
        listener: u32,
        least: Option<Seq>,
    ) {
        let (tuple, now) = (syn.tuple, self.shared.now);
        if tuple.local_address() == tuple.remote_address() || self.overflows(listener) {
            return;
        }
        let Some(mtu) = wire.mtu(tuple.local, tuple.remote) else { return };
        let mut origin = self.secret.origin(&tuple, now);
        origin.sequence = least.map_or(origin.sequence, |least| least.max(origin.sequence));
        let connection = Connection::passive(tuple, origin, &syn.header, mtu, &self.shared);
        let has_backlog = self
            .slots
            .listener(listener)
            .is_ok_and(|listener| listener.half_open.len() < listener.backlog);
        if has_backlog && self.make_room() {
            self.admit(connection, hash, Place::HalfOpen { listener });
        } else {
            self.send_cookie(wire, syn, connection.syn_header(&self.shared));
        }
    }

    fn send_cookie(&mut self, wire: &mut impl Wire, syn: &Segment, mut answer: Header) {
        let (tuple, offer) = (&syn.tuple, &syn.header.options);
        answer.seq = cookie::make(
            &self.secret,
            tuple,
            syn.header.seq,
            tuple.offered_mss(offer),
            self.shared.now,
        );
        match &mut answer.options.stamps {
            Some(stamps) => stamps.value = cookie::hide_options(stamps.value, offer),
            None => (answer.options.scale, answer.options.permits_sack) = (None, false),
        }
        let is_sent = packet::send(wire, &mut self.shared.stats, tuple, &answer, 0, |_| ());
        self.shared.stats.cookies_sent += u64::from(is_sent);
        self.cookies_end = self.shared.now + cookie::LONGEST_LIFE;
    }

    fn take_cookie(&mut self, wire: &mut impl Wire, segment: &Segment, hash: u32, listener: u32) {
        let (tuple, header, now) = (segment.tuple, &segment.header, self.shared.now);
        let (seq, sequence) = (header.seq.back(1), header.ack.back(1));
        let check = || cookie::check(&self.secret, &tuple, seq, sequence, now);
        let Some(mss) = (now < self.cookies_end).then(check).flatten() else {
            return self.refuse(wire, segment);
        };
        if self.overflows(listener) {
            return;
        }
        let Some(mtu) = wire.mtu(tuple.local, tuple.remote) else { return };
        if !self.make_room() {
            self.shared.stats.overflows += 1;
            return;
        }
        let syn = Header { seq, options: cookie::recover_options(mss, &header.options), ..*header };
        let origin = Origin { sequence, ..self.secret.origin(&tuple, now) };
        let mut connection = Connection::passive(tuple, origin, &syn, mtu, &self.shared);
        connection.skip_syn(&self.shared);
        let index = self.admit(connection, hash, Place::HalfOpen { listener });
        self.shared.stats.cookies_accepted += 1;
        self.deliver(wire, segment, index);
    }

    /// A RST that finds no room on the wire is dropped: the peer will ask again.
    fn refuse(&mut self, wire: &mut impl Wire, segment: &Segment) {
        let answer = match &segment.header {
            header if header.has(RST) => return,
            header if header.has(ACK) => {
                Header { seq: header.ack, flags: RST, ..Header::default() }
            }
            _ => Header { ack: segment.end(), flags: RST | ACK, ..Header::default() },
        };
        packet::send(wire, &mut self.shared.stats, &segment.tuple, &answer, 0, |_| ());
    }
}
