//! Accelerates this network namespace for some seconds, with the shipped stage `protocols`.
//!
//!     sudo target/release/examples/accelerate SECONDS

use std::error::Error;
use std::time::Duration;

use shunt_host::stages::NewStage;
use shunt_host::{Claim, Engine, Options};

fn main() -> Result<(), Box<dyn Error>> {
    let seconds = std::env::args().nth(1).ok_or("usage: accelerate SECONDS")?.parse()?;
    println!("{} links", shunt_host::read_configuration()?.links.len());
    let options = Options::default();
    for interface in shunt_host::plan(&options)?.interfaces {
        println!("{}: {} stages", interface.name, interface.stages.len());
    }

    let claim = Claim::take()?.ok_or("shunt is running here already")?;
    let mut engine = Engine::start(&claim, options)?;
    let (stage, _warnings) = NewStage::from_file("protocols".as_ref())?;
    engine.add_stage(NewStage { replace: true, ..stage })?;
    println!("running");
    engine.run_for(Duration::from_secs(seconds))?;

    let fast: u64 = engine.status()?.interfaces.iter().map(|interface| interface.fast).sum();
    let staged: u64 = engine.stage_counters(None)?.iter().map(|counter| counter.packets).sum();
    println!("{fast} packets were fast, and the stage counted {staged}");
    drop(engine);
    claim.remove_everything()?;
    Ok(())
}
