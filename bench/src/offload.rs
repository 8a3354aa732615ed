//! The host's cost for a packet whose prefix is already made, against doing everything itself.
//!
//! The tester plays the card on the same core, so the loop's rate does not tell. The kernel's own
//! timing of the router's program does, less that of a bare redirect, which has the same overhead.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, value_parser};

use crate::contender::{Contender, Kind};
use crate::host_half::with_host_half;
use crate::rig::Rig;
use crate::summary::Summary;
use crate::traffic::{Family, Traffic, Transport};

const PREFIXES: u32 = 50;
const FLOWS: u32 = 1024;
const TURN: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct Settings {
    /// How many turns each contender gets
    #[arg(long, default_value_t = 31, value_parser = value_parser!(u32).range(1..=1000))]
    rounds: u32,
}

pub fn run(settings: &Settings) -> Result<()> {
    let (fused, bare) =
        (Contender::new(Kind::SHUNT, PREFIXES)?, Contender::new(Kind::Ceiling, PREFIXES)?);
    let mut split = Rig::new(PREFIXES)?;
    with_host_half(&split.router.clone(), None, |card| {
        split.play_nic(card.tag)?;
        [Family::Ipv4, Family::Ipv6]
            .into_iter()
            .try_for_each(|family| compare(&fused.rig, &split, &bare.rig, family, settings.rounds))
    })
}

fn compare(fused: &Rig, split: &Rig, bare: &Rig, family: Family, rounds: u32) -> Result<()> {
    let traffic = Traffic {
        family,
        transport: Transport::Udp,
        flows: FLOWS,
        first_prefix: 0,
        prefixes: PREFIXES,
    };
    let mut samples = Vec::new();
    for _ in 0..rounds {
        let whole = 1e9 / fused.measure(&traffic, TURN)?;
        let _timing = shunt_loader::time_programs()?;
        let overhead = program_time(bare, &traffic)?;
        samples.push((
            whole,
            program_time(fused, &traffic)? - overhead,
            program_time(split, &traffic)? - overhead,
        ));
    }
    let of = |figure: fn(&(f64, f64, f64)) -> f64| Summary::of(samples.iter().map(figure));
    println!("{}: the host's program, in ns a packet beyond a bare redirect", family.name());
    println!("  everything on the host   {}", of(|&(_, fused, _)| fused));
    println!("  the prefix already made  {}", of(|&(_, _, split)| split));
    println!(
        "  offload saves {:.0}% of that, and {:.0}% of the loop's whole cost",
        of(|&(_, fused, split)| 100.0 * (fused - split) / fused).median,
        of(|&(whole, fused, split)| 100.0 * (fused - split) / whole).median,
    );
    Ok(())
}

fn program_time(rig: &Rig, traffic: &Traffic) -> Result<f64> {
    rig.program_time(|| rig.measure(traffic, TURN).map(drop))
}
