//! A custom stage as the command line or the settings file names it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;
use shunt_host::stages::{NewStage, Placing, Position};
use shunt_p4::{SHIPPED, Schema, TableChange};

use crate::output::warn;
use crate::text::{name_of, read_lines};

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StageSource {
    pub file: PathBuf,
    pub name: Option<String>,
    #[serde(default)]
    pub at: Position,
    #[serde(default)]
    pub dev: Vec<String>,
    #[serde(default)]
    pub place: Placing,
    pub entries: Option<PathBuf>,
}

impl StageSource {
    /// Relative paths start at `folder`.
    pub fn compile(&self, folder: &Path) -> Result<NewStage> {
        let path = folder.join(&self.file);
        let is_shipped = SHIPPED.iter().any(|(name, ..)| self.file.as_os_str() == *name);
        let stage = compile(if is_shipped && !path.is_file() { &self.file } else { &path })?;
        let entries = self.entries.as_ref().map(|entries| read_entries(&folder.join(entries)));
        Ok(NewStage {
            name: self.name.clone().unwrap_or(stage.name),
            object: stage.object,
            at: self.at,
            devices: self.dev.clone(),
            place: self.place,
            replace: false,
            entries: entries.transpose()?.unwrap_or_default(),
        })
    }

    /// For a stage that must be able to start with empty tables, as after a reboot.
    pub fn compile_and_check(&self, folder: &Path) -> Result<NewStage> {
        let stage = self.compile(folder)?;
        if let Some((schema, file)) = Schema::of(&stage.object)?.zip(self.entries.as_ref()) {
            let outcome = schema.change(&mut schema.initial(), &stage.entries);
            outcome.with_context(|| name_of(&folder.join(file)))?;
        }
        Ok(stage)
    }
}

/// Prints the compilers' warnings.
pub fn compile(file: &Path) -> Result<NewStage> {
    let (stage, warnings) = NewStage::from_file(file)?;
    warnings.iter().for_each(|warning| warn(warning));
    Ok(stage)
}

pub fn read_entries(path: &Path) -> Result<Vec<TableChange>> {
    let file = read_lines(path)?;
    TableChange::parse_lines(file.text.as_bytes()).context(file.name)
}
