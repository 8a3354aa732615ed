//! What a benchmark found, and the file that keeps it.

use std::fs::{self, OpenOptions};
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::{Value, json};

use crate::cpus;
use crate::summary::verdict;

pub const CLOSED_LOOP: &str =
    "Medians and quartiles. A closed loop shows cost per packet, not line rate.";

/// A measurement that should be low.
#[derive(Serialize)]
pub struct Figure {
    name: String,
    /// `None` if the fast path never took the traffic, so that there was nothing to measure.
    value: Option<f64>,
    unit: &'static str,
    target: Option<f64>,
    met: bool,
}

impl Figure {
    pub fn new(name: String, value: Option<f64>, unit: &'static str, target: Option<f64>) -> Self {
        let met = target.is_none_or(|target| value.is_some_and(|value| value <= target));
        Self { name, value, unit, target, met }
    }

    /// Prints it, with `shown` for its value.
    pub fn printed(self, shown: &str) -> Self {
        let Self { name, unit, .. } = &self;
        let judged = self.target.map(|most| format!("  at most {most}: {}", verdict(self.met)));
        println!("  {name:60}{shown:>24} {unit:2}{}", judged.unwrap_or_default());
        self
    }
}

pub struct Report {
    results: Value,
    /// No target was missed.
    pub met: bool,
}

impl Report {
    pub fn new(results: &impl Serialize, met: bool) -> Result<Self> {
        Ok(Self { results: serde_json::to_value(results)?, met })
    }

    pub fn of_figures(figures: &[Figure]) -> Result<Self> {
        Self::new(&figures, figures.iter().all(|figure| figure.met))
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
