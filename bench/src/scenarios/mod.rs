//! The benchmarks of the firewall and of stacked devices, in the closed loop.

mod costs;
mod generate;
mod outcome;
mod rates;
mod rule;
mod scenario;
mod stacks;

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use serde_json::json;

use self::scenario::{MAX_FLOWS, Scenario, TARGET_FLOWS};

pub const FIREWALL: &[Scenario] = {
    use Scenario::*;
    &[Blocklist, Mixed, Ipset, MasqueradeUdp, MasqueradeTcp, Load, Idle]
};
pub const SWITCH: &[Scenario] = {
    use Scenario::*;
    &[Bridge, BridgeRouter, BridgeGateway, VlanGateway, Vxlan]
};

#[derive(Args)]
pub struct Settings {
    /// What to measure [default: everything]
    #[arg(long, value_enum, value_delimiter = ',')]
    scenario: Vec<Scenario>,
    /// Targets hold for 1024, which masquerading and stacks always have
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "1024,1000000",
        value_parser = value_parser!(u32).range(1..=MAX_FLOWS.into())
    )]
    flows: Vec<u32>,
    /// How many turns each contender gets
    #[arg(long, default_value_t = 31, value_parser = value_parser!(u32).range(1..=1000))]
    rounds: u32,
    /// The length of a turn
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u64).range(10..=2000))]
    milliseconds: u64,
    /// The sizes of the rule sets whose loading is timed
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "10000,100000",
        value_parser = value_parser!(u32).range(1..=100_000)
    )]
    load_rules: Vec<u32>,
    /// How long the idle daemon is watched
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u64).range(1..=600))]
    idle_seconds: u64,
    /// Also write the results to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

impl Settings {
    fn wants(&self, scenario: Scenario) -> bool {
        self.scenario.contains(&scenario)
    }

    /// The scenarios that take turns with each other, and their numbers of flows.
    fn groups(&self) -> Vec<(&'static [Scenario], &[u32])> {
        use Scenario::{Blocklist, Ipset, MasqueradeTcp, MasqueradeUdp, Mixed};
        // The mixed rules' target is a share of the blocklist's rate.
        let lists: &[_] = if self.wants(Mixed) { &[Blocklist, Mixed] } else { &[Blocklist] };
        let mut groups: Vec<(&[_], &[_])> = vec![
            (lists, &self.flows),
            (&[Ipset], &self.flows),
            (&[MasqueradeUdp], &[TARGET_FLOWS]),
            (&[MasqueradeTcp], &[TARGET_FLOWS]),
        ];
        groups.extend(SWITCH.chunks(1).map(|group| (group, &[TARGET_FLOWS][..])));
        groups.retain(|(group, _)| group.iter().any(|&scenario| self.wants(scenario)));
        groups
    }
}

pub fn run(mut settings: Settings, by_default: &[Scenario]) -> Result<()> {
    if settings.scenario.is_empty() {
        settings.scenario = by_default.into();
    }
    let turn = Duration::from_millis(settings.milliseconds);
    let mut outcomes = Vec::new();
    for (scenarios, flow_counts) in settings.groups() {
        if scenarios == [Scenario::VlanGateway] && !stacks::kernel_has_vlans()? {
            println!("This kernel has no VLANs, so they were not measured.\n");
            continue;
        }
        let group = rates::Group::new(scenarios)?;
        for &flows in flow_counts {
            let measured = group.compare(flows, settings.rounds, turn)?;
            outcomes.extend(measured.into_iter().inspect(|outcome| println!("{outcome}")));
        }
    }
    if !outcomes.is_empty() {
        println!(
            "Medians and quartiles. A closed loop on one core shows cost per packet, not line rate.\n"
        );
    }

    let mut costs = Vec::new();
    let mut note = |cost: costs::Cost| {
        println!("{cost}");
        costs.push(cost);
    };
    if settings.wants(Scenario::Load) {
        for &rules in &settings.load_rules {
            for tool in [rule::Tool::Iptables, rule::Tool::Nft] {
                costs::load(tool, rules)?.into_iter().for_each(&mut note);
            }
        }
    }
    if settings.wants(Scenario::Idle) {
        note(costs::idle(Duration::from_secs(settings.idle_seconds))?);
    }

    if let Some(path) = &settings.json {
        let results = json!({ "rates": outcomes, "costs": costs });
        fs::write(path, serde_json::to_string_pretty(&results)? + "\n")
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    let met = outcomes.iter().all(|outcome| outcome.met) && costs.iter().all(|cost| cost.met);
    ensure!(met, "a target was missed");
    Ok(())
}
