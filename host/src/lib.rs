//! Reads the kernel's network configuration, plans the pipeline that does the same job, and keeps
//! it deployed.
//!
//! [`Snapshot`] → [`Graph`] → [`Plan`] are pure functions. [`Engine`] runs them on every change.

mod counting;
mod deploy;
mod dispatcher;
mod engine;
mod error;
mod family;
pub mod firewall;
pub mod graph;
mod introspect;
mod netlink;
pub mod placement;
pub mod probe;
mod reason;
mod replay;
pub mod runtime;
pub mod snapshot;
pub mod sockopt;
pub mod stages;
mod status;
pub mod steering;

pub use counting::{FastCounts, NamedCount, RuleCount, RuleCounts, Split};
pub use deploy::{Trace, leftovers, remove_leftovers};
pub use engine::{Engine, RuleSummary, plan};
pub use error::{Doing, Error, Result};
pub use family::{Family, PerFamily};
pub use graph::Graph;
pub use placement::{Options, Plan};
pub use reason::Reason;
pub use replay::Replay;
pub use shunt_monitor::{Count, Counters};
pub use snapshot::Snapshot;
pub use status::{InterfaceStatus, SlowRule, Status};

shunt_loader::include_abi!();
