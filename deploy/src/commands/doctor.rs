use anyhow::{Result, ensure};
use serde::Serialize;
use shunt_host::probe::{self, Finding, Grade};

use crate::cli::Format;
use crate::output::{report, table};

#[derive(Serialize)]
struct Examination {
    ok: bool,
    checks: Vec<Finding>,
}

pub fn doctor(format: Format) -> Result<()> {
    let checks = probe::examine();
    let examination = Examination { ok: checks.iter().all(|c| c.grade != Grade::Failed), checks };
    report(format, &examination, |examination| {
        table("", &[], &examination.checks.iter().flat_map(rows).collect::<Vec<_>>())
    })?;
    ensure!(examination.ok, "shunt cannot run here");
    Ok(())
}

fn rows(finding: &Finding) -> Vec<[String; 3]> {
    let grade = match finding.grade {
        Grade::Ok => "ok",
        Grade::Limited => "limited",
        Grade::Failed => "FAILED",
    };
    let remedy = finding.remedy.iter().map(|r| [String::new(), String::new(), format!("try: {r}")]);
    [[grade.into(), finding.subject.clone(), finding.detail.clone()]]
        .into_iter()
        .chain(remedy)
        .collect()
}
