//! A stage with its maps in the kernel.

use std::sync::Arc;

use shunt_loader::{Knobs, Loader, Maps};
use shunt_p4::{Contents, Schema, TableChange};

use super::code::TRIAL_PROGRAM;
use super::{Custom, Record, refusal};
use crate::{Error, Result};

#[derive(Clone)]
pub struct Resident {
    pub custom: Arc<Custom>,
    /// Under the names that they have in its own object.
    pub maps: Arc<Maps>,
    pub contents: Contents,
    /// Of the entries that it could not take over.
    pub warnings: Vec<String>,
    record: Record,
}

impl Resident {
    /// Has the verifier judge it alone, and changes no table yet. It gets the entries of `former`, and
    /// the maps that `former` names if their code is the same.
    pub fn load(mut record: Record, former: Option<&Record>) -> Result<Self> {
        let custom = Custom::read(&record.stage, record.bit)?;
        let (contents, warnings) = match &custom.schema {
            Some(schema) => first_contents(schema, &record, former)?,
            None if record.stage.entries.is_empty() => Default::default(),
            None => return Err(has_no_tables(&custom.name)),
        };
        let same = former.filter(|former| has_code_of(&custom, former));
        let kept = same.map(|same| Maps::surviving(&custom.maps, &same.maps)).unwrap_or_default();
        let loaded =
            Loader::new(&custom.trial, &Knobs::default()).reuse(&kept, &[]).load([TRIAL_PROGRAM]);
        let maps =
            loaded.map_err(|error| refusal(&format!("stage {}", custom.name), error.into()))?.maps;
        let own = maps.ids().filter(|(name, _)| custom.maps.iter().any(|map| map.name == *name));
        record.maps = own.map(|(name, id)| (name.into(), id)).collect();
        if !record.is_configured {
            record.stage.entries.clear();
        }
        Ok(Self { custom: custom.into(), maps: maps.into(), contents, warnings, record })
    }

    pub fn record(&self) -> Record {
        let mut record = self.record.clone();
        record.set_contents(&self.contents);
        record
    }

    pub fn map_ids(&self) -> &std::collections::BTreeMap<String, u32> {
        &self.record.maps
    }

    pub fn schema(&self) -> Result<&Schema> {
        self.custom.schema.as_ref().ok_or_else(|| has_no_tables(&self.custom.name))
    }

    /// What its tables would hold after `changes`.
    pub fn changed(&self, changes: &[TableChange]) -> Result<Contents> {
        let mut contents = self.contents.clone();
        self.schema()?.change(&mut contents, changes)?;
        Ok(contents)
    }

    /// Makes its tables hold its contents, whatever they had.
    pub fn settle(&self) -> Result<()> {
        for (name, wanted) in &self.contents {
            let table = self.maps.raw(name)?;
            table.change(&table.entries()?, wanted)?;
        }
        Ok(())
    }

    /// After an error the tables are as they were.
    pub fn fill(&mut self, contents: Contents) -> Result<()> {
        let changed = contents
            .iter()
            .zip(self.contents.values())
            .try_for_each(|((name, wanted), present)| self.maps.raw(name)?.change(present, wanted));
        if changed.is_err() {
            self.settle()?;
        }
        changed?;
        self.contents = contents;
        Ok(())
    }
}

/// Their debugging information may differ, as it names folders.
fn has_code_of(custom: &Custom, former: &Record) -> bool {
    let theirs = &former.stage.object;
    shunt_loader::code(theirs) == shunt_loader::code(&custom.object)
        && Schema::of(theirs).is_ok_and(|schema| schema == custom.schema)
}

fn first_contents(
    schema: &Schema,
    record: &Record,
    former: Option<&Record>,
) -> Result<(Contents, Vec<String>)> {
    let entries = &record.stage.entries;
    // A configuration that names other entries than before starts afresh.
    let former = former.filter(|former| !record.is_configured || former.stage.entries == *entries);
    let inherited = match former.and_then(|former| Some((former, former.contents()?))) {
        Some((former, contents)) => {
            Schema::of(&former.stage.object)?.map(|known| schema.carry_over(&known, &contents))
        }
        None => None,
    };
    let has_entries = record.is_configured && inherited.is_some();
    let (mut contents, warnings) = inherited.unwrap_or_else(|| (schema.initial(), Vec::new()));
    if !has_entries {
        schema.change(&mut contents, entries)?;
    }
    Ok((contents, warnings))
}

fn has_no_tables(name: &str) -> Error {
    let remedy = "bpftool map, with the ids that shunt stage list shows";
    Error::remediable(format!("stage {name} is not from P4, so it has no tables by name"), remedy)
}
