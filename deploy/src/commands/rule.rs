use std::net::SocketAddr;
use std::path::Path;

use anyhow::Result;
use serde_json::json;
use shunt_host::RuleSummary;
use shunt_middlebox::language::Command;
use shunt_middlebox::{Change, Connections, Counters, Listing, TableRow, Tuple};

use crate::cli::{Format, Usage};
use crate::control::{Request, RuleRequest};
use crate::output::{counted, grouped, report, table, warn};
use crate::text::read_lines;

pub fn rule(words: &[String], format: Format) -> Result<()> {
    let line = words.join(" ");
    let command = match words {
        // Its name may have a space in it.
        [verb, path] if verb.eq_ignore_ascii_case("load") => Command::Load(path.clone()),
        _ => line.parse().map_err(|mistake| Usage(format!("{mistake}")))?,
    };
    let change = match command {
        Command::List => return report(format, &ask(RuleRequest::List)?, describe_rules),
        Command::Save => {
            let lines: Vec<String> = ask(RuleRequest::Save)?;
            return report(format, &json!({ "lines": lines }), |_| lines.clone());
        }
        Command::Tables { verbose } => {
            let tables: Vec<TableRow> = ask(RuleRequest::Tables { verbose })?;
            return report(format, &json!({ "tables": tables }), |_| describe_tables(&tables));
        }
        Command::Connections { verbose } => {
            return report(
                format,
                &ask(RuleRequest::Connections { verbose })?,
                describe_connections,
            );
        }
        Command::Load(ref path) => Change::Load(read_lines(Path::new(path))?),
        _ => Change::Command(line),
    };
    let summary: RuleSummary = ask(RuleRequest::Change(change))?;
    if !format.json {
        summary.warnings.iter().for_each(|warning| warn(warning));
    }
    report(format, &summary, |summary| match &command {
        Command::Add(rule) => vec![format!("rule {}: {rule}", summary.rules)],
        _ => vec![format!("{}; {}", counted(summary.rules, "rule"), enabled(&summary.enabled))],
    })
}

fn ask<T: serde::de::DeserializeOwned>(request: RuleRequest) -> Result<T> {
    super::daemon()?.call(Request::Rule(request))
}

fn enabled<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    match Vec::from_iter(names.into_iter().map(String::as_str)).join(", ") {
        names if names.is_empty() => "no interface is enabled".into(),
        names => format!("enabled on {names}"),
    }
}

fn describe_rules(listing: &Listing) -> Vec<String> {
    let mut rows = vec![["number", "hits", "place", "rule"].map(String::from)];
    rows.extend(listing.rules.iter().map(|listed| {
        [listed.number.to_string(), grouped(listed.hits), listed.place.clone(), listed.rule.clone()]
    }));
    let mut lines =
        if rows.len() == 1 { vec!["there are no rules".into()] } else { table("", &[0, 1], &rows) };
    lines.extend([String::new(), enabled(&listing.enabled)]);
    let Counters { fragments, table_full, no_free_tuple, over_limits, options_left_out } =
        listing.counters;
    let counters = [
        ("dropped as fragments or cut short", fragments),
        ("dropped with the connection table full", table_full),
        ("dropped with no reply tuple free", no_free_tuple),
        ("dropped over a limit", over_limits),
        ("options left out", options_left_out),
    ];
    lines.extend(
        counters
            .iter()
            .filter(|(_, count)| *count > 0)
            .map(|(what, count)| format!("{what}: {}", grouped(*count))),
    );
    lines
}

fn numbers(numbers: &[usize]) -> String {
    Vec::from_iter(numbers.iter().map(usize::to_string)).join(", ")
}

fn describe_tables(tables: &[TableRow]) -> Vec<String> {
    if tables.is_empty() {
        return vec!["there are no tables".into()];
    }
    let last = if tables[0].numbers.is_some() { "numbers" } else { "" };
    let mut rows = vec![["version", "rules", "hashed by", last].map(String::from)];
    rows.extend(tables.iter().map(|row| {
        let listed = numbers(row.numbers.as_deref().unwrap_or_default());
        [
            format!("{:?}", row.version).to_lowercase(),
            grouped(row.rules as u64),
            row.fields.clone(),
            listed,
        ]
    }));
    table("", &[1], &rows)
}

fn describe_connections(found: &Connections) -> Vec<String> {
    let ends = |tuple: &Tuple| {
        let from = SocketAddr::new(tuple.source, tuple.source_port);
        format!("{from} > {}", SocketAddr::new(tuple.destination, tuple.destination_port))
    };
    let mut rows =
        vec![["protocol", "original", "reply", "state", "expires", "rules"].map(String::from)];
    rows.extend(found.connections.iter().map(|one| {
        let expires = format!("{} s", one.expires_in);
        [
            one.protocol.clone(),
            ends(&one.original),
            ends(&one.reply),
            one.state.clone(),
            expires,
            numbers(&one.rules),
        ]
    }));
    let mut lines = if found.count == 0 { Vec::new() } else { table("", &[4], &rows) };
    let more = if found.count > found.connections.len() { "; verbose shows all" } else { "" };
    lines.push(format!(
        "{} of {}{more}",
        counted(found.count, "connection"),
        grouped(found.capacity.into())
    ));
    lines
}
