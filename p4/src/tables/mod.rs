//! A P4 stage's tables and counters by name, and the bytes that its maps must hold.

mod change;
pub(crate) mod field;
mod layout;
mod listing;
pub(crate) mod masks;
mod names;
mod store;
pub(crate) mod table;
mod words;

use std::collections::{BTreeMap, BTreeSet};

use object::{Object, ObjectSection};
use serde::{Deserialize, Serialize};

pub use self::change::TableChange;
pub use self::listing::TableListing;
use self::store::{Store, split};
use self::table::Table;
use crate::{Error, Result};

/// Keys and values, by the name that their map has in the object.
pub type Contents = BTreeMap<String, BTreeMap<Vec<u8>, Vec<u8>>>;

/// Holds the schema as JSON. shunt_p4.h has the name too.
const SECTION: &str = ".shunt.p4.v1";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schema {
    pub(crate) tables: Vec<Table>,
    pub(crate) counters: Vec<Counter>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Counter {
    pub name: String,
    pub map: String,
    pub size: u32,
}

type Stores<'a> = BTreeMap<usize, Store<'a>>;

impl Schema {
    /// `None` if the object is not from P4.
    pub fn of(object: &[u8]) -> Result<Option<Self>> {
        let bad = |error: object::Error| Error::Object(error.to_string());
        let file = object::File::parse(object).map_err(bad)?;
        let Some(section) = file.section_by_name(SECTION) else { return Ok(None) };
        let damaged = |why| Error::Object(format!("the list of its tables is damaged: {why}"));
        let schema: Self = serde_json::from_slice(section.data().map_err(bad)?)
            .map_err(|error| damaged(error.to_string()))?;
        schema.tables.iter().try_for_each(Table::check).map_err(damaged)?;
        Ok(Some(schema))
    }

    /// The program's own entries and default actions. Every table's maps are there, even if empty.
    pub fn initial(&self) -> Contents {
        let mut contents = Contents::new();
        self.tables.iter().flat_map(Store::initial).for_each(|store| store.write(&mut contents));
        contents
    }

    /// Makes all of the changes, or none.
    pub fn change(&self, contents: &mut Contents, changes: &[TableChange]) -> Result<()> {
        let mut stores = Stores::new();
        for change in changes {
            self.apply(change, contents, &mut stores).map_err(Error::Table)?;
        }
        stores.into_values().for_each(|store| store.write(contents));
        Ok(())
    }

    fn apply<'a>(
        &'a self,
        change: &TableChange,
        contents: &Contents,
        stores: &mut Stores<'a>,
    ) -> Result<(), String> {
        type Operation<'a> = fn(&mut Store<'a>, &[&str]) -> Result<(), String>;
        let (table, words, operation): (_, &[String], Operation<'a>) = match change {
            TableChange::Add { table, words } => (table, words, Store::add),
            TableChange::Delete { table, words } => (table, words, Store::delete),
            TableChange::Default { table, words } => (table, words, Store::set_default),
            TableChange::Clear { table } => (table, &[], |store, _| store.clear()),
            TableChange::AtLine { line, change } => {
                return self
                    .apply(change, contents, stores)
                    .map_err(|e| format!("line {line}: {e}"));
            }
        };
        let at = self.find(table)?;
        let store = stores.entry(at).or_insert_with(|| Store::read(&self.tables[at], contents));
        operation(store, &split(&words.join(" "))).map_err(|why| format!("table {table}: {why}"))
    }

    pub fn list(&self, contents: &Contents, table: Option<&str>) -> Result<Vec<TableListing>> {
        let chosen = table.map(|name| self.find(name)).transpose().map_err(Error::Table)?;
        let names = names::shortest(&self.table_names(), "");
        let places = (0..names.len()).filter(|&at| chosen.is_none_or(|chosen| chosen == at));
        let list = |at| TableListing::of(names[at], &Store::read(&self.tables[at], contents));
        Ok(places.map(list).collect())
    }

    /// This program's own contents, with what the operator had changed in those of `former`.
    /// Also returns a warning for each table from which something did not fit.
    pub fn carry_over(&self, former: &Self, contents: &Contents) -> (Contents, Vec<String>) {
        let (mut carried, mut warnings) = (self.initial(), Vec::new());
        let listed = |contents| former.list(contents, None).unwrap_or_default();
        let original = former.initial();
        for (now, at_first) in listed(contents).iter().zip(listed(&original)) {
            let [present, declared] = [now, &at_first].map(|it| BTreeSet::from_iter(&it.entries));
            let mut store = self.find(&now.name).map(|at| Store::read(&self.tables[at], &carried));
            if let Ok(store) = &mut store {
                // The new program need not have it.
                declared.difference(&present).for_each(|entry| _ = store.delete(&split(entry)));
            }
            let default = (now.default != at_first.default).then_some((&now.default, true));
            let added = present.difference(&declared).map(|&entry| (entry, false));
            let mut lost = default.into_iter().chain(added).filter_map(|(words, is_default)| {
                let outcome = match &mut store {
                    Ok(store) if is_default => store.set_default(&split(words)),
                    Ok(store) => store.add(&split(words)),
                    Err(why) => Err(why.clone()),
                };
                outcome.err().map(|why| (words, why))
            });
            if let Some((words, why)) = lost.next() {
                let others = match lost.count() {
                    0 => String::new(),
                    count => format!(" and {count} more"),
                };
                let name = &now.name;
                warnings.push(format!("table {name}: could not keep `{words}`{others}: {why}"));
            }
            store.into_iter().for_each(|store| store.write(&mut carried));
        }
        (carried, warnings)
    }

    /// Each counter's name and map: an array of `u64` that packets only add to.
    pub fn counters(&self) -> Vec<(String, String)> {
        let full: Vec<&str> = self.counters.iter().map(|counter| &*counter.name).collect();
        let named = names::shortest(&full, "").into_iter().zip(&self.counters);
        named.map(|(name, counter)| (name.into(), counter.map.clone())).collect()
    }

    fn table_names(&self) -> Vec<&str> {
        self.tables.iter().map(|table| &*table.name).collect()
    }

    fn find(&self, table: &str) -> Result<usize, String> {
        names::find("table", &self.table_names(), table)
    }
}
