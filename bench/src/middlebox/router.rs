//! One contender: a router with its rules, written for one tool.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::rules::Rules;
use crate::connections::Connections;
use crate::instance::{Daemon, shunt, shunt_path};
use crate::paths::{Paths, require_fast};
use crate::rig::Rig;
use crate::traffic::Traffic;

/// A list of rules that is searched one by one can take most of a second for one loopful.
const LONG_LIST: usize = 10_000;
const SLOW_TURN: Duration = Duration::from_secs(2);
const SLOW_ROUNDS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Tool {
    Iptables,
    Nftables,
    Shunt,
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    None,
    Tracked,
    Translated,
}

pub struct Router {
    pub name: String,
    /// In packets a second, round by round.
    pub rates: Vec<f64>,
    daemon: Option<Daemon>,
    connections: Option<Connections>,
    has_rules: bool,
    is_slow: bool,
    traffic: Traffic,
    rig: Rig,
}

impl Router {
    pub fn new(
        name: &str,
        tool: Tool,
        rules: &Rules,
        traffic: Traffic,
        state: State,
    ) -> Result<Self> {
        let rig = Rig::new(traffic.prefixes)?;
        let router = &rig.router;
        let (text, mut daemon) =
            ([&rules.iptables, &rules.nftables, &rules.shunt][tool as usize], None);
        if tool == Tool::Shunt {
            router.sysctl("ipv4/conf/in0/accept_local", (state == State::Translated).into())?;
            daemon = Some(Daemon::start(router, "off")?);
        }
        match tool {
            _ if text.is_empty() => {}
            Tool::Iptables => router.feed("iptables-restore", "", text)?,
            Tool::Nftables => router.feed("nft", "-f -", text)?,
            Tool::Shunt => router.feed(
                shunt_path()?,
                "rule load -",
                &format!("enable in0\nenable out0\n{text}"),
            )?,
        }
        let open = || Connections::open(&rig, &traffic, state == State::Translated);
        Ok(Self {
            name: name.into(),
            rates: Vec::new(),
            connections: (state != State::None)
                .then(open)
                .transpose()
                .with_context(|| name.to_owned())?,
            has_rules: !text.is_empty(),
            is_slow: tool == Tool::Iptables
                && state == State::None
                && text.lines().count() > LONG_LIST,
            daemon,
            traffic,
            rig,
        })
    }

    pub fn take_turn(&mut self, turn: Duration) -> Result<()> {
        if !self.is_slow || self.rates.len() < SLOW_ROUNDS {
            self.rates.push(
                self.rig.measure(&self.traffic, if self.is_slow { SLOW_TURN } else { turn })?,
            );
        }
        self.connections.iter().try_for_each(|connections| connections.check(&self.rig))
    }

    /// Fails unless shunt's packets were fast, and each has hit one rule.
    pub fn check_paths(&self) -> Result<()> {
        if self.daemon.is_none() {
            return Ok(());
        }
        let paths = Paths::read(&self.rig.router)?;
        // The replies that opened the connections cannot be fast.
        let replies = if self.connections.is_some() { self.traffic.flows.into() } else { 0 };
        require_fast(Paths { slow: paths.slow.saturating_sub(replies), ..paths }.fast_share())?;
        ensure!(paths.dropped == 0, "{} packets were dropped", paths.dropped);
        let listing: Value = serde_json::from_str(&shunt(&self.rig.router, "rule list --json")?)?;
        let rules = listing["rules"].as_array().context("no rules are listed")?;
        let hits: u64 = rules.iter().filter_map(|rule| rule["hits"].as_u64()).sum();
        let packets = if self.has_rules { paths.fast + paths.slow } else { 0 };
        ensure!(hits.abs_diff(packets) <= packets / 100, "{packets} packets made {hits} hits");
        Ok(())
    }
}
