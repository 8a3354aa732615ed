//! Contenders take short turns, since the machine's speed drifts.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, value_parser};
use indicatif::{ProgressBar, ProgressStyle};

use crate::summary::Summary;

#[derive(Args)]
pub struct Turns {
    /// How many turns each contender gets
    #[arg(long, default_value_t = 31, value_parser = value_parser!(u32).range(1..=1000))]
    pub rounds: u32,
    /// The length of a turn
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u64).range(10..=2000))]
    milliseconds: u64,
}

impl Turns {
    pub fn length(&self) -> Duration {
        Duration::from_millis(self.milliseconds)
    }
}

/// Each round's samples.
pub fn rounds<T>(count: u32, mut round: impl FnMut() -> Result<T>) -> Result<Vec<T>> {
    let style = ProgressStyle::with_template("{bar:40} round {pos} of {len}, {eta} left")?;
    let progress = ProgressBar::new(count.into()).with_style(style);
    let samples = progress.wrap_iter(0..count).map(|_| round()).collect();
    progress.finish_and_clear();
    samples
}

/// Gives each contender a turn in each round, and returns the turns of each.
pub fn alternate<C, T>(
    contenders: &[C],
    count: u32,
    mut take_turn: impl FnMut(&C) -> Result<T>,
) -> Result<Vec<Vec<T>>> {
    let mut turns = Vec::from_iter(contenders.iter().map(|_| Vec::new()));
    rounds(count, || {
        contenders
            .iter()
            .zip(&mut turns)
            .try_for_each(|(one, own)| take_turn(one).map(|turn| own.push(turn)))
    })?;
    Ok(turns)
}

/// Taken within each round, so that the drift cancels.
pub fn ratio(samples: &[f64], base: &[f64]) -> Summary {
    Summary::of(samples.iter().zip(base).map(|(sample, base)| sample / base))
}
