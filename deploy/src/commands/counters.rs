use anyhow::Result;
use serde::Serialize;
use shunt_host::firewall::{Backend, table_title};
use shunt_host::{FastCounts, NamedCount, RuleCount, RuleCounts, Split};

use crate::cli::Format;
use crate::control::{Client, Request};
use crate::output::{grouped, report, table};

#[derive(Serialize)]
struct Listing {
    /// Without one, the counts are the kernel's alone.
    daemon: bool,
    #[serde(flatten)]
    counts: RuleCounts,
}

pub fn counters(format: Format) -> Result<()> {
    let fast: Option<FastCounts> =
        Client::connect()?.map(|client| client.call(Request::Counters)).transpose()?;
    let listing =
        Listing { daemon: fast.is_some(), counts: RuleCounts::read(&fast.unwrap_or_default())? };
    report(format, &listing, describe)
}

fn describe(Listing { daemon, counts }: &Listing) -> Vec<String> {
    let mut sections = Vec::new();
    if !daemon {
        sections.push(vec!["No daemon is running, so these are the kernel's counts alone.".into()]);
    }
    if counts.rules.is_empty() && counts.named.is_empty() {
        sections.push(vec!["No rule has a counter.".into()]);
    }
    let title = |RuleCount { rule, .. }: &RuleCount| {
        format!("{}, chain {:?}", rule.table_title(), rule.chain)
    };
    for chain in counts.rules.chunk_by(|one, next| title(one) == title(next)) {
        let rows = chain.iter().map(|RuleCount { rule, count }| {
            let position = rule.position.map_or("policy".into(), |position| position.to_string());
            let handle = rule.handle.map(|handle| format!("handle {handle}"));
            let comment = rule.comment.as_ref().map(|comment| format!("{comment:?}"));
            row(position, count, Vec::from_iter(handle.into_iter().chain(comment)).join(" "))
        });
        sections.push(section(title(&chain[0]), "rule", rows));
    }
    let title = |named: &NamedCount| table_title(Backend::Nftables, named.family, &named.table);
    for of_table in counts.named.chunk_by(|one, next| title(one) == title(next)) {
        let rows = of_table
            .iter()
            .map(|named| row(format!("{:?}", named.name), &named.count, String::new()));
        sections.push(section(title(&of_table[0]), "counter", rows));
    }
    sections.join(&String::new())
}

fn row(name: String, count: &Split, note: String) -> [String; 5] {
    [
        name,
        grouped(count.total.packets),
        grouped(count.total.bytes),
        grouped(count.fast.packets),
        note,
    ]
}

fn section(title: String, kind: &str, rows: impl Iterator<Item = [String; 5]>) -> Vec<String> {
    let heading = [kind, "packets", "bytes", "fast", ""].map(String::from);
    let rows: Vec<_> = [heading].into_iter().chain(rows).collect();
    [vec![title], table("  ", &[1, 2, 3], &rows)].concat()
}
