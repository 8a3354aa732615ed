//! Which data has come out of order, and what SACK blocks have yet to tell of it (RFC 2018).

use crate::seq::{Seq, Span};

#[derive(Default)]
pub struct Reassembly {
    /// They do not touch. The one that changed last is last.
    spans: Vec<Span>,
    /// How many of the last spans no ACK has carried yet.
    unreported: usize,
    /// Where a FIN lies that came early.
    pub fin: Option<Seq>,
}

impl Reassembly {
    pub fn is_empty(&self) -> bool {
        self.spans.is_empty() && self.fin.is_none()
    }

    pub fn covers(&self, span: Span) -> bool {
        self.spans.iter().any(|held| held.start <= span.start && span.end <= held.end)
    }

    /// Does nothing if that would take more than `limit` spans.
    pub fn insert(&mut self, span: Span, limit: usize) {
        let joined = self.take_touching(span);
        if self.spans.len() < limit {
            self.spans.push(joined);
            self.unreported += 1;
        }
    }

    /// The end of what is in order, once `span` has come in order.
    pub fn fill(&mut self, span: Span) -> Seq {
        self.take_touching(span).end
    }

    pub fn has_unreported(&self) -> bool {
        self.unreported > 0
    }

    /// Up to `count` blocks, the newest first. A batch can change more spans than one ACK
    /// holds: then the older ones go first, and the last ACK has the newest.
    pub fn blocks(&self, count: usize) -> impl Iterator<Item = Span> {
        self.spans.iter().rev().skip(self.unreported.saturating_sub(count)).take(count).copied()
    }

    pub fn reported(&mut self, count: usize) {
        self.unreported = self.unreported.saturating_sub(count);
    }

    fn take_touching(&mut self, span: Span) -> Span {
        let reported = self.spans.len() - self.unreported;
        self.unreported -= self.spans[reported..].iter().filter(|old| old.touches(span)).count();
        self.spans.extract_if(.., |old| old.touches(span)).fold(span, Span::join)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holding(starts: &[u32], limit: usize) -> Reassembly {
        let mut reassembly = Reassembly::default();
        for &start in starts {
            reassembly.insert(Span::new(Seq(start), Seq(start + 10)), limit);
        }
        reassembly
    }

    fn starts(reassembly: &Reassembly) -> Vec<u32> {
        reassembly.blocks(3).map(|span| span.start.0).collect()
    }

    #[test]
    fn every_span_of_a_batch_is_reported() {
        let mut reassembly = holding(&[10, 30, 50, 70, 90], 8);
        assert_eq!(starts(&reassembly), [50, 30, 10]);
        reassembly.reported(3);
        assert_eq!(starts(&reassembly), [90, 70, 50]);
        reassembly.reported(3);
        assert!(!reassembly.has_unreported());
    }

    #[test]
    fn at_the_limit_spans_only_grow() {
        let mut reassembly = holding(&[10, 30, 50, 20], 2);
        assert_eq!(starts(&reassembly), [10]);
        assert_eq!(reassembly.fill(Span::new(Seq(0), Seq(10))), Seq(40));
        assert!(reassembly.is_empty());
    }
}
