//! What running applications cost, through the primitive and each by itself.
//!
//! Standalone ones run in the tester of a loop whose shunt monitors nothing. So both ways share one core
//! and its caches with the same forwarding.

use anyhow::Result;
use shunt_loader::{Loaded, Program};

use super::router::Router;
use super::standalone;
use super::{Figure, Settings};
use crate::summary::Summary;
use crate::turns::rounds;

const APPS: usize = 10;
const ACCESSES: [u32; 5] = [1, 2, 4, 8, 16];
const MANUAL: &str = "mode = 'manual'";

pub fn measure(settings: &Settings) -> Result<Vec<Figure>> {
    let (turn, blind) = (settings.turn(), Router::new("enabled = false")?);
    let last = &blind.rig.turnaround;
    let cost_with =
        |first: &Program| blind.rig.turn_around_with(first).and_then(|()| blind.cost(turn));
    let compare = |router: &Router, programs: &[Loaded<1>], accumulates: bool| {
        let samples = rounds(settings.rounds, || {
            let mut costs = Vec::new();
            for (app, Loaded { programs: [program], .. }) in programs.iter().enumerate() {
                router.switch(app, true)?;
                let (shared, base, alone) =
                    (router.cost(turn)?, cost_with(last)?, cost_with(program)?);
                costs.push([shared - base, alone - base]);
                router.switch(app, accumulates)?;
            }
            (0..programs.len()).try_for_each(|app| router.switch(app, false))?;
            Ok(costs)
        });
        router.check_paths().and(samples)
    };

    let mut chain: Vec<Loaded<1>> = Vec::new();
    for _ in 0..APPS {
        chain.push(standalone::before(chain.last().map_or(last, |app| &app.programs[0]), 1)?);
    }
    let samples = compare(&Router::with_apps("", &[1; APPS], MANUAL)?, &chain, true)?;
    let mut figures = tabulate("applications", 1..=APPS as u32, &samples);

    let singles = ACCESSES.iter().map(|&accesses| standalone::before(last, accesses));
    let singles = singles.collect::<Result<Vec<_>>>()?;
    let samples = compare(&Router::with_apps("", &ACCESSES, MANUAL)?, &singles, false)?;
    figures.extend(tabulate("map accesses", ACCESSES.into_iter(), &samples));
    Ok(figures)
}

fn tabulate(
    what: &str,
    counts: impl Iterator<Item = u32>,
    samples: &[Vec<[f64; 2]>],
) -> Vec<Figure> {
    println!("ns a packet that monitoring adds, by the number of {what}");
    println!("  {:4}{:>28}{:>28}", "", "through the primitive", "standalone");
    let mut figures = Vec::new();
    for (row, count) in counts.enumerate() {
        let [shared, alone] =
            [0, 1].map(|way| Summary::of(samples.iter().map(|round| round[row][way])));
        println!("  {count:4}{shared:>28}{alone:>28}");
        for (way, Summary { median, .. }) in
            [("through the primitive", shared), ("standalone", alone)]
        {
            figures.push(Figure::new(format!("{count} {what} {way}"), Some(median), "ns", None));
        }
    }
    figures
}
