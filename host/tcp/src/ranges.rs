//! A set of sequence numbers, as sorted spans that do not touch.

use crate::seq::{Seq, Span};

#[derive(Default)]
pub struct Ranges {
    spans: Vec<Span>,
    total: u32,
}

impl Ranges {
    pub fn spans(&self) -> &[Span] {
        &self.spans
    }

    /// How many numbers the set holds.
    pub fn total(&self) -> u32 {
        self.total
    }

    pub fn clear(&mut self) {
        self.spans.clear();
        self.total = 0;
    }

    /// Returns false, having done nothing, if that would take more than `limit` spans.
    pub fn insert(&mut self, span: Span, limit: usize) -> bool {
        let first = self.spans.partition_point(|old| old.end < span.start);
        let after = self.spans.partition_point(|old| old.start <= span.end);
        if span.is_empty() || (first == after && self.spans.len() >= limit) {
            return false;
        }
        let joined = self.spans[first..after].iter().fold(span, |joined, old| joined.join(*old));
        self.replace(first, after, &[joined]);
        true
    }

    pub fn remove(&mut self, span: Span) {
        let first = self.spans.partition_point(|old| old.end <= span.start);
        let after = self.spans.partition_point(|old| old.start < span.end);
        if first < after && !span.is_empty() {
            let below = Span::new(self.spans[first].start, span.start);
            let above = Span::new(span.end, self.spans[after - 1].end);
            self.replace(first, after, &[below, above]);
        }
    }

    pub fn remove_below(&mut self, end: Seq) {
        if let Some(first) = self.spans.first() {
            self.remove(Span::new(first.start, end));
        }
    }

    /// The parts of `span` that are not in the set.
    pub fn gaps(&self, span: Span) -> impl Iterator<Item = Span> {
        let first = self.spans.partition_point(|old| old.end <= span.start);
        let inside =
            self.spans[first..].iter().copied().take_while(move |old| old.start < span.end);
        inside
            .chain([Span::new(span.end, span.end)])
            .scan(span.start, |from, old| {
                Some(Span::new(std::mem::replace(from, old.end), old.start))
            })
            .filter(|gap| !gap.is_empty())
    }

    pub fn covers(&self, span: Span) -> bool {
        self.gaps(span).next().is_none()
    }

    fn replace(&mut self, first: usize, after: usize, new: &[Span]) {
        self.total -= self.spans.drain(first..after).map(Span::len).sum::<u32>();
        for span in new.iter().rev().filter(|span| !span.is_empty()) {
            self.spans.insert(first, *span);
            self.total += span.len();
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const BASE: Seq = Seq(u32::MAX - 30);

    fn bits(span: Span) -> u128 {
        ((1 << span.len()) - 1) << (span.start - BASE)
    }

    proptest! {
        #[test]
        fn the_set_agrees_with_a_bitmap_across_the_wrap(
            steps in prop::collection::vec((any::<bool>(), 0..80u32, 0..20u32), 0..60),
        ) {
            let (mut ranges, mut model) = (Ranges::default(), 0u128);
            for (adds, start, length) in steps {
                let span = Span::new(BASE + start, BASE + start + length);
                prop_assert_eq!(ranges.gaps(span).map(bits).sum::<u128>(), bits(span) & !model);
                if !adds {
                    ranges.remove(span);
                    model &= !bits(span);
                } else if ranges.insert(span, usize::MAX) {
                    model |= bits(span);
                }
                prop_assert_eq!(ranges.spans().iter().copied().map(bits).sum::<u128>(), model);
                prop_assert_eq!(ranges.total(), model.count_ones());
                prop_assert!(ranges.spans().is_sorted_by(|a, b| a.end < b.start));
            }
        }
    }

    #[test]
    fn a_full_set_takes_only_what_joins_a_span() {
        let mut ranges = Ranges::default();
        let taken = [(0, 2), (5, 6), (2, 4)]
            .map(|(start, end)| ranges.insert(Span::new(Seq(start), Seq(end)), 1));
        assert_eq!(taken, [true, false, true]);
    }
}
