//! One model for the rules of nftables and iptables, and its compilation for the filter stage.
//! Nothing here does I/O.

pub mod admission;
mod blocklist;
mod condition;
mod doubt;
mod filter;
pub(crate) mod key;
mod lookup;
mod lower;
mod members;
mod model;
mod names;
mod outlook;
mod program;
mod sequence;
#[cfg(test)]
pub(crate) mod tests;
mod value;
pub(crate) mod xt;

pub use condition::Condition;
pub use doubt::Doubt;
pub use filter::Filter;
pub use model::*;
pub use names::{RuleName, Ruling, table_title};
pub use sequence::is_chain_or_harmless;
pub use value::{Bit, Value, neighbour};
