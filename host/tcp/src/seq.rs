//! Sequence numbers and timestamps, which wrap.

use std::cmp::Ordering;
use std::ops::{Add, AddAssign, Sub};

/// The order means something only between numbers less than 2^31 apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Seq(pub u32);

impl Seq {
    #[inline]
    pub fn max(self, other: Self) -> Self {
        if self < other { other } else { self }
    }

    #[inline]
    pub fn min(self, other: Self) -> Self {
        if self < other { self } else { other }
    }

    pub fn back(self, count: u32) -> Self {
        Self(self.0.wrapping_sub(count))
    }

    /// The distance to `later`, or 0 if that is not later.
    #[inline]
    pub fn until(self, later: Self) -> u32 {
        ((later - self) as i32).max(0) as u32
    }

    /// Both ends count. Unlike two comparisons, this is right for any number that a peer sends.
    #[inline]
    pub fn is_within(self, first: Self, last: Self) -> bool {
        self - first <= last - first
    }
}

impl PartialOrd for Seq {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(((*self - *other) as i32).cmp(&0))
    }
}

impl Add<u32> for Seq {
    type Output = Self;

    fn add(self, count: u32) -> Self {
        Self(self.0.wrapping_add(count))
    }
}

impl AddAssign<u32> for Seq {
    fn add_assign(&mut self, count: u32) {
        *self = *self + count;
    }
}

impl Sub for Seq {
    type Output = u32;

    fn sub(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0)
    }
}

/// From `start` up to but without `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: Seq,
    pub end: Seq,
}

impl Span {
    pub fn new(start: Seq, end: Seq) -> Self {
        Self { start, end }
    }

    #[inline]
    pub fn len(self) -> u32 {
        self.start.until(self.end)
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    pub fn touches(self, other: Self) -> bool {
        self.start <= other.end && other.start <= self.end
    }

    pub fn join(self, other: Self) -> Self {
        Self::new(self.start.min(other.start), self.end.max(other.end))
    }
}
