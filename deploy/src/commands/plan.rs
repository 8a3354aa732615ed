use anyhow::Result;
use shunt_host::Plan;
use shunt_host::placement::InterfacePlan;

use crate::cli::{Format, Setup};
use crate::output::{obstacle_lines, report, table};

pub fn plan(setup: &Setup, format: Format) -> Result<()> {
    report(format, &shunt_host::plan(&setup.options()?)?, describe)
}

fn describe(plan: &Plan) -> Vec<String> {
    let mut lines = Vec::new();
    for interface in plan.interfaces.iter().filter(|interface| interface.selected) {
        let name = &interface.name;
        match (&interface.left_to_linux, interface.attach.hook()) {
            (Some(why), _) => {
                lines.extend(obstacle_lines("", &format!("{name}: left to Linux: "), why))
            }
            (None, None) => {
                lines.push(format!("{name}: served by the programs on the ports below it"))
            }
            (None, Some(hook)) => {
                let hook = hook.to_string().to_uppercase();
                lines.push(format!("{name}: {hook}, offload {}", interface.offload));
                lines.extend(
                    interface
                        .against_xdp
                        .iter()
                        .flat_map(|why| obstacle_lines("  ", "not XDP: ", why)),
                );
            }
        }
        if interface.attach.has_stages() {
            lines.extend(stages(interface));
        }
    }
    let held = plan.interfaces.iter().filter(|interface| !interface.stages.is_empty());
    let obstacles: usize =
        held.map(|interface| interface.ingress.len() + interface.egress.len()).sum();
    if obstacles + plan.everywhere.len() + plan.partial.len() > 0 {
        lines.extend([
            String::new(),
            "Some traffic stays with Linux: `shunt explain` says why.".into(),
        ]);
    }
    lines
}

fn stages(interface: &InterfacePlan) -> Vec<String> {
    let rows = interface.stages.iter().map(|placed| {
        let cost = placed.instructions.map(|count| format!(" (about {count} instructions)"));
        [
            placed.label().into(),
            placed.place.title().into(),
            placed.reason.clone() + &cost.unwrap_or_default(),
        ]
    });
    table("  ", &[], &rows.collect::<Vec<_>>())
}
