//! The operator's own stages, in P4 or C: what is asked for, and what is told of them.

mod code;
mod refusal;
mod resident;
mod store;

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use shunt_p4::{Compiled, Language, TableChange};

pub use crate::placement::options::{Placing, Position};
pub use code::Custom;
pub(crate) use code::{MAX_READ_ENTRIES, TC_CONTEXT, XDP_CONTEXT};
pub(crate) use refusal::refusal;
pub(crate) use resident::Resident;
pub(crate) use store::{Record, Store};

pub const MAX_STAGES: usize = shunt_nic::abi::MAX_STAGES as usize;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewStage {
    pub name: String,
    /// See [`shunt_p4::compile`].
    #[serde(with = "hex")]
    pub object: Vec<u8>,
    pub at: Position,
    /// Empty for all that shunt runs on.
    pub devices: Vec<String>,
    pub place: Placing,
    /// It takes the place and the table entries of a stage with its name.
    pub replace: bool,
    /// In force from its first packet.
    pub entries: Vec<TableChange>,
}

impl NewStage {
    /// `file` is P4, C, an object or the name of a shipped stage. The stage is named after it, and
    /// runs at the start on every interface. It comes with the compilers' warnings.
    pub fn from_file(file: &Path) -> crate::Result<(Self, Vec<String>)> {
        let Compiled { object, warnings } = shunt_p4::compile(file)?;
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let stem = name.split('.').next().unwrap_or_default();
        let name = stem.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        Ok((Self { name, object, ..Self::default() }, warnings))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StageReport {
    pub name: String,
    pub language: Language,
    pub at: Position,
    pub devices: Vec<String>,
    pub place: Placing,
    pub runs: Vec<Run>,
    /// The id of each in the kernel.
    pub maps: BTreeMap<String, u32>,
    pub warnings: Vec<String>,
}

/// Where a stage runs for one interface, and why there.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub interface: String,
    /// `nic`, `host` or [`Run::NOWHERE`].
    pub place: String,
    pub reason: String,
}

impl Run {
    pub const NOWHERE: &str = "nowhere";
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StageCounter {
    pub stage: String,
    pub counter: String,
    pub index: u32,
    pub packets: u64,
}
