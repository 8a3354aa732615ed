//! The monitoring primitive: cheap metrics always, and applications while a policy wants them.
//!
//! [`Settings`] are plain data. A [`Monitor`] puts them into the maps of the host program, and turns
//! what those hold into an [`Interval`] each time that its owner's clock says so.

pub mod apps;
pub mod capture;
mod counters;
mod dispatcher;
mod error;
mod flow;
pub mod ipfix;
mod monitor;
pub mod plot;
pub mod policy;
mod report;
mod settings;
mod shared_sketch;
mod sketch;
mod tables;
mod telemetry;

pub use counters::{CardCounters, Count, Counters};
pub use dispatcher::{SELECTION_MAP, Selections};
pub use error::{Error, Result};
pub use monitor::Monitor;
pub use report::{Alert, AppState, Interval, Moment, PolicyState, Row, State, Talker};
pub use settings::{Mistake, Place, Settings};
pub use shared_sketch::{HashKey, SharedSketch, hash_key_from};
pub use tables::Entries;
pub use telemetry::Telemetry;

shunt_loader::include_abi!();
