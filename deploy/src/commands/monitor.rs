use std::path::Path;

use anyhow::{Result, ensure};
use shunt_monitor::apps::{self, AppSettings, Kind};
use shunt_monitor::{PolicyState, Row, State};

use super::intervals::{Printer, describe_rows};
use crate::cli::monitor::{Action, Monitor};
use crate::cli::{Format, Usage};
use crate::config::Config;
use crate::control::{MonitorRequest, News, Request};
use crate::output::{report, table};

pub fn monitor(Monitor { action, count, json }: Monitor) -> Result<()> {
    ensure!(count.is_none() || action.is_none(), Usage("--count is only for watching".into()));
    let request = match action {
        None => return watch(count.unwrap_or(u64::MAX), json),
        Some(Action::Show { app, top }) => {
            let rows: Vec<Row> = ask(MonitorRequest::Rows { app, most: top })?;
            return report(Format { json }, &serde_json::json!({ "rows": rows }), |_| {
                describe_rows(&rows)
            });
        }
        Some(Action::List) => MonitorRequest::State,
        Some(Action::Add { name, apps, terms }) => {
            MonitorRequest::Add(terms.policy(name, apps).into(), None)
        }
        Some(Action::Attach { file, name, terms }) => {
            let name = name.unwrap_or_else(|| name_of(&file));
            ensure!(
                Kind::named(&name).is_none(),
                "`{name}` is a built-in application: give another --name"
            );
            let source = Some(file.to_string_lossy().as_ref().into());
            let app = AppSettings { compiled: apps::compile(&file)?, source, ..Default::default() };
            MonitorRequest::Add(terms.policy(name.clone(), vec![name]).into(), Some(app.into()))
        }
        Some(Action::Remove { name }) => MonitorRequest::Remove(name),
        Some(Action::Start { name }) => MonitorRequest::Switch { name, running: true },
        Some(Action::Stop { name }) => MonitorRequest::Switch { name, running: false },
        Some(Action::Load { file }) => MonitorRequest::Load(Config::read_monitor(&file)?.into()),
    };
    report(Format { json }, &ask(request)?, describe)
}

fn ask<T: serde::de::DeserializeOwned>(request: MonitorRequest) -> Result<T> {
    super::daemon()?.call(Request::Monitor(request))
}

fn name_of(file: &Path) -> String {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    name.split('.').next().unwrap_or_default().into()
}

fn watch(mut count: u64, json: bool) -> Result<()> {
    let (mut printer, mut wanted) = (Printer::new(json), None);
    while count > 0 && !printer.is_closed {
        let News { intervals, next } = ask(MonitorRequest::Watch(wanted))?;
        for interval in intervals.iter().take(count.try_into().unwrap_or(usize::MAX)) {
            printer.print(interval)?;
            count -= 1;
        }
        wanted = Some(next);
    }
    Ok(())
}

fn describe(state: &State) -> Vec<String> {
    if state.policies.is_empty() {
        return vec!["there are no policies; only the metrics are kept".into()];
    }
    let mut rows = vec![["policy", "state", "applications", "selection", "mode"].map(String::from)];
    rows.extend(state.policies.iter().map(|PolicyState { policy, running }| {
        let selection = match policy.select.as_slice() {
            [] => "everything".into(),
            [first, .., _, _, _] => format!("{first}, and {} more", policy.select.len() - 1),
            few => Vec::from_iter(few.iter().map(ToString::to_string)).join(", "),
        };
        let mode = match &policy.when {
            Some(condition) => format!("when {condition}; hold {} s", policy.hold_seconds()),
            None => format!("{:?}", policy.mode()).to_lowercase(),
        };
        let state = if *running { "running" } else { "dormant" };
        [policy.name.clone(), state.into(), policy.apps.join(", "), selection, mode]
    }));
    table("", &[], &rows)
}
