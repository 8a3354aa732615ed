//! The mirrors behind the BPF lookups in `bpf/`. Linux stays the only source of truth: a mirror
//! holds just what no BPF helper tells.

pub mod classifier;
mod fdb;
mod keys;
mod mirror;
mod neighbour;
mod route;

pub use fdb::{FdbMirror, StackTables, Station, Whereabouts};
pub use keys::Hop;
pub use mirror::Mirror;
pub use neighbour::{Freshness, NeighbourMirror};
pub use route::{Limit, RouteMirror, RouteTables, Source};

shunt_loader::include_abi!();
