//! A short tour of shunt.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::abi::FRAMES_IN_LOOP;
use crate::contender::{Daemon, shunt};
use crate::rig::Rig;
use crate::summary::Summary;
use crate::traffic::{self, Family, Traffic, Transport};

const PREFIXES: u32 = 50;
const TRAFFIC: Traffic = Traffic {
    family: Family::Ipv4,
    transport: Transport::Udp,
    flows: 1024,
    first_prefix: 0,
    prefixes: PREFIXES,
};
const SAMPLES: usize = 15;
const SAMPLE: Duration = Duration::from_millis(100);

pub fn run() -> Result<()> {
    println!("1. A Linux router with {PREFIXES} routes, in network namespaces of its own.\n");
    let rig = Rig::new(PREFIXES)?;

    println!("2. What shunt makes of it, given a SmartNIC:\n");
    show(&rig, "plan in0 --nic agilio-cx")?;

    println!("3. 64-byte frames in a closed loop on one core (cost per packet, not line rate):\n");
    let linux = rate(&rig)?;
    println!("   Linux  {linux:5.2} Mpps");
    let daemon = Daemon::start(&rig.router, "auto")?;
    let fast = rate(&rig)?;
    println!("   shunt  {fast:5.2} Mpps, {:.1} times as many, with no SmartNIC\n", fast / linux);
    show(&rig, "status")?;

    println!("4. shunt follows the configuration:\n");
    let unrouted = Traffic { first_prefix: PREFIXES, ..TRAFFIC };
    ensure!(try_new_prefix(&rig, &unrouted)? == 0, "packets without a route were forwarded");
    let command = traffic::route(Family::Ipv4, PREFIXES);
    println!("   $ ip {command}\n");
    rig.router.ip(&command)?;
    shunt(&rig.router, "sync")?;
    ensure!(
        try_new_prefix(&rig, &unrouted)? == u64::from(FRAMES_IN_LOOP),
        "the new route was not followed"
    );

    drop(daemon);
    drop(rig);
    println!("Done, and everything is removed. On a real router: sudo shunt run");
    Ok(())
}

fn rate(rig: &Rig) -> Result<f64> {
    let samples =
        (0..SAMPLES).map(|_| rig.measure(&TRAFFIC, SAMPLE)).collect::<Result<Vec<_>>>()?;
    Ok(Summary::of(samples).median / 1e6)
}

fn try_new_prefix(rig: &Rig, traffic: &Traffic) -> Result<u64> {
    show(rig, &format!("explain iif in0 from 10.0.0.2 to 10.2.{PREFIXES}.1"))?;
    let delivered = rig.deliver(traffic)?;
    println!("   {delivered} of {FRAMES_IN_LOOP} such packets came through.\n");
    Ok(delivered)
}

fn show(rig: &Rig, arguments: &str) -> Result<()> {
    println!("   $ shunt {arguments}");
    for line in shunt(&rig.router, arguments)?.lines() {
        println!("{}", format!("   {line}").trim_end());
    }
    println!();
    Ok(())
}
