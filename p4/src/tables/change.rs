//! A change to a table, as it was typed.

use serde::{Deserialize, Serialize};

use crate::{Error, Result, text};

/// `words` are `FIELD=VALUE… [priority=N] ACTION [PARAMETER=VALUE…]`, or the part that applies.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TableChange {
    /// Replaces an entry that has the same key.
    Add {
        table: String,
        words: Vec<String>,
    },
    Delete {
        table: String,
        words: Vec<String>,
    },
    Default {
        table: String,
        words: Vec<String>,
    },
    Clear {
        table: String,
    },
    /// From a file, so that an error can name the line.
    AtLine {
        line: usize,
        change: Box<TableChange>,
    },
}

impl TableChange {
    /// Reads lines of `add|delete|default|clear TABLE …`, in which `#` starts a comment.
    pub fn parse_lines(bytes: &[u8]) -> Result<Vec<Self>> {
        let mut changes = Vec::new();
        for (line, text) in (1..).zip(text::decode(bytes).lines()) {
            // Files that were joined with cat have a byte order mark at each seam.
            let text = text.trim_start_matches('\u{feff}').split('#').next().unwrap_or_default();
            let mut words = text.split_whitespace();
            if let Some(verb) = words.next() {
                let change = Self::parse(verb, words.next(), words.map(Into::into).collect())
                    .map_err(|why| Error::Table(format!("line {line}: {why}")))?;
                changes.push(Self::AtLine { line, change: change.into() });
            }
        }
        Ok(changes)
    }

    fn parse(verb: &str, table: Option<&str>, words: Vec<String>) -> Result<Self, String> {
        let table = table.map(String::from).ok_or_else(|| format!("{verb} needs a table's name"));
        match (verb, words.first()) {
            ("add", _) => Ok(Self::Add { table: table?, words }),
            ("delete", _) => Ok(Self::Delete { table: table?, words }),
            ("default", _) => Ok(Self::Default { table: table?, words }),
            ("clear", None) => Ok(Self::Clear { table: table? }),
            ("clear", Some(word)) => Err(format!("clear takes only a table, found `{word}`")),
            _ => Err(format!("expected add, delete, default or clear, found `{verb}`")),
        }
    }
}
