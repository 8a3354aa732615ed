//! Puts a plan into the kernel, and takes it out again.

mod attachments;
mod cards;
mod leftovers;
mod pipeline;
mod ports;
mod programs;
mod sharing;
mod variant;
mod xdp;

pub use leftovers::{leftovers, remove_leftovers};
pub use pipeline::{Pipeline, Trace};

/// The host program's name in the kernel, by which a later shunt knows it.
pub const PROGRAM_NAME: &str = "shunt_xdp";
const CONTROL_MAP: &str = "shunt_control";
