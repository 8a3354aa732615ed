//! What the next daemon needs to find the stages again: one JSON file, replaced in one step.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use shunt_p4::Contents;

use super::{MAX_STAGES, NewStage};
use crate::{Error, Result, runtime};

const VERSION: u32 = 1;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// It has entries only if it is the configuration's, and then they are those that it began with.
    pub stage: NewStage,
    pub is_configured: bool,
    /// See [`shunt_nic::Slot`].
    pub bit: u32,
    pub maps: BTreeMap<String, u32>,
    /// What a P4 stage's maps hold; `None` before it has any.
    tables: Option<BTreeMap<String, Vec<(Hex, Hex)>>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Hex(#[serde(with = "hex")] Vec<u8>);

#[derive(Serialize, Deserialize)]
struct Saved {
    version: u32,
    stages: Vec<Record>,
}

impl Record {
    /// With a bit that none of `others` has. They are given out in turn, since a card may still
    /// report that of a stage that has just gone.
    pub fn new(stage: NewStage, others: &[u32]) -> Self {
        let last = others.last().copied().unwrap_or(1 << 31);
        let bit = (1..32).map(|turn| last.rotate_left(turn)).find(|bit| !others.contains(bit));
        Self { stage, bit: bit.unwrap_or(1), ..Self::default() }
    }

    pub fn contents(&self) -> Option<Contents> {
        let entries = |pairs: &[(Hex, Hex)]| {
            pairs.iter().map(|(key, value)| (key.0.clone(), value.0.clone())).collect()
        };
        Some(
            self.tables
                .as_ref()?
                .iter()
                .map(|(map, pairs)| (map.clone(), entries(pairs)))
                .collect(),
        )
    }

    pub fn set_contents(&mut self, contents: &Contents) {
        let pair = |(key, value): (&Vec<u8>, &Vec<u8>)| (Hex(key.clone()), Hex(value.clone()));
        self.tables = Some(
            contents
                .iter()
                .map(|(map, entries)| (map.clone(), entries.iter().map(pair).collect()))
                .collect(),
        );
    }
}

/// Without a path it keeps nothing.
pub struct Store(pub Option<PathBuf>);

impl Store {
    /// The stages to start with: those `configured`, in their order, and then those that commands
    /// have added. Each comes with what the last daemon had under its name.
    pub fn starting_point(&self, configured: &[NewStage]) -> Result<Vec<(Record, Option<Record>)>> {
        let mut saved = self.read()?;
        let mut bits = Vec::from_iter(saved.iter().map(|record| record.bit));
        let mut all: Vec<(Record, Option<Record>)> = Vec::new();
        for stage in configured {
            let name = &stage.name;
            if all.iter().any(|(record, _)| record.stage.name == *name) {
                let problem = format!("the configuration has two stages named {name:?}");
                return Err(Error::remediable(problem, "a name for each"));
            }
            let former = saved.extract_if(.., |record| record.stage.name == *name).next();
            let mut record = Record { is_configured: true, ..Record::new(stage.clone(), &bits) };
            record.bit = former.as_ref().map_or(record.bit, |former| former.bit);
            bits.push(record.bit);
            all.push((record, former));
        }
        let added = saved.into_iter().filter(|record| !record.is_configured);
        all.extend(added.map(|record| (record.clone(), Some(record))));
        if all.len() > MAX_STAGES {
            let problem =
                format!("there would be {} stages, and {MAX_STAGES} is the most", all.len());
            return Err(Error::remediable(problem, "fewer in the configuration, or shunt stop"));
        }
        Ok(all)
    }

    fn read(&self) -> Result<Vec<Record>> {
        let Some(path) = self.0.as_ref().filter(|path| path.exists()) else {
            return Ok(Vec::new());
        };
        let parse = |bytes: Vec<u8>| match serde_json::from_slice(&bytes)? {
            Saved { version: VERSION, stages } => Ok(stages),
            _ => Err(io::Error::other("it is from a later shunt")),
        };
        fs::read(path).and_then(parse).map_err(|cause| {
            let problem = format!("cannot read the stages in {}: {cause}", path.display());
            Error::remediable(problem, "shunt stop, to start without them")
        })
    }

    pub fn write(&self, stages: Vec<Record>) -> Result<()> {
        let Some(path) = &self.0 else { return Ok(()) };
        let outcome = match stages.is_empty() {
            true if path.exists() => fs::remove_file(path),
            true => Ok(()),
            false => replace(path, &Saved { version: VERSION, stages }),
        };
        outcome.map_err(|cause| {
            let problem = format!("cannot keep the stages in {}: {cause}", path.display());
            Error::remediable(problem, "make room there")
        })
    }
}

fn replace(path: &Path, saved: &Saved) -> io::Result<()> {
    let draft = path.with_extension(runtime::DRAFT);
    let mut file =
        File::options().create(true).write(true).truncate(true).mode(0o600).open(&draft)?;
    let written =
        file.write_all(&serde_json::to_vec(saved)?).and_then(|()| fs::rename(&draft, path));
    written.inspect_err(|_| drop(fs::remove_file(&draft)))
}
