//! Traffic counters and the flow sketch, read from the maps that the stages fill.

mod counters;
mod sketch;

pub use counters::{CardCounters, Count, Counters};
pub use sketch::Sketch;
