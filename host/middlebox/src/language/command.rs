//! The commands, alone and in files.

use std::str::FromStr;

use super::cursor::Cursor;
use super::mistake::nearest;
use super::{Mistake, Rule, parse, value};

const NAMES: [&str; 11] = [
    "add",
    "add-stateless",
    "add-stateful",
    "del",
    "flush",
    "enable",
    "disable",
    "list",
    "show",
    "load",
    "save",
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Command {
    Enable(String),
    Disable(String),
    Add(Rule),
    /// Numbered from 1.
    Delete(usize),
    Flush,
    List,
    Tables {
        verbose: bool,
    },
    Connections {
        verbose: bool,
    },
    Load(String),
    Save,
}

impl Command {
    /// `None` for a line without one.
    fn in_line(line: &str) -> Result<Option<Self>, Mistake> {
        let mut cursor = Cursor::new(line);
        cursor.skip_prompt();
        let has_lead = cursor.skip("mmb") || (cursor.skip("shunt") && cursor.skip("rule"));
        let word = cursor.next();
        let command = match &*word.lower() {
            "" if !has_lead => return Ok(None),
            "add" | "add-stateless" => Self::Add(parse::rule(&mut cursor, false)?),
            "add-stateful" => Self::Add(parse::rule(&mut cursor, true)?),
            "enable" => Self::Enable(value::interface(&cursor.next_name())?),
            "disable" => Self::Disable(value::interface(&cursor.next_name())?),
            "del" => {
                let word = cursor.next();
                let number = word.text().parse().ok().filter(|&number| number > 0);
                Self::Delete(number.ok_or_else(|| word.expected("a rule's number, from 1"))?)
            }
            "flush" => Self::Flush,
            "list" => Self::List,
            "save" => Self::Save,
            "load" => match cursor.next_name() {
                path if path.is_end() => return Err(path.expected("a file")),
                path => Self::Load(path.text().into()),
            },
            "show" if cursor.skip("rules") => Self::List,
            "show" if cursor.skip("tables") => Self::Tables { verbose: cursor.skip("verbose") },
            "show" if cursor.skip("connections") => {
                Self::Connections { verbose: cursor.skip("verbose") }
            }
            "show" => return Err(cursor.next().expected("tables or connections")),
            name if parse::is_reserved(name) => {
                return Err(word.expected("a command").remedy("add before the rule"));
            }
            name => return Err(word.expected("a command").remedy(nearest(name, NAMES).0)),
        };
        match cursor.next() {
            rest if rest.is_end() => Ok(Some(command)),
            rest => Err(rest.expected("the end")),
        }
    }
}

impl FromStr for Command {
    type Err = Mistake;

    fn from_str(line: &str) -> Result<Self, Mistake> {
        Self::in_line(line)?.ok_or_else(|| Cursor::new(line).next().expected("a command"))
    }
}

/// Each with its line's number and text. `text` has only `\n` for line ends.
pub fn commands_in<'a>(
    name: &'a str,
    text: &'a str,
) -> impl Iterator<Item = Result<(usize, &'a str, Command), Mistake>> {
    (1..).zip(text.lines()).filter_map(move |(number, line)| {
        let command = Command::in_line(line).map_err(|mistake| mistake.at(name, number));
        command.map(|command| command.map(|command| (number, line, command))).transpose()
    })
}
