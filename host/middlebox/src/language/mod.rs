//! The rule language: its fields, its rules and commands, and their parser.

mod command;
mod cursor;
mod field;
mod mistake;
mod parse;
mod rule;
mod scope;
#[cfg(test)]
mod tests;
mod value;

pub use command::{Command, commands_in};
pub use field::{Field, Kind, Layer, TcpOption};
pub use mistake::Mistake;
pub use rule::{Condition, Match, Range, Rule, Subject, Target, Value};
pub use scope::{Scope, Version};
