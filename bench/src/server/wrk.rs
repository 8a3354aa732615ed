//! A second of wrk.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::client::Page;
use super::link::SERVICE;

pub const CONNECTIONS: u64 = 128;
/// With a `response` function wrk would be slower still than the servers.
const SCRIPT: &str = r#"
function done(all)
  local e = all.errors
  print(string.format('{"requests":%d,"bytes":%d,"microseconds":%d,"errors":%d}', all.requests,
    all.bytes, all.duration, e.connect + e.read + e.write + e.status + e.timeout))
end
"#;

#[derive(Debug, Clone, Copy, Deserialize)]
pub struct Report {
    pub requests: u64,
    bytes: u64,
    microseconds: u64,
    errors: u64,
}

impl Report {
    pub fn seconds(self) -> f64 {
        self.microseconds as f64 / 1e6
    }

    pub fn rate(self) -> f64 {
        self.requests as f64 / self.seconds()
    }
}

/// From the caller's namespace. Fails unless each answer is a success of `length` bytes.
pub fn run(page: &Page, length: usize) -> Result<Report> {
    let script = tempfile::NamedTempFile::new()?;
    fs::write(&script, SCRIPT)?;
    let mut command = Command::new("wrk");
    command.args(["-t1", "-d1s", &format!("-c{CONNECTIONS}"), "-s"]).arg(script.path());
    command.args(page.connection_header().into_iter().flat_map(|header| ["-H", header]));
    let output = command.arg(format!("http://{SERVICE}{}", page.target)).output();
    let output = output.context("cannot run wrk; install it")?;
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    let report = said.lines().find_map(|line| serde_json::from_str::<Report>(line).ok());
    let report = report.with_context(|| format!("wrk said: {}", said.trim()))?;
    ensure!(report.errors == 0, "wrk saw errors: {}", said.trim());
    // The end can cut an answer short on each connection.
    let (least, most) = (report.requests, report.requests + CONNECTIONS);
    ensure!(
        (least * length as u64..=most * length as u64).contains(&report.bytes),
        "{least} answers of {length} bytes came to {} bytes",
        report.bytes
    );
    Ok(report)
}
