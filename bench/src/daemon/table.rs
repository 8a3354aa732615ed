//! What the daemon costs on a router with a full Internet table.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::instance::{Daemon, shunt};
use crate::report::Figure;
use crate::rig::Rig;
use crate::traffic::Family;
use crate::{routes, usage};

const CHANGES: u32 = 1000;

pub fn measure(count: u32, span: Duration) -> Result<Vec<Figure>> {
    let rig = Rig::without_routes(1)?;
    routes::add(&rig.router, Family::Ipv4, 0..count)?;

    let began = Instant::now();
    let daemon = Daemon::start(&rig.router, "off")?;
    let start = began.elapsed().as_secs_f64();
    let idle = usage::processor_percent(&daemon, span)?;

    let began = Instant::now();
    routes::add(&rig.router, Family::Ipv4, count..count + CHANGES)?;
    shunt(&rig.router, "sync")?;
    let change = began.elapsed().as_secs_f64() * 1e3;

    let cost = |what: &str, value, unit, target| {
        super::cost(format!("{count} routes: {what}"), Some(value), unit, target)
    };
    Ok(vec![
        cost("start", start, "s", Some(2.0)),
        cost("peak memory", usage::peak_memory(daemon.pid())?, "MB", Some(100.0)),
        cost("idle, of a core", idle, "%", Some(1.0)),
        cost(&format!("adding {CHANGES} more, and `shunt sync`"), change, "ms", None),
    ])
}
