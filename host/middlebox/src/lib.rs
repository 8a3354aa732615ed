//! The middlebox: rules that match and rewrite any header field or TCP option, and their connections.
//!
//! [`language`] and [`Rulebook`] are plain data. [`Middlebox`] keeps a rulebook in force.

mod compile;
mod connections;
mod error;
mod image;
mod journal;
mod kernel;
pub mod language;
mod middlebox;
mod nic_table;
mod offload;
mod report;
mod rulebook;
mod settings;

pub use connections::{Connection, Connections, Reader, Tuple};
pub use error::{Error, Result};
pub use kernel::{LARGE_MAPS, Machine, TRACE_MAP};
pub use middlebox::{Change, Middlebox};
pub use nic_table::{NIC_RULE_MAP, NicTable};
pub use offload::NicRules;
pub use report::{Counters, Listed, Listing, TableRow};
pub use rulebook::{Links, Rulebook};
pub use settings::{RuleFile, Settings, Timeouts};

shunt_loader::include_abi!();
