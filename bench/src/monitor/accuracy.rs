//! How far the count of flows is off, with real packets through the real program.

use anyhow::{Context, Result};

use super::router::Router;
use super::{Figure, Settings, TRAFFIC};
use crate::instance::status;
use crate::traffic::Traffic;
use crate::turns::rounds;

const TARGET_PERCENT: f64 = 2.0;
const MAX_KEYS: u32 = 9;

pub fn measure(settings: &Settings) -> Result<Vec<Figure>> {
    let sizes = Vec::from_iter((2..=settings.flows.ilog10()).map(|power| 10u32.pow(power)));
    let keys = settings.rounds.min(MAX_KEYS);
    // Each daemon draws its own hash key. Each size has all the flows of the one before.
    let samples = rounds(keys, || {
        let router = Router::new("policy = []")?;
        let error = |&flows: &u32| {
            router.rig.deliver_each_flow(&Traffic { flows, ..TRAFFIC })?;
            let status = status(&router.rig.router)?;
            let counted = status["flows"].as_f64().context("status has no flows")?;
            Ok(100.0 * (counted / f64::from(flows) - 1.0).abs())
        };
        sizes.iter().map(error).collect::<Result<Vec<_>>>()
    })?;

    println!("The mean error in the count of flows, over {keys} hash keys");
    let figure = |(index, flows): (usize, &u32)| {
        let value = samples.iter().map(|errors| errors[index]).sum::<f64>() / f64::from(keys);
        Figure::new(format!("error at {flows} flows"), Some(value), "%", Some(TARGET_PERCENT))
            .printed(&format!("{value:.2}"))
    };
    Ok(sizes.iter().enumerate().map(figure).collect())
}
