//! Which way packets went, by the daemon's own count.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::instance::status;
use crate::namespace::Namespace;

/// Below this, a rate is not the fast path's.
pub const MIN_FAST_SHARE: f64 = 0.99;

#[derive(Debug, Clone, Copy, Default)]
pub struct Paths {
    pub fast: u64,
    pub slow: u64,
    pub dropped: u64,
}

impl Paths {
    /// The packets so far, over all interfaces.
    pub fn read(router: &Namespace) -> Result<Self> {
        Self::of(&status(router)?)
    }

    pub fn of(status: &Value) -> Result<Self> {
        let total = |counter| Self::total(status, counter);
        Ok(Self { fast: total("fast")?, slow: total("slow")?, dropped: total("dropped")? })
    }

    pub fn total(status: &Value, counter: &str) -> Result<u64> {
        let interfaces = status["interfaces"].as_array().context("status lists no interfaces")?;
        Ok(interfaces.iter().filter_map(|interface| interface[counter].as_u64()).sum())
    }

    pub fn of_all<'a>(mut nodes: impl Iterator<Item = &'a Namespace>) -> Result<Self> {
        nodes.try_fold(Self::default(), |all, node| Ok(all.plus(Self::read(node)?)))
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            fast: self.fast + other.fast,
            slow: self.slow + other.slow,
            dropped: self.dropped + other.dropped,
        }
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            fast: self.fast.saturating_sub(earlier.fast),
            slow: self.slow.saturating_sub(earlier.slow),
            dropped: self.dropped.saturating_sub(earlier.dropped),
        }
    }

    pub fn fast_share(self) -> f64 {
        self.fast as f64 / (self.fast + self.slow + self.dropped).max(1) as f64
    }
}

pub fn require_fast(share: f64) -> Result<()> {
    ensure!(share >= MIN_FAST_SHARE, "only {:.1}% took the fast path", share * 100.0);
    Ok(())
}
