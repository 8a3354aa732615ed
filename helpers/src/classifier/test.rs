//! The one kind of test that the classifier knows.

/// Holds if `(key[word] & mask) - low <= span`. The subtraction wraps, so the opposite of a test is
/// a test too.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Test {
    pub word: u8,
    pub mask: u32,
    pub low: u32,
    pub span: u32,
}

impl Test {
    pub const fn equal(word: u8, mask: u32, value: u32) -> Self {
        Self { word, mask, low: value, span: 0 }
    }

    /// `low` is no more than `high`, and neither has a bit outside `mask`.
    pub fn between(word: u8, mask: u32, low: u32, high: u32) -> Self {
        let free = smear(low ^ high) & mask;
        if low & free == 0 && high & free == free {
            return Self::equal(word, mask & !free, low);
        }
        Self { word, mask, low, span: high - low }
    }

    pub fn holds(self, word: u32) -> bool {
        (word & self.mask).wrapping_sub(self.low) <= self.span
    }

    #[must_use]
    pub fn opposite(self) -> Self {
        match self.span {
            u32::MAX => Self::equal(self.word, 0, 1),
            0 if self.mask.is_power_of_two() && self.low & !self.mask == 0 => {
                Self::equal(self.word, self.mask, self.low ^ self.mask)
            }
            span => Self { low: self.low.wrapping_add(span + 1), span: !span - 1, ..self },
        }
    }

    /// The values that pass, unless they wrap around.
    fn bounds(self) -> Option<(u32, u32)> {
        let high = self.low.checked_add(self.span)?.min(self.mask);
        (self.low <= high).then_some((self.low, high))
    }

    /// The bits that are the same in every word that passes, as mask and value.
    pub fn fixed_bits(self) -> (u32, u32) {
        self.bounds().map_or((0, 0), |(low, high)| {
            let mask = self.mask & !smear(low ^ high);
            (mask, low & mask)
        })
    }

    /// For a short range that crosses a round number: its halves, which fix many more bits.
    pub(super) fn halves(self) -> Option<[Self; 2]> {
        let (low, high) = self.bounds()?;
        let below = smear(low ^ high) >> 1;
        let middle = high & !below;
        (high - low < below / 2).then(|| {
            [
                Self { span: middle - 1 - low, ..self },
                Self { low: middle, span: high - middle, ..self },
            ]
        })
    }
}

/// All bits from the highest one down.
fn smear(bits: u32) -> u32 {
    u32::MAX.checked_shr(bits.leading_zeros()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_range_and_what_is_made_of_it_agree_on_every_word(
            mask in prop_oneof![Just(0xffu32), Just(0xf0), Just(0x10), 0..256u32],
            ends in (0..256u32, 0..256u32),
        ) {
            let (first, second) = (ends.0 & mask, ends.1 & mask);
            let (low, high) = (first.min(second), first.max(second));
            let test = Test::between(0, mask, low, high);
            for word in 0..256 {
                let inside = (low..=high).contains(&(word & mask));
                prop_assert_eq!(test.holds(word), inside);
                prop_assert_eq!(test.opposite().holds(word), !inside);
                prop_assert_eq!(test.opposite().opposite().holds(word), inside);
                for test in [test, test.opposite()] {
                    let (fixed, value) = test.fixed_bits();
                    prop_assert!(!test.holds(word) || word & fixed == value);
                    if let Some(halves) = test.halves() {
                        prop_assert_eq!(halves.iter().any(|h| h.holds(word)), test.holds(word));
                    }
                }
            }
        }
    }
}
