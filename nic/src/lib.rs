//! The stages that can run on a SmartNIC, the prefix that they make, and what each card offers.

pub mod card;
mod check;
mod custom;
mod firmware;
mod profile;

pub use check::{Report, check};
pub use custom::{Chain, STAGE_ENTRY, Slot, link_stages, name_in_slot};
pub use firmware::{Firmware, OBJECT, PROGRAM_NAME, Secrets, Shield, Tables, TelemetryFilter};
pub use profile::{AGILIO_CX, Capability, Limits, PROFILES, Profile};

shunt_loader::include_abi!();
