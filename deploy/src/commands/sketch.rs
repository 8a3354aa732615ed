//! `shunt sketch`: counts flows across machines.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use shunt_host::Versioned;
use shunt_monitor::SharedSketch;

use crate::cli::{Format, Sketch};
use crate::control::Request;
use crate::output::{grouped, report};
use crate::text::read_lines;

#[derive(Serialize)]
struct Counted {
    flows: u64,
    #[serde(flatten)]
    sketch: SharedSketch,
}

pub fn sketch(action: Sketch) -> Result<()> {
    let (sketch, format) = match action {
        Sketch::Export { .. } => (super::daemon()?.call(Request::Sketch)?, Format { json: true }),
        Sketch::Merge { files, format } => {
            let mut union = None;
            for file in &files {
                let merged = merge(union, file);
                union = Some(merged.with_context(|| format!("cannot merge {}", file.display()))?);
            }
            (union.context("name a file")?, format)
        }
    };
    let counted = Counted { flows: SharedSketch::flows(&sketch)?, sketch };
    report(format, &counted, |counted| vec![format!("about {} flows", grouped(counted.flows))])
}

fn merge(union: Option<SharedSketch>, file: &Path) -> Result<SharedSketch> {
    let Versioned::<SharedSketch> { version, report: sketch } =
        serde_json::from_str(&read_lines(file)?.text)
            .context("shunt sketch export has not written it")?;
    ensure!(version == Versioned::<()>::VERSION, "it is from a later shunt");
    Ok(union.as_ref().unwrap_or(&sketch).union(&sketch)?)
}
