//! Loss recovery: with SACK (RFC 6675, RFC 8985), without it (RFC 6582), and after a timeout.

use super::{Connection, Shared};
use crate::cubic::Cubic;
use crate::packet::{Options, STAMPS_LENGTH};
use crate::scoreboard::{DUPLICATE_THRESHOLD, Scoreboard};
use crate::seq::{Seq, Span};
use crate::{Micros, NEVER};

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// Nothing is known to be lost.
    Watching,
    Fast,
    /// The whole flight was given up. The window goes on growing.
    Restart,
}

pub struct Recovery {
    pub board: Scoreboard,
    phase: Phase,
    /// The phase lasts until this is acknowledged.
    end: Seq,
    /// Without SACK, each duplicate ACK stands for a segment that has left the network.
    duplicates: u32,
    /// The end and the timestamp of a tail loss probe that was a retransmission.
    probe: Option<(Seq, Seq)>,
    /// The timestamp at which the phase began, and the window before it (RFC 3522).
    undo: Option<(Seq, Cubic)>,
}

pub struct Feedback<'a> {
    pub options: &'a Options,
    pub acked: u32,
    pub is_duplicate: bool,
}

impl Recovery {
    /// The state in `place`, which is begun if there is none.
    pub fn of(place: &mut Option<Box<Self>>, una: Seq) -> &mut Self {
        place.get_or_insert_with(|| {
            let board = Scoreboard::new(una);
            Box::new(Self {
                board,
                phase: Phase::Watching,
                end: una,
                duplicates: 0,
                probe: None,
                undo: None,
            })
        })
    }

    pub fn departed(&self, mss: u32) -> u32 {
        self.board.departed().saturating_add(self.duplicates.saturating_mul(mss))
    }

    pub fn note_probe(&mut self, end: Seq, stamp: Seq) {
        if self.phase == Phase::Watching {
            self.probe = Some((end, stamp));
        }
    }

    fn enter(&mut self, phase: Phase, end: Seq) {
        (self.phase, self.end, self.probe) = (phase, end, None);
    }
}

impl Connection {
    pub(super) fn is_in_fast_recovery(&self) -> bool {
        self.recovery.as_ref().is_some_and(|recovery| recovery.phase == Phase::Fast)
    }

    pub(super) fn recover(&mut self, feedback: &Feedback, shared: &mut Shared) {
        let is_spurious = self.review_phase(feedback);
        if self.terms.has_sack {
            self.read_blocks(feedback.options.blocks(), is_spurious, shared.now);
        } else {
            self.count_duplicates(feedback);
        }
        self.react_to_loss(shared);
        self.recovery.take_if(|recovery| {
            recovery.phase == Phase::Watching
                && recovery.duplicates == 0
                && recovery.board.is_empty()
        });
    }

    /// Ends a phase that is over or was needless. Returns whether it was needless.
    fn review_phase(&mut self, feedback: &Feedback) -> bool {
        let (una, has_sack) = (self.sender.una, self.terms.has_sack);
        let recovery = Recovery::of(&mut self.recovery, una);
        recovery.board.acknowledge(una);
        if feedback.acked == 0 {
            return false;
        }
        let stamps = feedback.options.stamps.filter(|_| self.terms.has_stamps);
        let answers_original = |resent_at| stamps.is_some_and(|stamps| stamps.echo < resent_at);
        if let Some((_, stamp)) = recovery.probe.take_if(|(end, _)| *end <= una) {
            let came_twice =
                feedback.options.blocks().first().is_some_and(|block| block.end <= una);
            if !came_twice && !answers_original(stamp) {
                self.cubic.on_loss(self.sender.mss);
            }
        }
        if let Some((_, cubic)) = recovery.undo.take().filter(|(stamp, _)| answers_original(*stamp))
        {
            self.cubic = cubic;
            if recovery.phase == Phase::Restart || !has_sack {
                recovery.board.acquit(una);
            }
            recovery.phase = Phase::Watching;
            return true;
        }
        // Without SACK, needless retransmissions draw duplicate ACKs at `end` (RFC 6582, section 4).
        let lingers = !has_sack
            && recovery.phase == Phase::Restart
            && una == recovery.end
            && una != self.sender.next;
        if una >= recovery.end && !lingers {
            recovery.phase = Phase::Watching;
        }
        false
    }

    fn read_blocks(&mut self, blocks: &[Span], is_spurious: bool, now: Micros) {
        let sender = &mut self.sender;
        let (una, flight) = (sender.una, sender.flight().len());
        let Recovery { board, phase, .. } = Recovery::of(&mut self.recovery, una);
        let mut has_news = false;
        for block in blocks {
            let (start, end) = (block.start - una, block.end - una);
            has_news |= 0 < start && start < end && end <= flight && board.sack(*block, flight);
        }
        if sender.timed.take_if(|end| board.is_sacked(Span::new(end.back(1), *end))).is_some() {
            self.rtt.sample(now - sender.timed_at);
        }
        board.judge_by_order(una, now.checked_sub(self.rtt.least()).filter(|_| !is_spurious));
        match phase {
            Phase::Watching => board.judge_by_count(sender.mss),
            _ => board.judge_holes(),
        }
        if has_news {
            self.restart_loss_timer();
        }
    }

    fn count_duplicates(&mut self, feedback: &Feedback) {
        let (una, mss) = (self.sender.una, self.sender.mss);
        let recovery = Recovery::of(&mut self.recovery, una);
        recovery.board.judge_by_order(una, None);
        let is_head_lost = match recovery.phase {
            Phase::Fast if feedback.acked > 0 => {
                recovery.duplicates =
                    recovery.duplicates.saturating_sub((feedback.acked - 1) / mss);
                true
            }
            _ if feedback.acked > 0 => {
                recovery.duplicates = 0;
                false
            }
            Phase::Restart => false,
            phase => {
                recovery.duplicates =
                    recovery.duplicates.saturating_add(feedback.is_duplicate.into());
                phase == Phase::Watching && recovery.duplicates >= DUPLICATE_THRESHOLD
            }
        };
        if is_head_lost {
            recovery.board.judge((una + mss).min(self.sender.next));
            self.due.forced = true;
        }
    }

    /// Begins fast recovery if the scoreboard has found a loss.
    pub(super) fn react_to_loss(&mut self, shared: &mut Shared) {
        let stamp = self.stamp(shared.now);
        if let Some(recovery) = &mut self.recovery
            && recovery.phase == Phase::Watching
            && recovery.board.first_lost().is_some()
        {
            recovery.enter(Phase::Fast, self.sender.next);
            recovery.undo = Some((stamp, self.cubic));
            self.cubic.on_loss(self.sender.mss);
            self.due.forced = true;
            shared.stats.fast_recoveries += 1;
        }
    }

    pub(super) fn restart_after_timeout(&mut self, now: Micros) {
        let stamp = self.stamp(now);
        let recovery = Recovery::of(&mut self.recovery, self.sender.una);
        if recovery.phase == Phase::Watching {
            recovery.undo = Some((stamp, self.cubic));
            self.cubic.on_loss(self.sender.mss);
        }
        self.cubic.on_timeout(self.sender.mss);
        // The peer may have dropped what it had SACKed (RFC 2018, section 8).
        recovery.board = Scoreboard::new(self.sender.una);
        self.resend_flight();
    }

    pub(super) fn resend_flight(&mut self) {
        let recovery = Recovery::of(&mut self.recovery, self.sender.una);
        recovery.enter(Phase::Restart, self.sender.next);
        recovery.duplicates = 0;
        recovery.board.lose_all(self.sender.flight());
        self.sender.timed = None;
        self.sender.has_probed_tail = true;
        self.due.tail_probe = false;
        self.loss_at = NEVER;
    }

    /// Lowers the MSS, though not below what every path carries. Returns whether it has changed.
    pub(super) fn narrow(&mut self, mss: u16, now: Micros) -> bool {
        let stamps = if self.terms.has_stamps { STAMPS_LENGTH } else { 0 };
        let mss = u32::from(mss.max(self.tuple.default_mss()) - stamps);
        let is_lower = mss < self.sender.mss;
        if is_lower {
            (self.sender.mss, self.sender.narrowed_at) = (mss, now);
        }
        is_lower
    }
}
