//! Logs how things stand, whenever that changes.

use shunt_host::placement::{Attach, Place};
use shunt_host::stages::StageReport;
use shunt_host::{Engine, Error, Plan};
use tracing::{Level, info, warn};

use crate::output::{obstacle_lines, printable};

pub struct Announcer {
    /// The operator has named the interfaces.
    named: bool,
    said: Vec<(Level, String)>,
}

impl Announcer {
    pub fn new(named: bool) -> Self {
        Self { named, said: Vec::new() }
    }

    pub fn announce(&mut self, engine: &Engine, failure: Option<Error>) {
        let mut state = describe(engine.plan(), self.named);
        state
            .extend(failure.map(|error| (Level::WARN, format!("Linux forwards for now: {error}"))));
        let refusal = engine.refusal_of_apps();
        state.extend(
            refusal.map(|why| (Level::WARN, format!("some ports run no application: {why}"))),
        );
        for StageReport { name, warnings, .. } in engine.list_stages() {
            state.extend(warnings.iter().map(|why| (Level::WARN, format!("stage {name}: {why}"))));
        }
        if state == self.said {
            return;
        }
        for (level, text) in state.iter().filter(|line| !self.said.contains(line)) {
            match *level {
                Level::WARN => warn!("{}", printable(text)),
                _ => info!("{}", printable(text)),
            }
        }
        self.said = state;
    }
}

/// A line for each interface that the operator would expect to hear about.
fn describe(plan: &Plan, named: bool) -> Vec<(Level, String)> {
    let mut lines = Vec::new();
    for interface in plan.interfaces.iter().filter(|interface| interface.selected) {
        let name = &interface.name;
        if let Some(why) = &interface.left_to_linux {
            let expected = interface.attach != Attach::Failed && !named;
            let text = obstacle_lines("", &format!("{name} is left to Linux: "), why).join("\n");
            if name != "lo" || named {
                lines.push((if expected { Level::INFO } else { Level::WARN }, text));
            }
            continue;
        }
        let Some(hook) = interface.attach.hook() else { continue };
        let hook = hook.to_string().to_uppercase();
        let at = |place| interface.stages.iter().filter(move |placed| placed.place == place);
        let running: Vec<_> = at(Place::Nic).chain(at(Place::Host)).map(|p| p.label()).collect();
        let offload = interface.offload;
        lines.push((
            Level::INFO,
            format!("{name}: {hook}, offload {offload}: {}", running.join(", ")),
        ));
        for moved in at(Place::Host).filter(|placed| interface.degraded.contains(&placed.stage)) {
            lines.push((
                Level::WARN,
                format!("{name}: {} runs on the host: {}", moved.label(), moved.reason),
            ));
        }
        for held in at(Place::Linux) {
            let text = format!("{name}: {} stays with Linux: {}", held.label(), held.reason);
            lines.push((Level::INFO, text));
        }
        for obstacle in &interface.egress {
            let lead = format!("{name}: what leaves here stays with Linux: ");
            lines.push((Level::INFO, obstacle_lines("", &lead, obstacle).join("\n")));
        }
    }
    lines
}
