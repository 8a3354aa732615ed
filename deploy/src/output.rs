//! What the commands print.

use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;
use shunt_host::Versioned;
use shunt_host::graph::Obstacle;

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
    print(&lines.iter().map(|line| printable(line) + "\n").collect::<String>())
}

/// One report of a stream.
pub fn json_line(value: &impl Serialize) -> serde_json::Result<String> {
    serde_json::to_string(&Versioned::new(value))
}

/// For text that is known to be safe for a terminal.
pub fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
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
    let escape = |c: char| match c {
        '\n' => "\n".into(),
        _ if c.is_control() => format!("\\u{:04x}", u32::from(c)),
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
