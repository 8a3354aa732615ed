//! Reads the kernel's configuration into a [`crate::Snapshot`], and follows its changes.

mod addresses;
mod ethtool;
mod events;

mod ipsec;

pub(crate) mod link_message;
mod links;
mod multipath_probe;
mod neighbours;
mod netfilter;
mod nexthops;

mod pacer;
mod procfs;
mod redirects;
mod route_message;
mod route_set;
mod routes;
mod rules;
mod survey;
mod tc;
mod watcher;
mod xdp_features;

pub use netfilter::read_counted;
pub use watcher::{Depth, Watcher};
