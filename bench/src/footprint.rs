//! What the daemon costs on a router with a full Internet table.

use std::fs;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};

use crate::contender::{Daemon, shunt};
use crate::interrupt;
use crate::rig::Rig;

const IDLE: Duration = Duration::from_secs(10);
const BATCH: u32 = 50_000;
const CHANGES: u32 = 1000;

#[derive(Args)]
pub struct Settings {
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u32).range(0..=4_000_000))]
    routes: u32,
}

pub fn run(settings: &Settings) -> Result<()> {
    let rig = Rig::new(1)?;
    let add_routes = |numbers: std::ops::Range<u32>| {
        let prefix = |n: u32| Ipv4Addr::from_bits((16 << 24) + (n << 8));
        let lines = numbers.map(|n| format!("route add {}/24 via 10.0.1.2\n", prefix(n)));
        rig.router.ip(&lines.collect::<String>())
    };
    for first in (0..settings.routes).step_by(BATCH as usize) {
        add_routes(first..settings.routes.min(first + BATCH))?;
        interrupt::sleep(Duration::ZERO)?;
    }

    let began = Instant::now();
    let daemon = Daemon::start(&rig.router, "off")?;
    let start = began.elapsed().as_secs_f64();

    let before = processor_time(&daemon)?;
    interrupt::sleep(IDLE)?;
    let idle = (processor_time(&daemon)? - before) / IDLE.as_secs_f64() * 100.0;

    let began = Instant::now();
    add_routes(settings.routes..settings.routes + CHANGES)?;
    shunt(&rig.router, "sync")?;
    let change = began.elapsed().as_secs_f64() * 1e3;
    let memory = peak_memory(&daemon)?;

    println!("The daemon with {} IPv4 routes", settings.routes);
    let figures = [
        ("start", start, 2.0, "s"),
        ("memory", memory, 100.0, "MB"),
        ("idle", idle, 1.0, "% of a core"),
    ];
    for (name, value, target, unit) in figures {
        let verdict = if value < target { "met" } else { "MISSED" };
        println!("  {name:8}{value:6.2} {unit:12} target: under {target}: {verdict}");
    }
    println!("  adding {CHANGES} routes and `shunt sync`: {change:.0} ms");
    ensure!(figures.iter().all(|figure| figure.1 < figure.2), "a target was missed");
    Ok(())
}

/// In seconds, over all its threads, also those that have ended.
fn processor_time(daemon: &Daemon) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{}/stat", daemon.pid()))?;
    let (_, fields) = stat.rsplit_once(')').context("cannot understand /proc")?;
    // utime and stime.
    let ticks = fields.split_whitespace().skip(11).take(2).map(str::parse::<f64>);
    Ok(ticks.sum::<Result<f64, _>>()? / rustix::param::clock_ticks_per_second() as f64)
}

/// In MB: the process at its largest, and its BPF maps and programs.
fn peak_memory(daemon: &Daemon) -> Result<f64> {
    let field = |text: &str, name: &str| {
        text.lines().find_map(|line| {
            line.strip_prefix(name)?.split_whitespace().next()?.parse::<u64>().ok()
        })
    };
    let status = fs::read_to_string(format!("/proc/{}/status", daemon.pid()))?;
    let resident = field(&status, "VmHWM:").context("cannot understand /proc")? * 1024;
    let mut objects = std::collections::BTreeSet::new();
    for entry in fs::read_dir(format!("/proc/{}/fdinfo", daemon.pid()))? {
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
