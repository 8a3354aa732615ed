//! What the daemon costs on a router with a full Internet table.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Args, value_parser};

use crate::contender::{Daemon, shunt};
use crate::rig::Rig;
use crate::{interrupt, usage};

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

    let idle = usage::processor_percent(&daemon, IDLE)?;

    let began = Instant::now();
    add_routes(settings.routes..settings.routes + CHANGES)?;
    shunt(&rig.router, "sync")?;
    let change = began.elapsed().as_secs_f64() * 1e3;
    let memory = usage::peak_memory(&daemon)?;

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
