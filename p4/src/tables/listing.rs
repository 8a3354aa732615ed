//! A table as it is shown.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::store::Store;
use super::table::{Action, Key, Matching};

/// It prints as lines that [`crate::TableChange::parse_lines`] reads back.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableListing {
    pub name: String,
    /// Such as `source (IPv4, lpm)`.
    pub keys: Vec<String>,
    /// Such as `mark(dscp: bit<6>)`.
    pub actions: Vec<String>,
    pub size: u32,
    pub is_const: bool,
    /// This and the entries are in the words that would set them.
    pub default: String,
    pub entries: Vec<String>,
}

impl TableListing {
    pub(super) fn of(name: &str, store: &Store<'_>) -> Self {
        let table = store.table;
        let key = |(key, name): (&Key, &str)| {
            let matching = match key.matching {
                Matching::Exact => "exact",
                Matching::Lpm => "lpm",
                Matching::Ternary => "ternary",
            };
            format!("{name} ({}, {matching})", key.field.type_name())
        };
        let action = |(action, name): (&Action, &str)| {
            let typed =
                action.parameters.iter().map(|it| format!("{}: {}", it.name, it.type_name()));
            format!("{name}({})", typed.collect::<Vec<_>>().join(", "))
        };
        Self {
            name: name.into(),
            keys: table.keys.iter().zip(table.key_names()).map(key).collect(),
            actions: table.actions.iter().zip(table.action_names()).map(action).collect(),
            size: table.size,
            is_const: table.are_entries_const,
            default: store.default().map_or(table.default.clone(), |call| table.show_call(&call)),
            entries: store.entries().iter().map(|entry| table.show_entry(entry)).collect(),
        }
    }
}

impl fmt::Display for TableListing {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, size, default, entries, .. } = self;
        let constness = if self.is_const { ", const" } else { "" };
        writeln!(out, "# table {name}: {} of {size} entries{constness}", entries.len())?;
        if !self.keys.is_empty() {
            writeln!(out, "#   keys: {}", self.keys.join(", "))?;
        }
        writeln!(out, "#   actions: {}", self.actions.join(", "))?;
        writeln!(out, "default {name} {default}")?;
        entries.iter().try_for_each(|entry| writeln!(out, "add {name} {entry}"))
    }
}
