//! What the next daemon needs to find the rules again: a text file, with a line for each change.
//!
//! ```text
//! shunt-rules 1
//! maps TOKEN NAME=ID …
//! source HASH          of the settings' rule file, when that was last loaded
//! serial N             the last that was given out
//! enable IFACE         or disable
//! rule SLOT SERIAL add …
//! del SERIAL
//! ```

use std::collections::HashSet;
use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::language::Command;
use crate::rulebook::{Held, MOST_RULES};
use crate::{Error, Result, Rulebook, abi};

const FIRST_LINE: &str = "shunt-rules 1";

/// Ids are used again after a reboot, so the maps must hold the token too.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Whereabouts {
    pub token: u64,
    pub maps: Vec<(String, u32)>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Saved {
    pub book: Rulebook,
    pub whereabouts: Whereabouts,
    pub source: u64,
}

/// Without a path it keeps nothing.
pub struct Journal(pub Option<PathBuf>);

impl Journal {
    fn with_path<T: Default>(&self, job: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
        let Some(path) = &self.0 else { return Ok(T::default()) };
        job(path).map_err(|cause| Error::Journal { path: path.clone(), cause })
    }

    pub fn read(&self) -> Result<Saved> {
        self.with_path(|path| match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Saved::default()),
            bytes => parse(&String::from_utf8_lossy(&bytes?)).map_err(|line| {
                let remedy = "mend it, or run shunt stop to start without rules";
                io::Error::other(format!(
                    "line {line} is damaged, or from a later shunt\n  try: {remedy}"
                ))
            }),
        })
    }

    /// Replaces the file in one step.
    pub fn write(&self, book: &Rulebook, whereabouts: &Whereabouts, source: u64) -> Result<()> {
        self.with_path(|path| {
            let maps = String::from_iter(
                whereabouts.maps.iter().map(|(name, id)| format!(" {name}={id}")),
            );
            let (token, serial) = (whereabouts.token, book.last_serial);
            let mut text =
                format!("{FIRST_LINE}\nmaps {token}{maps}\nsource {source}\nserial {serial}\n");
            text.extend(book.enabled.iter().map(|name| format!("enable {name}\n")));
            book.held
                .iter()
                .try_for_each(|held| writeln!(text, "{}", Line(held)))
                .map_err(io::Error::other)?;
            let draft = path.with_extension("draft");
            let file =
                File::options().create(true).write(true).truncate(true).mode(0o600).open(&draft);
            let written = file?.write_all(text.as_bytes()).and_then(|()| fs::rename(&draft, path));
            written.inspect_err(|_| drop(fs::remove_file(&draft)))
        })
    }

    /// A line that is not written whole is taken back.
    pub fn note(&self, line: impl std::fmt::Display) -> Result<()> {
        self.with_path(|path| {
            let mut file = File::options().append(true).open(path)?;
            let length = file.metadata()?.len();
            file.write_all(format!("{line}\n").as_bytes())
                .inspect_err(|_| drop(file.set_len(length)))
        })
    }
}

pub struct Line<'a>(pub &'a Held);

impl std::fmt::Display for Line<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "rule {} {} {}", self.0.name.slot, self.0.name.serial, self.0.rule)
    }
}

/// The error is a line's number. A last line without its end was never in force.
fn parse(text: &str) -> std::result::Result<Saved, usize> {
    let mut lines =
        (1usize..).zip(text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')));
    lines.next().filter(|&(_, line)| line == FIRST_LINE).ok_or(1usize)?;
    let (mut saved, mut deleted) = (Saved::default(), HashSet::new());
    for (number, line) in lines {
        parse_line(line, &mut saved, &mut deleted).ok_or(number)?;
    }
    saved.book.held.retain(|held| !deleted.contains(&held.name.serial));
    saved.book.count_slots();
    Ok(saved)
}

fn parse_line(line: &str, saved: &mut Saved, deleted: &mut HashSet<u32>) -> Option<()> {
    let book = &mut saved.book;
    match line.split_once(' ')? {
        ("maps", rest) => {
            let mut words = rest.split(' ');
            let token = words.next()?.parse().ok()?;
            let map = |word: &str| {
                word.split_once('=').and_then(|(name, id)| Some((name.into(), id.parse().ok()?)))
            };
            saved.whereabouts = Whereabouts { token, maps: words.map(map).collect::<Option<_>>()? };
        }
        ("source", hash) => saved.source = hash.parse().ok()?,
        ("serial", serial) => book.last_serial = serial.parse().ok()?,
        ("enable", name) => _ = book.enabled.insert(name.into()),
        ("disable", name) => _ = book.enabled.remove(name),
        ("del", serial) => _ = deleted.insert(serial.parse().ok()?),
        ("rule", rest) => {
            let mut parts = rest.splitn(3, ' ');
            let slot = parts.next()?.parse().ok().filter(|&slot| (slot as usize) < MOST_RULES)?;
            let serial = parts.next()?.parse().ok().filter(|&serial| serial != 0)?;
            let Ok(Command::Add(rule)) = parts.next()?.parse() else { return None };
            book.last_serial = book.last_serial.max(serial);
            book.held.push(Held { rule, name: abi::rule_name { slot, serial }, line: 0 });
        }
        _ => return None,
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "shunt-rules 1\nmaps 7 box_state=9\nsource 3\nserial 2\nenable eth0\nenable eth1\n\
                        rule 0 1 add ip-df drop\nrule 1 2 add-stateful all accept\ndel 1\ndisable eth1\n";

    #[test]
    fn the_first_format_opens_and_is_written_back_whole() {
        let saved = parse(TEXT).unwrap();
        assert_eq!(saved.book.lines(), ["enable eth0", "add-stateful all accept"]);
        let folder = tempfile::tempdir().unwrap();
        let journal = Journal(Some(folder.path().join("rules")));
        journal.write(&saved.book, &saved.whereabouts, saved.source).unwrap();
        assert_eq!(journal.read().unwrap(), saved);
    }

    #[test]
    fn a_torn_last_line_is_left_out_and_a_damaged_one_is_named() {
        assert_eq!(parse(&format!("{TEXT}rule 0 3 add all dr")), parse(TEXT));
        assert_eq!(parse(&TEXT.replace("ip-df", "ip-")), Err(7));
    }
}
