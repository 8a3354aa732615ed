//! Linux, shunt and the ceiling take turns.

use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::ProgressBar;

use super::outcome::{Outcome, Samples};
use super::scenario::{PREFIXES, Scenario, TARGET_FLOWS};
use crate::connections::Connections;
use crate::contender::{Contender, Daemon, Kind, shunt};
use crate::namespace::Namespace;
use crate::paths::Paths;
use crate::rig::Rig;

/// Under the mixed rules Linux needs tens of milliseconds for one batch of frames.
const MIN_SLOW_TURN: Duration = Duration::from_millis(500);

struct Router {
    scenario: Scenario,
    daemons: Vec<Daemon>,
    far_node: Option<Namespace>,
    connections: Option<Connections>,
    rig: Rig,
}

impl Router {
    fn linux(scenario: Scenario) -> Result<Self> {
        let mut rig = Rig::new(PREFIXES)?;
        let far_node = scenario.stack(&mut rig)?;
        scenario.configure(&rig.router)?;
        let open = || Connections::open(&rig, &scenario.traffic(TARGET_FLOWS), true);
        let connections = scenario.translates().then(open).transpose()?;
        Ok(Self { scenario, daemons: Vec::new(), far_node, connections, rig })
    }

    fn shunt(scenario: Scenario) -> Result<Self> {
        let linux = Self::linux(scenario)?;
        let daemons =
            linux.nodes().map(|node| Daemon::start(node, "off")).collect::<Result<_>>()?;
        // A bridge learns its sender from the first frames.
        linux.rig.deliver(&scenario.traffic(TARGET_FLOWS))?;
        linux.nodes().try_for_each(|node| shunt(node, "sync").map(drop))?;
        Ok(Self { daemons, ..linux })
    }

    fn nodes(&self) -> impl Iterator<Item = &Namespace> {
        self.far_node.iter().chain([&self.rig.router])
    }

    fn rate(&self, flows: u32, turn: Duration) -> Result<f64> {
        let slow = self.scenario == Scenario::Mixed && self.daemons.is_empty();
        let turn = if slow { turn.max(MIN_SLOW_TURN) } else { turn };
        let rate = self.rig.measure(&self.scenario.traffic(flows), turn)?;
        self.connections.iter().try_for_each(|connections| connections.check(&self.rig))?;
        Ok(rate)
    }

    fn rate_and_paths(&self, flows: u32, turn: Duration) -> Result<(f64, Paths)> {
        let before = Paths::of_all(self.nodes())?;
        let rate = self.rate(flows, turn);
        let paths = Paths::of_all(self.nodes())?.since(before);
        Ok((
            rate.with_context(|| format!("it counted {} packets as dropped", paths.dropped))?,
            paths,
        ))
    }
}

/// Scenarios that are sampled in the same rounds.
pub struct Group {
    /// Linux's router and shunt's, for each.
    pairs: Vec<(Router, Router)>,
    ceiling: Contender,
}

impl Group {
    pub fn new(scenarios: &[Scenario]) -> Result<Self> {
        let pair = |&scenario: &Scenario| {
            Router::linux(scenario)
                .and_then(|linux| Ok((linux, Router::shunt(scenario)?)))
                .with_context(|| format!("cannot set up: {}", scenario.title()))
        };
        let pairs = scenarios.iter().map(pair).collect::<Result<_>>()?;
        Ok(Self { pairs, ceiling: Contender::new(Kind::Ceiling, PREFIXES)? })
    }

    pub fn compare(&self, flows: u32, rounds: u32, turn: Duration) -> Result<Vec<Outcome>> {
        let mut all = Vec::from_iter(self.pairs.iter().map(|pair| Samples::new(pair.0.scenario)));
        let progress = ProgressBar::new(rounds.into());
        for _ in 0..rounds {
            // In this order, the turns whose ratio has a target follow each other.
            for ((linux, _), samples) in self.pairs.iter().zip(&mut all).rev() {
                let rate = linux.rate(flows, turn);
                samples.linux.push(rate.context(format!("{}: Linux", linux.scenario.title()))?);
            }
            for ((_, shunt), samples) in self.pairs.iter().zip(&mut all) {
                let sample = shunt.rate_and_paths(flows, turn);
                let (rate, paths) = sample.context(format!("{}: shunt", shunt.scenario.title()))?;
                samples.shunt.push(rate);
                samples.paths.push(paths);
            }
            for samples in &mut all {
                let traffic = samples.scenario.traffic(flows);
                samples.ceiling.push(self.ceiling.rig.measure(&traffic, turn)?);
            }
            progress.inc(1);
        }
        progress.finish_and_clear();

        let blocklist = all.iter().find(|samples| samples.scenario == Scenario::Blocklist);
        Ok(all.iter().map(|samples| Outcome::of(samples, blocklist, flows)).collect())
    }
}
