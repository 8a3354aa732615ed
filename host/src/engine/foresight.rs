//! Reads and plans once, without an engine.

use super::{middlebox, new_middlebox, servers, stages, wishes};
use crate::graph::Wishes;
use crate::introspect::{Depth, Watcher};
use crate::probe::Kernel;
use crate::steering::Registry;
use crate::{Graph, Options, Plan, Result, Snapshot};

/// All that bears on forwarding in the caller's network namespace.
pub fn read_configuration() -> Result<Snapshot> {
    Ok(read_once(&Kernel::probe()?)?.snapshot.clone())
}

/// The plan for the configuration as it stands. Changes nothing.
pub fn plan(options: &Options) -> Result<Plan> {
    let options = &options.clone().with_kept_state()?;
    let kernel = Kernel::probe()?;
    let snapshot = &read_once(&kernel)?.snapshot;
    let book = new_middlebox(&kernel, options).foresee(&middlebox::links(snapshot, options))?;
    let middlebox =
        middlebox::policing(&book, &middlebox::nic_rules(&book, snapshot, options), options);
    let servers = servers::wished(&Registry::open()?.read(), snapshot, options);
    let staging = stages::foresee(options)?;
    let wishes = Wishes { middlebox, servers, staging, ..wishes(options) };
    let graph = Graph::rebuild(snapshot, None, &wishes);
    options.check(&graph)?;
    Ok(Plan::build(&graph, options, &Default::default()))
}

pub(crate) fn read_once(kernel: &Kernel) -> Result<Watcher> {
    let mut watcher = Watcher::open(kernel)?;
    watcher.wait_for_scan();
    watcher.refresh(Depth::Poll)?;
    Ok(watcher)
}
