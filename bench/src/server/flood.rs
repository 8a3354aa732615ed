//! wrk's throughput under a UDP flood, with the filter and without.
//!
//! A paced thread on the client's core sends seeds through a veth, whose XDP program copies each
//! into the server's receive ring. There the copies are bare frames, as from a NIC.
//! The ring has only 256 places, and the flood takes time from wrk, so even the filtered rate falls.

use std::net::SocketAddrV4;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use libbpf_rs::{Xdp, XdpFlags};
use rustix::process::setpriority_process;
use serde_json::{Value, json};
use shunt_loader::{Knobs, Loaded, Loader, Program};

use super::link::{CLIENT, CLIENT_IFINDEX, SERVICE};
use super::site::{self, Site};
use super::{Scenario, wrk};
use crate::summary::{Summary, verdict};
use crate::traffic::{INGRESS_MAC, Segment, Transport, ipv4_frame};
use crate::turns::alternate;

const OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/flood.bpf.o"));
const TIMES_UNFILTERED: f64 = 2.0;
/// A quarter of a veth's ring, which must have room for wrk's requests too.
const COPIES: u32 = 64;
const SEED_IFINDEX: u32 = 20;
const MULTIPLIER_IFINDEX: u32 = 21;
/// A flood ends by itself, should wrk not.
const LONGEST: Duration = Duration::from_secs(5);

struct Target {
    site: Site,
    seed: Program,
}

struct Turn {
    calm_rate: f64,
    rate: f64,
    offered_mpps: f64,
    arrived_mpps: f64,
    core_percent: f64,
}

impl Target {
    fn new(name: &'static str, options: &[&str]) -> Result<Self> {
        let site = Site::shunt(name, options)?;
        site.link.client.ip(&format!(
            "link add seed index {SEED_IFINDEX} up type veth peer multiplier index {MULTIPLIER_IFINDEX}
             link set multiplier up"
        ))?;
        let seed = site.link.client.enter(|| {
            let knobs = Knobs::default();
            let Loaded { programs: [multiply, seed], maps } =
                Loader::new(OBJECT, &knobs).resize("copies", COPIES).load(["multiply", "seed"])?;
            let copies = maps.table("copies")?;
            (0..COPIES).try_for_each(|copy| copies.set(&copy, &CLIENT_IFINDEX))?;
            Xdp::new(multiply.as_fd()).attach(MULTIPLIER_IFINDEX as i32, XdpFlags::DRV_MODE)?;
            Ok(seed)
        })?;
        Ok(Self { site, seed })
    }

    /// Returns how many frames a second it has offered.
    fn flood(&self, mpps: f64, is_over: &AtomicBool) -> Result<f64> {
        let (from, to) = (SocketAddrV4::new(CLIENT, 1024), SERVICE);
        let frame = ipv4_frame(INGRESS_MAC, from, to, Transport::Udp, Segment::Data)?;
        // So that wrk does not set the pace.
        setpriority_process(Some(rustix::thread::gettid()), -20)?;
        rustix::thread::set_current_timer_slack(Some(std::num::NonZero::<u64>::MIN))?;
        let interval = Duration::from_secs_f64(f64::from(COPIES) / mpps / 1e6);
        let began = Instant::now();
        let (mut due, mut frames) = (began, 0.0);
        while !is_over.load(Ordering::Relaxed) && began.elapsed() < LONGEST {
            self.seed.run(&frame, Some(SEED_IFINDEX))?;
            frames += f64::from(COPIES);
            let now = Instant::now();
            // Making up for more than one seed would overrun the ring of any receiver.
            due = (due + interval).max(now);
            thread::sleep(due.saturating_duration_since(now));
        }
        Ok(frames / began.elapsed().as_secs_f64())
    }

    /// The frames that the server's XDP program has seen, and has not sent to its socket.
    fn arrived(&self) -> Result<f64> {
        let link = &self.site.link;
        let counts = link.server.run("ethtool", &format!("-S {}", link.device))?;
        let count = |name: &str| {
            let value = counts.lines().find_map(|line| line.trim().strip_prefix(name));
            value.and_then(|value| value.trim().parse::<f64>().ok()).context("a veth lacks a count")
        };
        Ok(count("rx_queue_0_xdp_packets:")? - count("rx_queue_0_xdp_redirect:")?)
    }

    fn take_turn(&self, mpps: f64) -> Result<Turn> {
        let page = site::file(false);
        let (calm, _) = self.site.load(&page)?;
        let (length, before) = (self.site.fetch(&page)?, self.arrived()?);
        let is_over = AtomicBool::new(false);
        let ((report, offered), spent) = self.site.meter(|| {
            thread::scope(|scope| {
                let flood = scope.spawn(|| self.flood(mpps, &is_over));
                let report = wrk::run(&page, length);
                is_over.store(true, Ordering::Relaxed);
                Ok((report?, flood.join().map_err(|_| anyhow!("the flood has panicked"))??))
            })
        })?;
        let arrived = self.arrived()? - before;
        ensure!(arrived > f64::from(COPIES), "the flood has not reached the server");
        self.site.fetch(&page)?;
        Ok(Turn {
            calm_rate: calm.rate(),
            // A ratio needs more than nothing.
            rate: report.rate().max(1.0),
            offered_mpps: offered / 1e6,
            arrived_mpps: arrived / spent.wall / 1e6,
            core_percent: spent.processor() / spent.wall * 100.0,
        })
    }
}

pub fn compare(mpps: f64, rounds: u32) -> Result<Value> {
    let targets = [Target::new("shunt", &[])?, Target::new("shunt --filter", &["--filter"])?];
    let turns = alternate(&targets, rounds, |target| target.take_turn(mpps))?;

    println!(
        "A 64-byte file under a flood of 64-byte UDP frames, in thousands of requests a second"
    );
    println!(
        "  {:16}{:>26}{:>26}{:>18}{:>18}{:>7}",
        "", "without the flood", "with it", "Mpps offered", "taken in", "CPU"
    );
    let mut rows = Vec::new();
    for (Target { site, .. }, own) in targets.iter().zip(&turns) {
        let of = |figure: fn(&Turn) -> f64| Summary::of(own.iter().map(figure));
        let (calm, rate) = (of(|turn| turn.calm_rate / 1e3), of(|turn| turn.rate / 1e3));
        let (offered, arrived) = (of(|turn| turn.offered_mpps), of(|turn| turn.arrived_mpps));
        let core = of(|turn| turn.core_percent);
        println!(
            "  {:16}{calm:>26}{rate:>26}{offered:>18}{arrived:>18}{:6.0}%",
            site.name, core.median
        );
        rows.push(json!({
            "contender": site.name, "calm_thousands_a_second": calm, "thousands_a_second": rate,
            "offered_mpps": offered, "arrived_mpps": arrived, "cpu_percent": core,
        }));
    }
    let times =
        Summary::of(turns[0].iter().zip(&turns[1]).map(|(without, with)| with.rate / without.rate));
    let met = times.median >= TIMES_UNFILTERED;
    println!(
        "  the filter keeps {times} times as many; target {TIMES_UNFILTERED}: {}\n",
        verdict(met)
    );
    Ok(json!({
        "scenario": Scenario::Flood, "rows": rows, "times_unfiltered": times,
        "target": TIMES_UNFILTERED, "met": met,
    }))
}
