//! The stages that can run on a SmartNIC, the prefix that they make, and what each card offers.

mod firmware;
mod profile;

pub use firmware::{Firmware, OBJECT, Secrets};
pub use profile::{AGILIO_CX, Capability, PROFILES, Profile};

shunt_loader::include_abi!();
