//! What a benchmark found, and the file that keeps it.

use std::fs::{self, OpenOptions};
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::{Value, json};

use crate::cpus;

pub const CLOSED_LOOP: &str =
    "Medians and quartiles. A closed loop shows cost per packet, not line rate.";

pub struct Report {
    results: Value,
    /// No target was missed.
    pub met: bool,
}

impl Report {
    pub fn new(results: &impl Serialize, met: bool) -> Result<Self> {
        Ok(Self { results: serde_json::to_value(results)?, met })
    }

    /// For results that each have a field `met` if they have a target.
    pub fn of_values(results: Vec<Value>) -> Self {
        Self { met: results.iter().all(|result| result["met"] != false), results: results.into() }
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let all = json!({ "machine": machine(), "met": self.met, "results": self.results });
        fs::write(path, serde_json::to_string_pretty(&all)? + "\n")
            .with_context(|| cannot_write(path))
    }
}

/// Before a long run, and without emptying an earlier run's file.
pub fn check_writable(path: &Path) -> Result<()> {
    let file = OpenOptions::new().create(true).append(true).open(path);
    file.map(drop).with_context(|| cannot_write(path))
}

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// The processor, the kernel and the number of cores.
pub fn machine() -> String {
    let processors = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model =
        processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let system = rustix::system::uname();
    let (kernel, cores) = (system.release().to_string_lossy(), cpus::given().len());
    let model = model.map_or(system.machine().to_string_lossy(), |model| model.1.into());
    format!("{model}, {cores} cores, Linux {kernel}")
}
