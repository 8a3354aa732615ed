//! What a daemon takes of the processor and of memory.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::instance::Daemon;
use crate::interrupt;

/// Waits for `span`, and returns how much of a core the daemon used meanwhile.
pub fn processor_percent(daemon: &Daemon, span: Duration) -> Result<f64> {
    let before = processor_time(daemon)?;
    interrupt::sleep(span)?;
    Ok((processor_time(daemon)? - before) / span.as_secs_f64() * 100.0)
}

/// In seconds, over all its threads, also those that have ended.
fn processor_time(daemon: &Daemon) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{}/stat", daemon.pid()))?;
    let (_, fields) = stat.rsplit_once(')').context("cannot understand /proc")?;
    // utime and stime.
    let ticks = fields.split_whitespace().skip(11).take(2).map(str::parse::<f64>);
    Ok(ticks.sum::<Result<f64, _>>()? / rustix::param::clock_ticks_per_second() as f64)
}

/// In MB: the process at its largest, and every BPF map and program that it holds a descriptor
/// of, inner maps too.
pub fn peak_memory(pid: u32) -> Result<f64> {
    let field = |text: &str, name: &str| {
        text.lines().find_map(|line| {
            line.strip_prefix(name)?.split_whitespace().next()?.parse::<u64>().ok()
        })
    };
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let resident = field(&status, "VmHWM:").context("cannot understand /proc")? * 1024;
    let mut objects = std::collections::BTreeSet::new();
    for entry in fs::read_dir(format!("/proc/{pid}/fdinfo"))? {
        // A descriptor can close meanwhile.
        let info = fs::read_to_string(entry?.path()).unwrap_or_default();
        objects.insert((
            field(&info, "map_id:"),
            field(&info, "prog_id:"),
            field(&info, "memlock:"),
        ));
    }
    Ok((resident + objects.iter().filter_map(|object| object.2).sum::<u64>()) as f64 / 1e6)
}
