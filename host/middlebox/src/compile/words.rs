//! Tests of the key's words.

use bytemuck::Zeroable;

use crate::abi;

/// Holds if `(key[word] & mask) - low <= span`. The subtraction wraps, as in the firewall's
/// classifier, so the opposite of a test is a test too.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Test {
    pub word: u8,
    pub mask: u64,
    pub low: u64,
    pub span: u64,
}

/// Some bits of a word, and their value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bits {
    pub word: u8,
    pub mask: u64,
    pub value: u64,
}

/// The values from `low` to `high` of the `width` bits from `shift` up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Span {
    pub word: u8,
    pub shift: u32,
    pub width: u32,
    pub low: u64,
    pub high: u64,
}

impl Test {
    pub const NEVER: Self = Self { word: 0, mask: 0, low: 1, span: 0 };

    /// Whether that byte of the summary is at least `least`.
    pub fn of_summary(shift: u32, least: u32) -> Self {
        Span { word: abi::WORD_SUMMARY as u8, shift, width: 8, low: least.into(), high: 255 }.test()
    }

    #[must_use]
    pub fn opposite(self) -> Self {
        match self.span {
            u64::MAX => Self::NEVER,
            span => Self { low: self.low.wrapping_add(span + 1), span: !span - 1, ..self },
        }
    }

    pub fn check(self, flags: u8) -> abi::box_check {
        let Self { word, mask, low, span } = self;
        abi::box_check { word, flags, mask, low, span, ..Zeroable::zeroed() }
    }
}

impl Bits {
    pub fn of_facts(mask: u32, value: u32) -> Self {
        let [mask, value] = [mask, value].map(|facts| u64::from(facts) << abi::SUMMARY_FACTS);
        Self { word: abi::WORD_SUMMARY as u8, mask, value }
    }

    /// Those that `bytes` give the words from `first` on.
    pub fn of_bytes(first: u32, bytes: &[u8]) -> impl Iterator<Item = Self> {
        (first as u8..).zip(bytes.chunks(8)).map(|(word, chunk)| {
            let spare = 64 - 8 * chunk.len();
            let value = chunk.iter().fold(0, |value, &byte| value << 8 | u64::from(byte));
            Self { word, mask: u64::MAX << spare, value: value << spare }
        })
    }

    pub fn test(self) -> Test {
        Test { word: self.word, mask: self.mask, low: self.value, span: 0 }
    }
}

impl Span {
    pub fn most(self) -> u64 {
        u64::MAX >> (64 - self.width)
    }

    pub fn test(self) -> Test {
        let Self { word, shift, low, high, .. } = self;
        Test { word, mask: self.most() << shift, low: low << shift, span: (high - low) << shift }
    }

    /// The share of all values that it takes.
    pub fn share(self) -> f64 {
        (self.high - self.low) as f64 / self.most() as f64
    }

    /// The fewest prefixes that make it up. No value is in two.
    pub fn prefixes(self) -> Vec<Bits> {
        let mut prefixes = Vec::new();
        let (mut next, end) = (u128::from(self.low), u128::from(self.high) + 1);
        while next < end {
            let size = 1u128 << next.trailing_zeros().min((end - next).ilog2());
            let mask = (self.most() & !((size - 1) as u64)) << self.shift;
            prefixes.push(Bits { word: self.word, mask, value: (next as u64) << self.shift });
            next += size;
        }
        prefixes
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn holds(test: Test, word: u64) -> bool {
        (word & test.mask).wrapping_sub(test.low) <= test.span
    }

    proptest! {
        #[test]
        fn a_span_its_opposite_and_its_prefixes_agree_on_every_value(
            ends in (0..256u64, 0..256u64),
            shift in prop::sample::select(&[0, 13, 56]),
            noise: u64,
        ) {
            let span = Span { word: 0, shift, width: 8, low: ends.0.min(ends.1), high: ends.0.max(ends.1) };
            for value in 0..256 {
                let (word, inside) = (noise & !(255 << shift) | value << shift, (span.low..=span.high).contains(&value));
                prop_assert_eq!(holds(span.test(), word), inside);
                prop_assert_eq!(holds(span.test().opposite(), word), !inside);
                let finders = span.prefixes().iter().filter(|bits| holds(bits.test(), word)).count();
                prop_assert_eq!(finders, usize::from(inside));
            }
        }
    }
}
