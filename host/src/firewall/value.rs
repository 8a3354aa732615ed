//! The contents of nftables' registers, bit by bit, in terms of the key.

use shunt_helpers::classifier::{Assignment, Test};

use super::Condition;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Bit {
    Constant(bool),
    Key { word: u8, bit: u8, flipped: bool },
    Unknown,
}

/// Bytes in the order of memory, each from its highest bit down.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Value(pub Vec<Bit>);

fn bit_of(bytes: &[u8], at: usize) -> bool {
    bytes.get(at / 8).is_some_and(|byte| byte << (at % 8) & 0x80 != 0)
}

impl Value {
    pub fn constant(bytes: &[u8]) -> Self {
        Self((0..bytes.len() * 8).map(|at| Bit::Constant(bit_of(bytes, at))).collect())
    }

    /// Bytes of a header or name that starts at the word `first`.
    pub fn bytes(first: u8, offset: usize, length: usize) -> Self {
        let bit = |at: usize| Bit::Key {
            word: first + (at / 32) as u8,
            bit: 31 - (at % 32) as u8,
            flipped: false,
        };
        Self((offset * 8..(offset + length) * 8).map(bit).collect())
    }

    pub fn low_byte(word: u8) -> Self {
        Self::bytes(word, 3, 1)
    }

    /// A word as the machine stores a number.
    pub fn number(word: u8) -> Self {
        Self::bytes(word, 0, 4).in_other_order()
    }

    /// From network order to the machine's, or back.
    #[must_use]
    pub fn in_other_order(self) -> Self {
        if cfg!(target_endian = "big") {
            return self;
        }
        Self(self.0.chunks(8).rev().flatten().copied().collect())
    }

    /// `(self & mask) ^ flip`
    #[must_use]
    pub fn masked(mut self, mask: &[u8], flip: &[u8]) -> Self {
        for (at, bit) in self.0.iter_mut().enumerate() {
            let flip = bit_of(flip, at);
            match bit {
                _ if !bit_of(mask, at) => *bit = Bit::Constant(flip),
                Bit::Constant(flipped) | Bit::Key { flipped, .. } => *flipped ^= flip,
                Bit::Unknown => {}
            }
        }
        self
    }

    /// A number, moved up by `bits`, or down if that is negative.
    #[must_use]
    pub fn shifted(self, bits: isize) -> Self {
        let number = self.in_other_order().0;
        let from = |at: usize| number.get(at.checked_add_signed(bits)?).copied();
        let moved = (0..number.len()).map(|at| from(at).unwrap_or(Bit::Constant(false)));
        Self(moved.collect()).in_other_order()
    }

    pub fn reads(&self, words: &[u8]) -> bool {
        self.0.iter().any(|bit| matches!(bit, Bit::Key { word, .. } if words.contains(word)))
    }

    /// Stores a number in `word`, if each bit comes from its own place there or in one other word.
    pub fn assignment_to(self, word: u8) -> Option<Assignment> {
        let mut assignment = Assignment::constant(word, 0, 0);
        for (place, &bit) in (0..32u8).rev().zip(&self.in_other_order().0) {
            let flipped = match bit {
                Bit::Constant(set) => set,
                Bit::Key { word: from, bit, flipped } if bit == place && from == word => {
                    assignment.keep |= 1 << place;
                    flipped
                }
                Bit::Key { word: from, bit, flipped }
                    if bit == place && (assignment.take == 0 || assignment.source == from) =>
                {
                    (assignment.source, assignment.take) = (from, assignment.take | 1 << place);
                    flipped
                }
                _ => return None,
            };
            assignment.flip |= u32::from(flipped) << place;
        }
        Some(assignment)
    }

    /// `None` if a bit is unknown.
    pub fn shape(&self) -> Option<Shape> {
        Shape::of(&self.0)
    }
}

/// A value cut into runs, each of which one test can judge.
pub struct Shape(Vec<Run>);

#[derive(Clone, Copy)]
struct Run {
    start: usize,
    width: u32,
    source: Source,
}

#[derive(Clone, Copy)]
enum Source {
    Constant(u32),
    Key { word: u8, shift: u8, flipped: bool },
}

impl Run {
    fn ones(self) -> u32 {
        !0 >> (32 - self.width)
    }

    /// Its bits in `bytes`.
    fn read(self, bytes: &[u8]) -> u32 {
        let byte = |at: usize| bytes.get(self.start / 8 + at).copied().unwrap_or(0);
        let window = u64::from_be_bytes(std::array::from_fn(byte));
        (window << (self.start % 8) >> (64 - self.width)) as u32
    }

    fn between(self, low: u32, high: u32) -> Condition {
        match self.source {
            Source::Constant(value) => Condition::constant((low..=high).contains(&value)),
            Source::Key { word, shift, flipped } => {
                let ones = self.ones();
                let (low, high) = if flipped { (ones - high, ones - low) } else { (low, high) };
                Test::between(word, ones << shift, low << shift, high << shift).into()
            }
        }
    }

    fn take(&mut self, next: Source) -> bool {
        match (&mut self.source, next) {
            (Source::Constant(value), Source::Constant(bit)) if self.width < 32 => {
                *value = *value << 1 | bit;
            }
            (
                Source::Key { word, shift, flipped },
                Source::Key { word: w, shift: s, flipped: f },
            ) if (*word, *shift, *flipped) == (w, s + 1, f) => {
                *shift = s;
            }
            _ => return false,
        }
        self.width += 1;
        true
    }
}

impl Shape {
    pub fn of(bits: &[Bit]) -> Option<Self> {
        let mut runs: Vec<Run> = Vec::new();
        for (start, &bit) in bits.iter().enumerate() {
            let source = match bit {
                Bit::Constant(set) => Source::Constant(set.into()),
                Bit::Key { word, bit, flipped } => Source::Key { word, shift: bit, flipped },
                Bit::Unknown => return None,
            };
            if !runs.last_mut().is_some_and(|run| run.take(source)) {
                runs.push(Run { start, width: 1, source });
            }
        }
        Some(Self(runs))
    }

    /// As `memcmp()` orders them, and with the bounds; `None` is no bound.
    pub fn between(&self, low: Option<&[u8]>, high: Option<&[u8]>) -> Condition {
        between(&self.0, low, high)
    }

    pub fn outside(&self, low: Option<&[u8]>, high: Option<&[u8]>) -> Condition {
        let inside = self.between(low, high);
        if inside.0.len() <= 1 {
            return inside.opposite();
        }
        let below = low.and_then(|low| neighbour(low, false));
        let above = high.and_then(|high| neighbour(high, true));
        let below = below.map(|last| self.between(None, Some(&last)));
        Condition::any(below.into_iter().chain(above.map(|first| self.between(Some(&first), None))))
    }
}

fn between(runs: &[Run], low: Option<&[u8]>, high: Option<&[u8]>) -> Condition {
    let Some((&run, rest)) = runs.split_first().filter(|_| low.or(high).is_some()) else {
        return Condition::always();
    };
    let (first, last) =
        (low.map_or(0, |low| run.read(low)), high.map_or(run.ones(), |h| run.read(h)));
    // A bound matters to the rest only where this run equals it, and only if the rest can cross it.
    let low = low.filter(|low| rest.iter().any(|run| run.read(low) != 0));
    let high = high.filter(|high| rest.iter().any(|run| run.read(high) != run.ones()));
    let at = |value, low, high| match run.between(value, value) {
        here if here.is_never() => here,
        here => here.and(&between(rest, low, high)),
    };
    if first >= last {
        return if first == last { at(first, low, high) } else { Condition::never() };
    }
    let inner = (first + u32::from(low.is_some()), last - u32::from(high.is_some()));
    let parts = [
        low.map(|_| at(first, low, None)),
        (inner.0 <= inner.1).then(|| run.between(inner.0, inner.1)),
        high.map(|_| at(last, None, high)),
    ];
    Condition::any(parts.into_iter().flatten())
}

/// The next bytes up or down, if there are any.
pub fn neighbour(bytes: &[u8], up: bool) -> Option<Box<[u8]>> {
    let mut next: Box<[u8]> = bytes.into();
    for byte in next.iter_mut().rev() {
        let carry;
        (*byte, carry) = if up { byte.overflowing_add(1) } else { byte.overflowing_sub(1) };
        if !carry {
            return Some(next);
        }
    }
    None
}
