//! Compiles custom stages from P4 and C, and knows their tables by name.

mod bridge;
mod compile;
mod error;
mod tables;
pub mod text;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use compile::{Compiled, compile, generate};
pub use error::{Error, Result};
pub use tables::{Contents, Schema, TableChange, TableListing};

/// shunt_stage.h, which a stage in C is written against.
pub const HEADER: &str = include_str!("../../host/include/shunt_stage.h");

/// The name, summary and object of each stage that needs no compiler.
pub const SHIPPED: &[(&str, &str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/shipped.rs"));

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    P4,
    C,
    Object,
}

impl fmt::Display for Language {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::P4 => "P4",
            Self::C => "C",
            Self::Object => "object",
        })
    }
}
