//! Puts a plan into the kernel, and takes it out again.

mod attachments;
mod blocklist;
mod cards;
mod connections;
mod leftovers;
mod pipeline;
mod ports;
mod programs;
mod rules;
mod sharing;
mod variant;
mod xdp;

pub use leftovers::{leftovers, remove_leftovers};
pub use pipeline::{Pipeline, Trace};

/// The host program's names in the kernel, by which a later shunt knows it: without the filter
/// stage, and with it.
pub const PROGRAM_NAMES: [&str; 2] = ["shunt_xdp", "shunt_xdp_rules"];
const CONTROL_MAP: &str = "shunt_control";
