//! Reads the kernel's configuration into a [`crate::Snapshot`], and follows its changes.

pub(crate) mod addresses;
pub(crate) mod ethtool;
mod events;
mod fdb;
mod ipsec;
mod layer_message;
pub(crate) mod link_message;
mod links;
mod multipath_probe;
mod neighbours;
mod netfilter;
mod nexthops;

mod pacer;
pub mod procfs;
mod redirects;
mod route_message;
mod route_set;
mod routes;
pub(crate) mod rules;
pub(crate) mod survey;
pub(crate) mod tc;
mod vlans;
mod watcher;
mod xdp_features;

pub use fdb::StationChanges;
pub use links::LinkReader;
pub use netfilter::{FirewallReader, Occasion, read_counted};
pub use survey::Surveyor;
pub use watcher::{Depth, Watcher};
