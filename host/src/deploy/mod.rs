//! Puts a plan into the kernel, and takes it out again.

mod attachments;
mod blocklist;
mod cards;
mod connections;
mod copies;
mod custom;
mod leftovers;
mod linked;
mod mirrors;
mod pipeline;
mod port_record;
mod ports;
mod prefixes;
mod programs;
pub(crate) mod rules;
mod sharing;
mod tap;
mod tc;
mod trace;
mod variant;
mod workshop;
pub(crate) mod xdp;

pub use leftovers::{leftovers, remove_leftovers};
pub use pipeline::Pipeline;
pub use programs::Programs;
pub use trace::Trace;
pub use variant::Variant;
pub use workshop::Workshop;

/// The programs' names in the kernel, by which a later shunt knows them. On XDP: one that only
/// routes, one that also filters, one that follows stacks, one that only takes prefixes off, and
/// that of a server without a daemon.
pub const PROGRAM_NAMES: [&str; 5] =
    ["shunt_xdp", "shunt_xdp_rules", "shunt_xdp_stack", FRONT_PROGRAM, SERVER_PROGRAM];
pub const SERVER_PROGRAM: &str = "shunt_server";
pub const FRONT_PROGRAM: &str = "shunt_xdp_front";
pub const TC_PROGRAM: &str = "shunt_tc";
const CONTROL_MAP: &str = "shunt_control";
