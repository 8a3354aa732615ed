//! Seeded choices, and the bytes that streams carry.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

/// SplitMix64: a seed must mean the same run in every version of every library.
pub struct Random(pub u64);

impl Random {
    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub fn within(&mut self, range: RangeInclusive<u64>) -> u64 {
        range.start() + self.next() % (range.end() - range.start() + 1)
    }

    pub fn percent(&mut self, chance: u64) -> bool {
        self.next() % 100 < chance
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.next() as usize % choices.len()]
    }
}

/// Every stream is a slice of this, so that a misplaced byte shows.
pub static TEXT: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut random = Random(0);
    (0..1 << 19).flat_map(|_| random.next().to_le_bytes()).collect()
});
