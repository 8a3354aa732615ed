use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, bail, ensure};
use serde_json::json;
use shunt_host::stages::{NewStage, Run, StageCounter, StageReport};
use shunt_p4::{HEADER, Language, TableChange, TableListing};

use crate::cli::stage::{Action, Add, Entry, Stage, Table};
use crate::cli::{Format, Usage};
use crate::control::{Request, StageRequest};
use crate::output::{counted, grouped, print, report, table, warn};
use crate::stage_source::{compile, read_entries};
use crate::text::is_same_file;
use crate::text::name_of;

pub fn stage(arguments: Stage) -> Result<()> {
    let format = Format { json: arguments.json };
    match arguments.action {
        Action::Add(arguments) => add(arguments, format),
        Action::List => {
            let stages: Vec<StageReport> = ask(StageRequest::List)?;
            report_stages(format, &json!({ "stages": stages }), &stages)
        }
        Action::Remove { name } => {
            ask::<()>(StageRequest::Remove(name.clone()))?;
            report(format, &json!({ "removed": name }), |_| vec![format!("removed {name}")])
        }
        Action::Counters { name } => {
            let counters: Vec<StageCounter> = ask(StageRequest::Counters(name))?;
            report(format, &json!({ "counters": counters }), |_| describe_counters(&counters))
        }
        Action::Table(action) => tables(action, format),
        Action::Build { file, output } => build(&file, &output, format),
        Action::Header if format.json => report(format, &json!({ "header": HEADER }), |_| vec![]),
        Action::Header => print(HEADER),
    }
}

fn ask<T: serde::de::DeserializeOwned>(request: StageRequest) -> Result<T> {
    super::daemon()?.call(Request::Stage(request))
}

/// Of a bad entry the daemon knows the line, but not the file.
fn naming(file: Option<PathBuf>) -> impl FnOnce(Error) -> Error {
    move |error| match file {
        Some(file) if error.to_string().starts_with("line ") => error.context(name_of(&file)),
        _ => error,
    }
}

fn add(arguments: Add, format: Format) -> Result<()> {
    let Add { replace, verbose, .. } = arguments;
    let source = arguments.source();
    let stage = Box::new(NewStage { replace, ..source.compile(Path::new(""))? });
    let added: StageReport =
        ask(StageRequest::Add { stage, verbose }).map_err(naming(source.entries))?;
    report_stages(format, &added, std::slice::from_ref(&added))
}

fn report_stages(
    format: Format,
    json: &impl serde::Serialize,
    stages: &[StageReport],
) -> Result<()> {
    report(format, json, |_| describe_stages(stages))?;
    for StageReport { name, warnings, .. } in stages.iter().filter(|_| !format.json) {
        warnings.iter().for_each(|warning| warn(&format!("stage {name}: {warning}")));
    }
    Ok(())
}

fn tables(action: Table, format: Format) -> Result<()> {
    let (stage, changes, file) = match action {
        Table::List { stage, table } => {
            let tables: Vec<TableListing> = ask(StageRequest::Tables { stage, table })?;
            return report(format, &json!({ "tables": tables }), |_| describe_tables(&tables));
        }
        Table::Add(Entry { stage, table, words }) => {
            (stage, vec![TableChange::Add { table, words }], None)
        }
        Table::Delete(Entry { stage, table, words }) => {
            (stage, vec![TableChange::Delete { table, words }], None)
        }
        Table::Default(Entry { stage, table, words }) => {
            (stage, vec![TableChange::Default { table, words }], None)
        }
        Table::Clear { stage, table } => (stage, vec![TableChange::Clear { table }], None),
        Table::Load { stage, file } => (stage, read_entries(&file)?, Some(file)),
    };
    let count = changes.len();
    ask::<()>(StageRequest::Change { stage: stage.clone(), changes }).map_err(naming(file))?;
    report(format, &json!({ "stage": stage, "changes": count }), |_| {
        vec![format!("{stage}: {} made", counted(count, "change"))]
    })
}

fn build(file: &Path, output: &Path, format: Format) -> Result<()> {
    ensure!(
        !is_same_file(file, output),
        Usage(format!("the output would overwrite {}", file.display()))
    );
    let ends_in =
        |path: &Path, end| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(end));
    let bytes = match (ends_in(file, "p4"), ends_in(output, "c")) {
        (true, true) => shunt_p4::generate(file)?.into_bytes(),
        (false, true) => bail!(Usage("only P4 gives C; name an output that ends in .o".into())),
        (_, false) => compile(file)?.object,
    };
    let name = output.display().to_string();
    fs::write(output, &bytes).with_context(|| format!("cannot write {name}"))?;
    report(format, &json!({ "output": name, "bytes": bytes.len() }), |_| {
        vec![format!("wrote {name}")]
    })
}

fn describe_stages(stages: &[StageReport]) -> Vec<String> {
    if stages.is_empty() {
        return vec!["there are no stages; `shunt stage add --help` lists the shipped ones".into()];
    }
    stages.iter().flat_map(describe_stage).collect()
}

fn describe_stage(stage: &StageReport) -> Vec<String> {
    let StageReport { name, language, at, .. } = stage;
    let ports =
        if stage.devices.is_empty() { "all ports".into() } else { stage.devices.join(", ") };
    let mut lines = vec![format!("{name}: {language}, at {at}, on {ports}")];

    let is_alike = |a: &Run, b: &Run| (&a.place, &a.reason) == (&b.place, &b.reason);
    let rows = stage.runs.chunk_by(is_alike).map(|runs| {
        let ports = Vec::from_iter(runs.iter().map(|run| run.interface.as_str()));
        [ports.join(", "), runs[0].place.replace("nic", "NIC"), runs[0].reason.clone()]
    });
    lines.extend(table("  ", &[], &Vec::from_iter(rows)));

    // A P4 stage's other maps are reached through its tables and counters.
    let shown = stage.maps.iter().filter(|(map, _)| *language != Language::P4 || *map == "sockets");
    lines.extend(shown.map(|(map, id)| format!("  map {map} has id {id}")));
    lines
}

fn describe_counters(counters: &[StageCounter]) -> Vec<String> {
    if counters.is_empty() {
        return vec!["nothing has been counted".into()];
    }
    let mut rows = vec![["stage", "counter", "index", "packets"].map(String::from)];
    rows.extend(counters.iter().map(|cell| {
        [cell.stage.clone(), cell.counter.clone(), cell.index.to_string(), grouped(cell.packets)]
    }));
    table("", &[2, 3], &rows)
}

fn describe_tables(tables: &[TableListing]) -> Vec<String> {
    if tables.is_empty() {
        return vec!["# there are no tables".into()];
    }
    let texts = Vec::from_iter(tables.iter().map(|table| table.to_string().trim_end().to_owned()));
    vec![texts.join("\n\n")]
}
