//! Opening: actively, passively, from a cookie, and from both sides at once.

use libc::{ECONNREFUSED, ENETUNREACH};

use super::incoming::QUICK_ACKS;
use super::{Connection, Progress, Shared, State, Verdict, WRITABLE};
use crate::cubic::Cubic;
use crate::packet::{
    self, ACK, Header, LARGEST_SCALE, Options, RST, STAMPS_LENGTH, SYN, Stamps, Tuple,
};
use crate::secret::Origin;
use crate::seq::Seq;
use crate::{Config, Micros, NEVER, Wire};

fn scale_for(config: &Config) -> u8 {
    (0..LARGEST_SCALE)
        .find(|scale| config.receive_buffer >> scale <= u16::MAX.into())
        .unwrap_or(LARGEST_SCALE)
}

impl Connection {
    pub fn active(tuple: Tuple, origin: Origin, shared: &Shared) -> Self {
        let mut connection = Self::new(tuple, origin, shared.now);
        connection.is_active = true;
        let terms = &mut connection.terms;
        (terms.has_sack, terms.has_stamps, terms.has_scale) = (true, true, true);
        connection
    }

    pub fn passive(tuple: Tuple, origin: Origin, syn: &Header, mtu: u16, shared: &Shared) -> Self {
        let mut connection = Self::new(tuple, origin, shared.now);
        connection.terms.own_mss = tuple.mss_for(mtu);
        connection.state = State::SynReceived;
        connection.agree(syn, shared);
        connection
    }

    /// For a connection rebuilt from a cookie, whose SYN-ACK has left long since.
    pub fn skip_syn(&mut self, shared: &Shared) {
        self.due.syn = false;
        self.receiver.edge = self.receiver.next + self.syn_window(shared).into();
    }

    fn agree(&mut self, syn: &Header, shared: &Shared) {
        let (offer, terms) = (&syn.options, &mut self.terms);
        terms.has_sack = offer.permits_sack;
        terms.has_stamps = offer.stamps.is_some();
        terms.has_scale = offer.scale.is_some();
        (terms.own_scale, terms.peer_scale) =
            offer.scale.map_or((0, 0), |scale| (scale_for(&shared.config), scale));
        let stamps = if terms.has_stamps { STAMPS_LENGTH } else { 0 };
        terms.full_mss = self.tuple.offered_mss(offer).min(terms.own_mss) - stamps;

        self.sender.mss = terms.full_mss.into();
        self.sender.window_seq = syn.seq;
        self.set_peer_window(syn.window.into());
        self.cubic = Cubic::new(self.sender.mss);

        let receiver = &mut self.receiver;
        receiver.next = syn.seq + 1;
        receiver.last_ack = receiver.next;
        receiver.edge = receiver.next + receiver.last_window.into();
        receiver.stamp = offer.stamps.map_or(Seq(0), |stamps| stamps.value);
        receiver.quick_acks = QUICK_ACKS;
    }

    pub(super) fn input_syn_sent(&mut self, header: &Header, shared: &mut Shared) -> Verdict {
        if header.has(ACK) && header.ack != self.sender.next {
            return Verdict::Refuse;
        }
        if header.has(RST) {
            if header.has(ACK) {
                self.fail(ECONNREFUSED, shared);
            }
        } else if header.has(SYN) && self.terms.own_mss != 0 {
            self.agree(header, shared);
            if header.has(ACK) {
                self.establish(header, shared.now);
                self.due.ack = true;
            } else {
                self.state = State::SynReceived;
                self.due.syn = true;
            }
        }
        Verdict::Taken
    }

    /// The peer's SYN has come again: alone, or in a simultaneous open with the ACK of ours.
    pub(super) fn input_repeated_syn(&mut self, header: &Header, now: Micros) -> Verdict {
        if !header.has(ACK) {
            self.due.syn = true;
        } else if header.ack != self.sender.next {
            return Verdict::Refuse;
        } else if self.is_active {
            self.establish(header, now);
            self.due.ack = true;
        }
        if let Some(stamps) = header.options.stamps {
            self.receiver.stamp = self.receiver.stamp.max(stamps.value);
        }
        Verdict::Taken
    }

    pub(super) fn establish(&mut self, header: &Header, now: Micros) {
        self.state = if self.sender.is_shut { State::FinWait1 } else { State::Established };
        self.sender.una = self.sender.next;
        self.measure(header, now);
        self.rtt.end_handshake();
        // One lost SYN says little about the path; Linux, too, starts small only after two.
        if std::mem::take(&mut self.sender.retries) > 1 {
            self.cubic.on_timeout(self.sender.mss);
        }
        self.due.syn = false;
        self.retry_at = NEVER;
        self.heard_at = now;
        if self.is_active {
            self.signals |= WRITABLE;
        }
    }

    fn syn_window(&self, shared: &Shared) -> u16 {
        self.receive_capacity(shared).try_into().unwrap_or(u16::MAX)
    }

    pub fn syn_header(&self, shared: &Shared) -> Header {
        let terms = &self.terms;
        Header {
            seq: self.sender.una,
            ack: self.receiver.next,
            flags: if self.state == State::SynSent { SYN } else { SYN | ACK },
            window: self.syn_window(shared),
            options: Options {
                mss: Some(terms.own_mss),
                scale: terms.has_scale.then(|| scale_for(&shared.config)),
                permits_sack: terms.has_sack,
                stamps: terms
                    .has_stamps
                    .then(|| Stamps { value: self.stamp(shared.now), echo: self.receiver.stamp }),
                ..Options::default()
            },
        }
    }

    pub(super) fn output_handshake(
        &mut self,
        wire: &mut impl Wire,
        shared: &mut Shared,
    ) -> Progress {
        if self.terms.own_mss == 0 {
            let Some(mtu) = wire.mtu(self.tuple.local, self.tuple.remote) else {
                self.fail(ENETUNREACH, shared);
                return Progress::Done;
            };
            self.terms.own_mss = self.tuple.mss_for(mtu);
        }
        if self.due.syn {
            let header = self.syn_header(shared);
            if !packet::send(wire, &mut shared.stats, &self.tuple, &header, 0, |_| ()) {
                return Progress::Blocked;
            }
            let is_first = self.retry_at == NEVER && self.sender.retries == 0;
            shared.stats.retransmitted += u64::from(!is_first);
            (self.sender.timed, self.sender.timed_at) =
                (is_first.then_some(self.sender.next), shared.now);
            self.sender.sent_at = shared.now;
            self.receiver.last_window = header.window;
            self.receiver.edge = self.receiver.next + header.window.into();
            self.retry_at = self.retry_at.min(shared.now + self.rtt.timeout());
            (self.due.syn, self.due.ack) = (false, false);
        }
        if self.due.ack && !self.send_empty(wire, self.sender.next, shared) {
            return Progress::Blocked;
        }
        Progress::Done
    }
}
