//! What large rule sets cost the daemon.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::instance::{Daemon, shunt};
use crate::paths::Paths;
use crate::report::Figure;
use crate::rig::Rig;
use crate::rulesets::rule::{Rule, Tool};
use crate::rulesets::{self, SET_NETWORKS, SET_RULES, generate};
use crate::traffic::Traffic;
use crate::{abi, interrupt, usage};

/// Up to this many rules have a second to go live, and a limit on memory. More have ten seconds.
const MODEST_RULES: u32 = 10_000;
const MEMORY_TARGET: f64 = 200.0;

/// In times the target.
const GIVE_UP: f64 = 3.0;
const PROBE_INTERVAL: Duration = Duration::from_millis(20);

pub fn measure(counts: &[u32], span: Duration) -> Result<Vec<Figure>> {
    let mut costs = Vec::new();
    for &count in counts {
        costs.extend(load(Tool::Iptables, count)?);
        costs.extend(load(Tool::Nft, count)?);
    }
    costs.push(idle(span)?);
    Ok(costs)
}

/// The time from the tool's return until packets are fast again, and the memory by then.
fn load(tool: Tool, count: u32) -> Result<[Figure; 2]> {
    let rig = Rig::new(Traffic::USUAL.prefixes)?;
    let daemon = Daemon::start(&rig.router, "off")?;
    // Without the generation guard the old rules linger; these let no probe pass for a success.
    tool.load(&rig.router, &[Rule::DROP_ALL])?;
    shunt(&rig.router, "sync")?;

    let modest = count <= MODEST_RULES;
    let target = if modest { 1.0 } else { 10.0 };
    let before = Paths::read(&rig.router)?;
    tool.load(&rig.router, &generate::mixed(count))?;
    let time = time_until_fast(&rig, before, target * GIVE_UP)?;
    let memory = time.map(|_| usage::peak_memory(daemon.pid())).transpose()?;

    let name = |what| format!("{count} mixed rules by {}: {what}", tool.name());
    Ok([
        super::cost(name("fast after"), time, "s", Some(target)),
        super::cost(name("peak memory"), memory, "MB", modest.then_some(MEMORY_TARGET)),
    ])
}

fn idle(span: Duration) -> Result<Figure> {
    let rig = Rig::new(Traffic::USUAL.prefixes)?;
    rulesets::ipset(&rig.router, SET_RULES)?;
    let daemon = Daemon::start(&rig.router, "off")?;
    let fast = time_until_fast(&rig, Paths::read(&rig.router)?, 1.0)?;
    let percent = fast.map(|_| usage::processor_percent(&daemon, span)).transpose()?;
    let name = format!("an ipset of {SET_NETWORKS} networks: idle, of a core");
    Ok(super::cost(name, percent, "%", None))
}

/// In seconds. It probes with single frames: a loop would keep Linux, and so a core, busy.
fn time_until_fast(rig: &Rig, mut before: Paths, limit: f64) -> Result<Option<f64>> {
    let began = Instant::now();
    let frame = Traffic::USUAL.frame(abi::HEAD_SIZE)?;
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
