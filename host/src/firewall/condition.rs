//! Boolean combinations of tests, kept as alternatives of conjunctions.

use shunt_helpers::classifier::Test;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Condition(pub Vec<Vec<Test>>);

/// By word: the bits of the key that have one value for every packet, and that value.
pub type Known = [(u32, u32); shunt_helpers::abi::KEY_WORDS as usize];

impl Condition {
    pub fn never() -> Self {
        Self(Vec::new())
    }

    pub fn always() -> Self {
        Self(vec![Vec::new()])
    }

    pub fn constant(holds: bool) -> Self {
        if holds { Self::always() } else { Self::never() }
    }

    pub fn all(tests: impl IntoIterator<Item = Test>) -> Self {
        Self(Vec::from_iter(joined(Vec::new(), tests)))
    }

    pub fn any(conditions: impl IntoIterator<Item = Self>) -> Self {
        Self(conditions.into_iter().flat_map(|condition| condition.0).collect())
    }

    pub fn is_never(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_always(&self) -> bool {
        self.0.iter().any(Vec::is_empty)
    }

    #[must_use]
    pub fn and(&self, other: &Self) -> Self {
        let pairs = self.0.iter().flat_map(|left| other.0.iter().map(move |right| (left, right)));
        Self(
            pairs.filter_map(|(left, right)| joined(left.clone(), right.iter().copied())).collect(),
        )
    }

    /// Can have as many alternatives as [`Condition::opposite_size`] says.
    #[must_use]
    pub fn opposite(&self) -> Self {
        self.0.iter().fold(Self::always(), |all, tests| {
            all.and(&Self::any(tests.iter().map(|test| test.opposite().into())))
        })
    }

    pub fn opposite_size(&self) -> usize {
        self.0.iter().fold(1, |size, tests| size.saturating_mul(tests.len()))
    }

    #[must_use]
    pub fn inverted_if(self, inverted: bool) -> Self {
        if inverted { self.opposite() } else { self }
    }

    /// Without the tests that `known` settles.
    #[must_use]
    pub fn given(mut self, known: &Known) -> Self {
        self.0.retain_mut(|tests| {
            let mut possible = true;
            tests.retain(|test| {
                let (mask, value) = known[usize::from(test.word)];
                let settled = test.mask & !mask == 0;
                let (fixed, needed) = test.fixed_bits();
                possible &=
                    if settled { test.holds(value) } else { (needed ^ value) & fixed & mask == 0 };
                !settled
            });
            possible
        });
        self
    }
}

impl From<Test> for Condition {
    fn from(test: Test) -> Self {
        Self::all([test])
    }
}

/// `None` if they plainly contradict each other.
fn joined(mut tests: Vec<Test>, more: impl IntoIterator<Item = Test>) -> Option<Vec<Test>> {
    for test in more {
        if test.mask == 0 || (test.span == 0 && test.low & !test.mask != 0) {
            test.holds(0).then_some(())?;
            continue;
        }
        let is_exact = |other: &&mut Test| other.word == test.word && other.span | test.span == 0;
        match tests.iter_mut().find(is_exact) {
            Some(other) if (other.low ^ test.low) & other.mask & test.mask != 0 => return None,
            Some(other) => (other.mask, other.low) = (other.mask | test.mask, other.low | test.low),
            None => tests.push(test),
        }
    }
    Some(tests)
}

#[cfg(test)]
impl Condition {
    pub(super) fn holds(&self, key: &[u32]) -> bool {
        self.0.iter().any(|tests| tests.iter().all(|test| test.holds(key[usize::from(test.word)])))
    }
}
