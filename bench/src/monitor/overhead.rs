//! What the primitive takes from the forwarding rate.

use anyhow::Result;

use super::router::Router;
use super::{Figure, Settings};
use crate::summary::Summary;
use crate::turns::rounds;

const DORMANT: &str = "select = ['udp dport 9']\nwhen = 'flows > 1M'";

pub fn measure(settings: &Settings) -> Result<Vec<Figure>> {
    let routers = [
        Router::new("enabled = false")?,
        Router::new("policy = []")?,
        Router::with_apps("", &[1; 10], DORMANT)?,
        Router::new("[[monitor.policy]]\nname = 'all'\napps = ['accounting']")?,
    ];
    let samples = rounds(5 * settings.rounds, || {
        routers.iter().map(|router| router.cost(settings.turn())).collect::<Result<Vec<_>>>()
    })?;
    routers.iter().try_for_each(Router::check_paths)?;

    let rate = Summary::of(samples.iter().map(|costs| 1e3 / costs[0]));
    println!(
        "The share of the forwarding rate that the monitor takes, from {rate} Mpps without it"
    );
    let loss = |base: usize, with: usize| {
        Summary::of(samples.iter().map(|costs| 100.0 * (1.0 - costs[base] / costs[with])))
    };
    Ok(vec![
        super::percent("the metrics, with no application", loss(0, 1), Some(10.0)),
        super::percent("ten dormant applications, beyond that", loss(1, 2), Some(2.0)),
        super::percent("accounting for every packet, beyond that", loss(1, 3), None),
    ])
}
