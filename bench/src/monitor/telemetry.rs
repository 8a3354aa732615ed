//! The host's cost for a switch's record, with and without the NIC's work already done.
//!
//! Records are consumed, so they cannot circle. They are sent in bursts, and the kernel times the
//! router's program, less one that only drops.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use shunt_loader::{Loaded, Loader};
use shunt_monitor::{SELECTION_MAP, Selections};
use shunt_nic::{Firmware, Secrets};

use super::router::Router;
use super::{Figure, PREFIXES, Settings, standalone};
use crate::host_half::{Card, with_host_half};
use crate::instance::shunt;
use crate::records::{RECORDS, datagram};
use crate::rig::Rig;
use crate::summary::Summary;
use crate::traffic::INGRESS_MAC;
use crate::turns::rounds;

/// Three tables: by destination, by protocol and port, and by 5-tuple.
const SELECTIONS: [&str; 3] =
    ["to 10.2.0.1", "udp dport 53", "tcp from 10.0.0.9 to 10.2.0.9 sport 1 dport 2"];

pub fn measure(settings: &Settings) -> Result<Vec<Figure>> {
    let policy = format!("name = 'chosen'\napps = ['accounting']\nselect = {SELECTIONS:?}");
    let fused = Router::new(&format!("telemetry = true\n[[monitor.policy]]\n{policy}"))?;
    let policy = json!({ "name": "chosen", "apps": ["accounting"], "select": SELECTIONS });
    let monitor: shunt_monitor::Settings =
        serde_json::from_value(json!({ "telemetry": true, "policy": [policy] }))?;
    let (split, bare) = (Rig::new(PREFIXES)?, Rig::new(PREFIXES)?);
    bare.receive_with(&standalone::load("bare_drop", 0)?.programs[0])?;

    println!(
        "The host's cost for a telemetry record with the NIC's work done, against without offload"
    );
    let figures = with_host_half(&split.router, Some(monitor.clone()), |card| {
        let _timing = shunt_loader::time_programs()?;
        let time = |rig: &Rig, frames: &[Vec<u8>]| rig.program_time(|| rig.send_all(frames, true));
        let mut figures = Vec::new();
        for (name, one_in, target) in [("one in 16", 16, Some(60.0)), ("every record", 1, None)] {
            let plain = (0..RECORDS)
                .map(|n| datagram(INGRESS_MAC, n, n % one_in == 0))
                .collect::<Result<Vec<_>>>()?;
            let prefixed = play_card(&monitor, &card, &plain)?;
            let samples = rounds(settings.rounds, || {
                let overhead = time(&bare, &plain)?;
                Ok([time(&fused.rig, &plain)? - overhead, time(&split, &prefixed)? - overhead])
            })?;
            let [whole, half] =
                [0, 1].map(|way| Summary::of(samples.iter().map(|costs| costs[way])).median);
            let share = Summary::of(samples.iter().map(|[whole, half]| 100.0 * half / whole));
            let name = format!("{name} selected: {half:.0} ns against {whole:.0}");
            figures.push(super::percent(&name, share, target));
        }
        Ok(figures)
    })?;
    shunt(&fused.rig.router, "monitor --count 1")?;
    let shown: Value = serde_json::from_str(&shunt(&fused.rig.router, "monitor show --json")?)?;
    let flows =
        Vec::from_iter(shown["rows"].as_array().into_iter().flatten().map(|row| &row["flow"]));
    ensure!(flows == [SELECTIONS[0]], "accounting got other records than were selected: {flows:?}");
    Ok(figures)
}

/// What the card's own program makes of `frames`.
fn play_card(
    monitor: &shunt_monitor::Settings,
    card: &Card,
    frames: &[Vec<u8>],
) -> Result<Vec<Vec<u8>>> {
    let (telemetry, tables) = (monitor.telemetry.filter(), monitor.nic_tables());
    let firmware = Firmware { hash: true, count: true, telemetry, tables, ..Default::default() };
    let knobs = firmware.knobs(&Secrets::fixed(card.tag));
    let Loaded { programs: [program], maps } =
        Loader::new(shunt_nic::OBJECT, &knobs).load([shunt_nic::PROGRAM_NAME])?;
    Selections::open(&maps, SELECTION_MAP)?.replace(&card.entries)?;
    frames.iter().map(|frame| Ok(program.run(frame, None)?.1)).collect()
}
