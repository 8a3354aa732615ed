//! A plan's obstacles, each with where it applies.

use serde::Serialize;
use shunt_host::Plan;
use shunt_host::graph::Obstacle;
use shunt_host::placement::Attach;

use crate::output::obstacle_lines;

#[derive(Serialize)]
pub struct Located {
    pub scope: Scope,
    pub interface: Option<String>,
    #[serde(flatten)]
    pub obstacle: Obstacle,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    Everywhere,
    Ingress,
    Egress,
    Partial,
    Hook,
}

impl Located {
    pub fn lines(&self) -> Vec<String> {
        let lead = self.interface.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
        obstacle_lines("  ", &lead, &self.obstacle)
    }
}

pub fn locate(plan: Plan) -> Vec<Located> {
    let mut all = Vec::new();
    let mut add = |scope, interface: Option<&String>, obstacles: Vec<Obstacle>| {
        let interface = interface.cloned();
        all.extend(obstacles.into_iter().map(|obstacle| Located {
            scope,
            interface: interface.clone(),
            obstacle,
        }));
    };
    add(Scope::Everywhere, None, plan.everywhere);
    // Nothing is forwarded from or to the loopback interface.
    for interface in plan.interfaces.into_iter().filter(|interface| interface.name != "lo") {
        let ingress = match interface.attach {
            Attach::Xdp | Attach::Tc | Attach::Idle | Attach::Below => interface.ingress,
            Attach::No | Attach::Failed => Vec::from_iter(interface.left_to_linux),
        };
        add(Scope::Ingress, Some(&interface.name), ingress);
        add(Scope::Egress, Some(&interface.name), interface.egress);
        let mendable = interface.against_xdp.filter(|why| why.remedy.is_some());
        add(Scope::Hook, Some(&interface.name), Vec::from_iter(mendable));
    }
    add(Scope::Partial, None, plan.partial);
    all
}
