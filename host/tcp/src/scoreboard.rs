//! What became of the data in flight: SACKed, lost, or sent again (RFC 6675). The order of
//! sending shows which retransmissions were lost too, as in RACK (RFC 8985).

use crate::Micros;
use crate::ranges::Ranges;
use crate::seq::{Seq, Span};

pub const DUPLICATE_THRESHOLD: u32 = 3;

struct Resent {
    span: Span,
    /// All below this had been sent before it, and nothing above.
    frontier: Seq,
    at: Micros,
}

pub struct Scoreboard {
    sacked: Ranges,
    /// Waiting to be sent again.
    lost: Ranges,
    /// In the order of sending.
    resent: Vec<Resent>,
    /// No first transmission below this is still under way.
    judged: Seq,
}

impl Scoreboard {
    pub fn new(una: Seq) -> Self {
        Self { sacked: Ranges::default(), lost: Ranges::default(), resent: Vec::new(), judged: una }
    }

    pub fn is_empty(&self) -> bool {
        self.departed() == 0 && self.resent.is_empty()
    }

    /// Bytes that are unacknowledged but no longer in the network.
    pub fn departed(&self) -> u32 {
        self.sacked.total() + self.lost.total()
    }

    pub fn first_lost(&self) -> Option<Span> {
        self.lost.spans().first().copied()
    }

    pub fn last_unsacked(&self, flight: Span) -> Option<Span> {
        self.sacked.gaps(flight).last()
    }

    pub fn is_sacked(&self, span: Span) -> bool {
        self.sacked.covers(span)
    }

    pub fn acknowledge(&mut self, una: Seq) {
        self.sacked.remove_below(una);
        self.lost.remove_below(una);
        self.judged = self.judged.max(una);
    }

    /// Returns whether the block was news. The spans kept are few beside the data they describe.
    pub fn sack(&mut self, block: Span, flight: u32) -> bool {
        let is_news = !self.sacked.covers(block)
            && self.sacked.insert(block, (4 + flight as usize / 256).min(256));
        if is_news {
            self.lost.remove(block);
        }
        is_news
    }

    /// Whether a hole below SACKed data may still be mere reordering.
    pub fn has_doubt(&self) -> bool {
        self.highest().is_some_and(|highest| !self.sacked.covers(Span::new(self.judged, highest)))
    }

    /// Gives up on every hole below SACKed data.
    pub fn judge_holes(&mut self) {
        self.judge(self.highest().unwrap_or(self.judged));
    }

    /// `IsLost`: gives up on the holes that have three segments SACKed above them.
    pub fn judge_by_count(&mut self, mss: u32) {
        let mut bytes = 0;
        let deep = self.sacked.spans().iter().rev().zip(1..).find(|(span, count)| {
            bytes += span.len();
            *count >= DUPLICATE_THRESHOLD || bytes > (DUPLICATE_THRESHOLD - 1) * mss
        });
        if let Some((span, _)) = deep {
            self.judge(span.start);
        }
    }

    /// Gives up on first transmissions below `end`.
    pub fn judge(&mut self, end: Seq) {
        if end > self.judged {
            Self::lose(&mut self.lost, &self.sacked, Span::new(self.judged, end));
            self.judged = end;
        }
    }

    /// Gives up on what was sent before something that has arrived. For a retransmission made
    /// after `trusted_until`, it may be the original that has arrived.
    pub fn judge_by_order(&mut self, una: Seq, trusted_until: Option<Micros>) {
        let highest = self.highest().unwrap_or(una);
        let Self { sacked, lost, resent, .. } = self;
        let rest = |resent: &Resent| Span::new(resent.span.start.max(una), resent.span.end);
        let newest = resent
            .iter()
            .rposition(|one| Some(one.at) <= trusted_until && sacked.covers(rest(one)));
        let frontier = newest.map(|index| resent[index].frontier);
        let mut earlier = 0..newest.unwrap_or(0);
        resent.retain(|one| {
            let is_overtaken = earlier.next().is_some() || highest > one.frontier;
            if is_overtaken {
                Self::lose(lost, sacked, rest(one));
            }
            !is_overtaken && !sacked.covers(rest(one))
        });
        self.judge(frontier.unwrap_or(una));
    }

    /// Gives up on all that is not SACKed.
    pub fn lose_all(&mut self, flight: Span) {
        self.resent.clear();
        self.judged = flight.start;
        self.judge(flight.end);
    }

    pub fn resend(&mut self, span: Span, frontier: Seq, at: Micros) {
        self.lost.remove(span);
        self.resent.push(Resent { span, frontier, at });
    }

    /// Takes back the verdicts of a timeout that was spurious.
    pub fn acquit(&mut self, una: Seq) {
        self.lost.clear();
        self.resent.clear();
        self.judged = una;
    }

    fn highest(&self) -> Option<Seq> {
        self.sacked.spans().last().map(|span| span.end)
    }

    fn lose(lost: &mut Ranges, sacked: &Ranges, span: Span) {
        for gap in sacked.gaps(span) {
            lost.insert(gap, usize::MAX);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(start: u32, end: u32) -> Span {
        Span::new(Seq(start), Seq(end))
    }

    #[test]
    fn a_hole_is_lost_under_three_segments_and_again_when_later_data_arrives() {
        let mut board = Scoreboard::new(Seq(0));
        for (end, lost) in [(300, None), (400, Some(span(0, 100)))] {
            board.sack(span(100, end), 1000);
            board.judge_by_count(100);
            assert_eq!(board.first_lost(), lost);
        }
        board.resend(span(0, 100), Seq(1000), 0);
        for (end, lost) in [(1000, None), (1100, Some(span(0, 100)))] {
            board.sack(span(100, end), 1100);
            board.judge_by_order(Seq(0), Some(0));
            assert_eq!(board.first_lost(), lost);
        }
    }

    #[test]
    fn a_retransmission_that_arrives_exposes_a_lost_tail() {
        let mut board = Scoreboard::new(Seq(0));
        board.judge(Seq(100));
        board.resend(span(0, 100), Seq(300), 5);
        board.acknowledge(Seq(100));
        board.judge_by_order(Seq(100), Some(5));
        assert_eq!(board.first_lost(), Some(span(100, 300)));
    }
}
