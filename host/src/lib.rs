//! Reads the kernel's network configuration, plans the pipeline that does the same job, and keeps
//! it deployed.
//!
//! [`Snapshot`] → [`Graph`] → [`Plan`] are pure functions. [`Engine`] runs them on every change.
//!
//! | To | Call |
//! |---|---|
//! | read the configuration | [`read_configuration`] |
//! | plan | [`plan`], with [`Options`] |
//! | deploy | [`Claim::take`], [`Engine::start`], and then [`Engine::run_for`] again and again |
//! | read metrics | [`Engine::status`] |
//! | add a stage | [`stages::NewStage::from_file`], [`Engine::add_stage`] |
//! | end | drop the engine; [`Claim::remove_everything`] also detaches its programs |

pub mod capture;
mod claim;
mod counting;
mod deploy;
mod dispatcher;
mod engine;
mod error;
mod family;
pub mod firewall;
pub mod graph;
mod introspect;
mod names;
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

pub use claim::Claim;
pub use counting::{FastCounts, NamedCount, RuleCount, RuleCounts, Split};
pub use deploy::{Trace, leftovers};
pub use engine::{Engine, RuleSummary, plan, read_configuration};
pub use error::{Doing, Error, Result};
pub use family::{Family, PerFamily};
pub use graph::Graph;
pub use names::in_shell;
pub use placement::{Options, Plan};
pub use reason::Reason;
pub use replay::Replay;
pub use shunt_monitor::{Count, Counters};
pub use snapshot::Snapshot;
pub use status::{InterfaceStatus, SlowRule, Status, Versioned};

shunt_loader::include_abi!();
