//! Prints intervals, live or replayed, and applications' tables.

use anyhow::Result;
use shunt_monitor::plot::short;
use shunt_monitor::{Interval, Row};

use crate::output::{grouped, json_line, local, print_lines, table};

const HEADINGS: [&str; 7] = ["packets", "bytes", "TCP", "UDP", "ICMP", "SYNs", "flows"];
const LINES_BETWEEN_HEADINGS: u64 = 40;

pub struct Printer {
    json: bool,
    printed: u64,
    /// The reader has gone, as `head` does.
    pub is_closed: bool,
}

impl Printer {
    pub fn new(json: bool) -> Self {
        Self { json, printed: 0, is_closed: false }
    }

    pub fn print(&mut self, interval: &Interval) -> Result<()> {
        let lines = if self.json { vec![json_line(interval)?] } else { self.describe(interval) };
        self.printed += 1;
        self.write(&lines)
    }

    pub fn print_rows(&mut self, rows: &[Row]) -> Result<()> {
        if self.json {
            return self.write(&[json_line(&serde_json::json!({ "rows": rows }))?]);
        }
        self.write(&[vec![String::new()], describe_rows(rows)].concat())
    }

    fn write(&mut self, lines: &[String]) -> Result<()> {
        self.is_closed |= !print_lines(lines)?;
        Ok(())
    }

    fn describe(&self, interval: &Interval) -> Vec<String> {
        let columns = |cells: [String; 7]| cells.map(|cell| format!("{cell:>8}")).concat();
        let Interval { packets, bytes, tcp, udp, icmp, syns, flows, .. } = *interval;
        let figures = [packets, bytes, tcp.packets, udp.packets, icmp.packets, syns, flows];
        let mut lines = Vec::new();
        if self.printed.is_multiple_of(LINES_BETWEEN_HEADINGS) {
            let date = local(interval.time, "%F");
            lines.push(format!("{date:10}{}  applications", columns(HEADINGS.map(String::from))));
        }
        let (time, apps) = (local(interval.time, "%T%.1f"), interval.apps.join(", "));
        let line = format!("{time}{}  {apps}", columns(figures.map(|figure| short(figure as f64))));
        lines.push(line.trim_end().into());
        lines.extend(interval.started.iter().map(|name| format!("  the policy {name} starts")));
        for alert in interval.alerts.iter().filter(|alert| alert.new || self.printed == 0) {
            lines.push(format!("  ALERT {} {}: {}", alert.kind, alert.target, alert.message));
        }
        for (app, &packets) in &interval.overflow {
            lines.push(format!("  {app}: its table had no room for {} packets", grouped(packets)));
        }
        for (app, &packets) in &interval.blocked {
            lines.push(format!("  {app}: dropped {} packets", grouped(packets)));
        }
        lines.extend(interval.stopped.iter().map(|name| format!("  the policy {name} stops")));
        lines
    }
}

pub fn describe_rows(rows: &[Row]) -> Vec<String> {
    if rows.is_empty() {
        return vec!["nothing has been counted yet".into()];
    }
    let cells = |row: &Row| {
        [row.flow.clone(), grouped(row.packets), grouped(row.bytes), local(row.first_seen, "%F %T")]
    };
    let headings = ["flow", "packets", "bytes", "first seen"].map(String::from);
    table("", &[1, 2], &Vec::from_iter([headings].into_iter().chain(rows.iter().map(cells))))
}
