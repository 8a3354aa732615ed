//! What the commands print.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::Result;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;
use shunt_host::graph::Obstacle;
use shunt_host::{Reason, Versioned};

use crate::cli::Format;

/// Prints `value` as JSON, or as the lines that `describe` gives.
pub fn report<T: Serialize>(
    format: Format,
    value: &T,
    describe: impl FnOnce(&T) -> Vec<String>,
) -> Result<()> {
    let lines = if format.json {
        vec![serde_json::to_string_pretty(&Versioned::new(value))?]
    } else {
        describe(value)
    };
    print_lines(&lines).map(drop)
}

/// One report of a stream.
pub fn json_line(value: &impl Serialize) -> serde_json::Result<String> {
    serde_json::to_string(&Versioned::new(value))
}

/// Returns whether the reader is still there.
pub fn print_lines(lines: &[String]) -> Result<bool> {
    write(&lines.iter().map(|line| printable(line) + "\n").collect::<String>())
}

/// For text that is known to be safe for a terminal.
pub fn print(text: &str) -> Result<()> {
    write(text).map(drop)
}

fn write(text: &str) -> Result<bool> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        written => Ok(written.is_ok()),
    }
}

pub fn start_log() {
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .without_time()
        .with_target(false)
        .log_internal_errors(false)
        .init();
}

pub fn complain(error: &anyhow::Error) {
    // With nowhere to write to, the exit status still tells.
    let _ = writeln!(io::stderr(), "error: {}", printable(&format!("{error:#}")));
}

pub fn warn(warning: &str) {
    let _ = writeln!(io::stderr(), "warning: {}", printable(warning));
}

/// Names come from the kernel, and must not steer the terminal.
pub fn printable(text: &str) -> String {
    let coded = |c| format!("\\u{:04x}", u32::from(c));
    let escape = |c: char| match c {
        '\n' => "\n".into(),
        // Those that have no width, or turn the direction of writing.
        '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' => coded(c),
        _ if c.is_control() => coded(c),
        _ => c.to_string(),
    };
    text.chars().map(escape).collect()
}

/// Lines up columns, to the right for those in `numeric`.
pub fn table<const N: usize>(indent: &str, numeric: &[usize], rows: &[[String; N]]) -> Vec<String> {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).enumerate().map(|(column, (cell, width))| {
            if numeric.contains(&column) {
                format!("{cell:>width$}")
            } else {
                format!("{cell:width$}")
            }
        });
        format!("{indent}{}", cells.collect::<Vec<_>>().join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

/// With commas between thousands.
pub fn grouped(number: u64) -> String {
    let digits = number.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count as u64), if count == 1 { "" } else { "s" })
}

/// `lead` and the obstacle, and under it the remedy.
pub fn obstacle_lines(indent: &str, lead: &str, obstacle: &Obstacle) -> Vec<String> {
    let remedy = obstacle.remedy.iter().map(|remedy| format!("{indent}  try: {remedy}"));
    [format!("{indent}{lead}{obstacle}")].into_iter().chain(remedy).collect()
}

/// The commonest first.
pub fn reason_lines(packets: &BTreeMap<Reason, u64>) -> Vec<String> {
    let mut sorted = Vec::from_iter(packets);
    sorted.sort_by_key(|&(_, &count)| Reverse(count));
    let row = |(why, &count): (&Reason, _)| [grouped(count), why.to_string(), why.meaning().into()];
    table("  ", &[0], &Vec::from_iter(sorted.into_iter().map(row)))
}

pub fn local(time: f64, format: &str) -> String {
    let time = Timestamp::from_millisecond((time * 1e3) as i64).unwrap_or(Timestamp::MAX);
    time.to_zoned(TimeZone::system()).strftime(format).to_string()
}
