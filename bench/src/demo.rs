//! A short tour of shunt.

use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::abi::FRAMES_IN_LOOP;
use crate::instance::{Daemon, shunt, shunt_path};
use crate::rig::Rig;
use crate::summary::Summary;
use crate::traffic::{self, Family, INGRESS_MAC, Segment, Traffic, Transport};
use crate::{interrupt, routes};

const TRAFFIC: Traffic = Traffic::USUAL;
const PREFIXES: u32 = TRAFFIC.prefixes;
const VICTIM: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(10, 2, 7, 80), 80);
const FLOOD_SECONDS: u32 = 3;
const SYNS: u32 = 20_000;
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
    let command = routes::command(Family::Ipv4, PREFIXES, routes::gateway(Family::Ipv4));
    println!("   $ ip {command}\n");
    rig.router.ip(&command)?;
    shunt(&rig.router, "sync")?;
    ensure!(
        try_new_prefix(&rig, &unrouted)? == u64::from(FRAMES_IN_LOOP),
        "the new route was not followed"
    );

    println!(
        "5. The monitor meets {FLOOD_SECONDS} s of SYNs from forged addresses to {}:\n",
        VICTIM.ip()
    );
    flood(&rig)?;

    drop(daemon);
    drop(rig);
    println!("Done, and everything is removed. On a real router: sudo shunt run");
    Ok(())
}

/// Each line of the monitor sets the pace.
fn flood(rig: &Rig) -> Result<()> {
    println!("   $ shunt monitor");
    let mut command = rig.router.command(shunt_path()?);
    let mut monitor = command.args(["monitor", "--count", "30"]).stdout(Stdio::piped()).spawn()?;
    let lines = BufReader::new(monitor.stdout.take().context("no pipe")?).lines();
    let follow = || {
        for (number, line) in (0..).zip(lines) {
            let line = line?;
            println!("   {line}");
            if line.contains("ALERT") {
                return Ok(());
            }
            if (1..=FLOOD_SECONDS + 1).contains(&number) && line.contains(':') {
                let forged = |n| {
                    SocketAddrV4::new(Ipv4Addr::from_bits(0xc612_0000 + number * SYNS + n), 1024)
                };
                let syn = |n| {
                    traffic::ipv4_frame(
                        INGRESS_MAC,
                        forged(n),
                        VICTIM,
                        Transport::Tcp,
                        Segment::Opening,
                    )
                };
                rig.send_all(&(0..SYNS).map(syn).collect::<Result<Vec<_>>>()?, false)?;
            }
            interrupt::sleep(Duration::ZERO)?;
        }
        bail!("the flood was not detected")
    };
    let outcome = follow();
    monitor.kill()?;
    monitor.wait()?;
    println!();
    outcome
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
