//! All that keeps traffic with Linux.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;
use shunt_host::{Options, Reason, SlowRule};

use super::located::{Located, Scope, locate};
use crate::commands;
use crate::control::{Client, Request};
use crate::output::{grouped, reason_lines, table};

#[derive(Serialize)]
pub struct Explanation {
    daemon: bool,
    obstacles: Vec<Located>,
    /// Packets that have gone to Linux, on all interfaces.
    slow_by_reason: BTreeMap<Reason, u64>,
    /// The rules that have sent the most of them.
    slow_rules: Vec<SlowRule>,
}

impl Explanation {
    pub fn gather(options: &Options) -> Result<Self> {
        let mut slow_by_reason = BTreeMap::new();
        let Some(client) = Client::connect()? else {
            let obstacles = locate(shunt_host::plan(options)?);
            return Ok(Self { daemon: false, obstacles, slow_by_reason, slow_rules: Vec::new() });
        };
        let obstacles = locate(client.call(Request::Plan)?);
        let status = commands::overview(false)?.status;
        for (reason, packets) in status.interfaces.into_iter().flat_map(|i| i.slow_by_reason) {
            *slow_by_reason.entry(reason).or_default() += packets;
        }
        Ok(Self { daemon: true, obstacles, slow_by_reason, slow_rules: status.slow_rules })
    }

    pub fn describe(&self) -> Vec<String> {
        let mut sections = Vec::new();
        if !self.daemon {
            sections.push(vec![
                "No daemon is running, so Linux forwards everything. With `shunt run`:".into(),
            ]);
        }
        if self.obstacles.is_empty() {
            sections.push(vec!["Nothing in the configuration keeps traffic with Linux.".into()]);
        }
        for (scope, title) in [
            (Scope::Everywhere, "Forwarding stays with Linux on all interfaces:"),
            (Scope::Ingress, "What enters by these interfaces stays with Linux:"),
            (Scope::Egress, "What leaves by these interfaces stays with Linux:"),
            (Scope::Partial, "Some packets stay with Linux:"),
            (Scope::Hook, "These interfaces use TC, and would be faster with XDP:"),
        ] {
            let found = self.obstacles.iter().filter(|located| located.scope == scope);
            let lines: Vec<_> = found.flat_map(Located::lines).collect();
            if !lines.is_empty() {
                sections.push([vec![title.into()], lines].concat());
            }
        }
        let of_rules: Vec<_> = self
            .slow_rules
            .iter()
            .map(|slow| [grouped(slow.packets), slow.ruling.to_string()])
            .collect();
        for (title, lines) in [
            ("Packets that have gone to Linux:", reason_lines(&self.slow_by_reason)),
            ("The rules that sent them there:", table("  ", &[0], &of_rules)),
        ] {
            if !lines.is_empty() {
                sections.push([vec![title.into()], lines].concat());
            }
        }
        sections.join(&String::new())
    }
}
