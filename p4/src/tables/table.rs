//! What a P4 program declares about a table.

use serde::{Deserialize, Serialize};

use super::field::{Field, MAX_BITS};
use super::store::Store;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Table {
    pub name: String,
    /// Of the entries, and the stem of the names of its other maps and its C types.
    pub map: String,
    pub size: u32,
    pub keys: Vec<Key>,
    pub actions: Vec<Action>,
    /// The program's own default action and entries, in the words of a command.
    pub default: String,
    pub entries: Vec<String>,
    pub is_default_const: bool,
    pub are_entries_const: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key {
    pub field: Field,
    pub matching: Matching,
}

/// In order of generality.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Matching {
    Exact,
    Lpm,
    Ternary,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Action {
    pub name: String,
    pub id: u32,
    pub parameters: Vec<Field>,
    /// `@defaultonly` and `@tableonly` take one of these away.
    pub may_be_entry: bool,
    pub may_be_default: bool,
}

/// Which packets an entry is for: a value and a mask for each key field.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pattern(pub Vec<(u128, u128)>);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Call {
    /// A place in [`Table::actions`].
    pub action: usize,
    pub arguments: Vec<u128>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub pattern: Pattern,
    pub priority: u16,
    pub call: Call,
}

impl Table {
    /// Whether its fields can be laid out, and its own entries fit it.
    pub fn check(&self) -> Result<(), String> {
        let parameters = self.actions.iter().flat_map(|action| &action.parameters);
        let mut fields = self.keys.iter().map(|key| &key.field).chain(parameters);
        let outcome = match fields.find(|field| !(1..=MAX_BITS).contains(&field.bits)) {
            Some(field) => Err(format!("{} has {} bits", field.name, field.bits)),
            None => Store::initial(self).map(drop),
        };
        outcome.map_err(|why| format!("table {}: {why}", self.name))
    }

    /// That of its most general field, which decides the kind of map.
    pub fn matching(&self) -> Matching {
        self.keys.iter().map(|key| key.matching).max().unwrap_or(Matching::Exact)
    }

    pub fn default_map(&self) -> String {
        format!("{}_defaultAction", self.map)
    }

    pub fn masks_map(&self) -> String {
        format!("{}_masks", self.map)
    }
}
