//! What large rule sets cost the daemon.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;

use super::generate;
use super::rule::{Rule, Tool};
use super::scenario::{PREFIXES, Scenario};
use crate::contender::{Daemon, shunt};
use crate::paths::Paths;
use crate::rig::Rig;
use crate::summary::verdict;
use crate::{interrupt, usage};

/// Up to this many rules have a second to go live, and a limit on memory. More have ten seconds.
const MODEST_RULES: u32 = 10_000;
const MEMORY_TARGET: f64 = 200.0;

/// In times the target.
const GIVE_UP: f64 = 3.0;
const PROBE_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Serialize)]
pub struct Cost {
    name: String,
    /// `None` if the fast path never took the traffic, so that there was nothing to measure.
    value: Option<f64>,
    unit: &'static str,
    target: Option<f64>,
    pub met: bool,
}

impl Cost {
    fn new(name: String, value: Option<f64>, unit: &'static str, target: Option<f64>) -> Self {
        let met = target.is_none_or(|target| value.is_some_and(|value| value < target));
        Self { name, value, unit, target, met }
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, unit, .. } = self;
        let value = self.value.map_or("NOT FAST".into(), |value| format!("{value:.2} {unit}"));
        write!(out, "{name:58}{value:>10}  ")?;
        match self.target {
            Some(target) => write!(out, "target: under {target} {unit}: {}", verdict(self.met)),
            None => write!(out, "no target"),
        }
    }
}

/// The time from the tool's return until packets are fast again, and the memory by then.
pub fn load(tool: Tool, count: u32) -> Result<[Cost; 2]> {
    let rig = Rig::new(PREFIXES)?;
    let daemon = Daemon::start(&rig.router, "off")?;
    // Without the generation guard the old rules linger; these let no probe pass for a success.
    tool.load(&rig.router, &[Rule::DROP_ALL])?;
    shunt(&rig.router, "sync")?;

    let modest = count <= MODEST_RULES;
    let target = if modest { 1.0 } else { 10.0 };
    let before = Paths::read(&rig.router)?;
    tool.load(&rig.router, &generate::mixed(count))?;
    let time = time_until_fast(&rig, before, target * GIVE_UP)?;
    let memory = time.map(|_| usage::peak_memory(&daemon)).transpose()?;

    let name = |what| format!("{count} {} by {}: {what}", Scenario::Load.title(), tool.name());
    Ok([
        Cost::new(name("fast after"), time, "s", Some(target)),
        Cost::new(name("peak memory"), memory, "MB", modest.then_some(MEMORY_TARGET)),
    ])
}

pub fn idle(span: Duration) -> Result<Cost> {
    let rig = Rig::new(PREFIXES)?;
    Scenario::Idle.configure(&rig.router)?;
    let daemon = Daemon::start(&rig.router, "off")?;
    let fast = time_until_fast(&rig, Paths::read(&rig.router)?, 1.0)?;
    let percent = fast.map(|_| usage::processor_percent(&daemon, span)).transpose()?;
    let name = format!("{}: idle, of a core", Scenario::Idle.title());
    Ok(Cost::new(name, percent, "%", None))
}

/// In seconds. It probes with single frames: a loop would keep Linux, and so a core, busy.
fn time_until_fast(rig: &Rig, mut before: Paths, limit: f64) -> Result<Option<f64>> {
    let began = Instant::now();
    let frame = Scenario::Load.traffic(1).frame()?;
    loop {
        let arrived = rig.send(&frame, PROBE_INTERVAL)?.is_some();
        let elapsed = began.elapsed().as_secs_f64();
        let now = Paths::read(&rig.router)?;
        if arrived && now.since(before).fast > 0 {
            return Ok(Some(elapsed));
        }
        if elapsed > limit {
            return Ok(None);
        }
        before = now;
        interrupt::sleep(PROBE_INTERVAL)?;
    }
}
