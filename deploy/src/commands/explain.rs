use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;
use shunt_host::firewall::Ruling;
use shunt_host::graph::Obstacle;
use shunt_host::placement::{Attach, Hook};
use shunt_host::{Engine, Options, Plan, Reason, SlowRule, Trace, runtime};

use crate::cli::Format;
use crate::control::{Client, Request};
use crate::output::{grouped, obstacle_lines, report, table};
use crate::packet::Packet;

/// `hook` counts only where no daemon runs.
pub fn explain(words: &[String], hook: Hook, format: Format) -> Result<()> {
    let options = Options {
        hook,
        rule_journal: Some(runtime::path(runtime::JOURNAL)?),
        stage_file: Some(runtime::path(runtime::STAGES)?),
        is_rehearsal: true,
        ..Default::default()
    };
    if words.is_empty() {
        report(format, &Explanation::gather(&options)?, Explanation::describe)
    } else {
        report(format, &Way::follow(Packet::parse(words)?, options)?, Way::describe)
    }
}

#[derive(Serialize)]
struct Explanation {
    daemon: bool,
    obstacles: Vec<Located>,
    /// Packets that have gone to Linux, on all interfaces.
    slow_by_reason: BTreeMap<Reason, u64>,
    /// The rules that have sent the most of them.
    slow_rules: Vec<SlowRule>,
}

#[derive(Serialize)]
struct Located {
    scope: Scope,
    interface: Option<String>,
    #[serde(flatten)]
    obstacle: Obstacle,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Scope {
    Everywhere,
    Ingress,
    Egress,
    Partial,
    Hook,
}

impl Explanation {
    fn gather(options: &Options) -> Result<Self> {
        let mut slow_by_reason = BTreeMap::new();
        let Some(client) = Client::connect()? else {
            let obstacles = locate(shunt_host::plan(options)?);
            return Ok(Self { daemon: false, obstacles, slow_by_reason, slow_rules: Vec::new() });
        };
        let obstacles = locate(client.call(Request::Plan)?);
        let status = super::overview(false)?.status;
        for (reason, packets) in status.interfaces.into_iter().flat_map(|i| i.slow_by_reason) {
            *slow_by_reason.entry(reason).or_default() += packets;
        }
        Ok(Self { daemon: true, obstacles, slow_by_reason, slow_rules: status.slow_rules })
    }

    fn describe(&self) -> Vec<String> {
        let mut sections = Vec::new();
        if !self.daemon {
            sections.push(vec![
                "No daemon is running, so Linux forwards everything. With `shunt run`:".into(),
            ]);
        }
        if self.obstacles.is_empty() {
            sections.push(vec!["Nothing in the configuration keeps traffic with Linux.".into()]);
        }
        for (scope, title) in [
            (Scope::Everywhere, "Forwarding stays with Linux on all interfaces:"),
            (Scope::Ingress, "What enters by these interfaces stays with Linux:"),
            (Scope::Egress, "What leaves by these interfaces stays with Linux:"),
            (Scope::Partial, "Some packets stay with Linux:"),
            (Scope::Hook, "These interfaces use TC, and would be faster with XDP:"),
        ] {
            let found = self.obstacles.iter().filter(|located| located.scope == scope);
            let lines: Vec<_> = found.flat_map(Located::lines).collect();
            if !lines.is_empty() {
                sections.push([vec![title.into()], lines].concat());
            }
        }
        let mut slow = Vec::from_iter(&self.slow_by_reason);
        slow.sort_by_key(|&(_, &packets)| std::cmp::Reverse(packets));
        let rows: Vec<_> =
            slow.iter().map(|(r, n)| [grouped(**n), r.to_string(), r.meaning().into()]).collect();
        let of_rules: Vec<_> = self
            .slow_rules
            .iter()
            .map(|slow| [grouped(slow.packets), slow.ruling.to_string()])
            .collect();
        for (title, lines) in [
            ("Packets that have gone to Linux:", table("  ", &[0], &rows)),
            ("The rules that sent them there:", table("  ", &[0], &of_rules)),
        ] {
            if !lines.is_empty() {
                sections.push([vec![title.into()], lines].concat());
            }
        }
        sections.join(&String::new())
    }
}

impl Located {
    fn lines(&self) -> Vec<String> {
        let lead = self.interface.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
        obstacle_lines("  ", &lead, &self.obstacle)
    }
}

fn locate(plan: Plan) -> Vec<Located> {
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

#[derive(Serialize)]
struct Way {
    /// `fast` or `slow`.
    path: &'static str,
    reason: Option<Reason>,
    egress: Option<String>,
    /// On the fast path, by the last of `rules`.
    dropped: bool,
    /// By the monitor, as a mirror port's or as telemetry.
    consumed: bool,
    /// It goes to a server, or from a custom stage to a program, on AF_XDP.
    served: bool,
    /// What ended its way through each base chain, in order.
    rules: Vec<Ruling>,
    /// The middlebox's rules that applied, before any of those.
    middlebox: Vec<Applied>,
    /// The custom stages on its interface, which may have had a part in all this.
    stages: Vec<String>,
    /// In hexadecimal, as it leaves or as Linux gets it.
    frame: String,
    /// What in the configuration can be behind `reason`.
    obstacles: Vec<Located>,
}

#[derive(Serialize)]
struct Applied {
    number: usize,
    rule: String,
}

impl Way {
    fn follow(packet: Packet, options: Options) -> Result<Self> {
        let ingress = packet.interface.clone();
        let (trace, plan): (Trace, Plan) = match Client::connect()? {
            Some(client) => {
                (client.call(Request::Trace(packet))?, super::daemon()?.call(Request::Plan)?)
            }
            None => {
                let mut engine = Engine::prepare(options)?;
                (engine.trace(&ingress, |to, from| packet.frame(to, from))?, engine.plan().clone())
            }
        };
        let port = plan.interfaces.iter().filter(|interface| interface.name == ingress);
        let stages =
            port.flat_map(|port| &port.stages).filter_map(|placed| placed.name.clone()).collect();
        let mut obstacles = locate(plan);
        // The walk has then named the very rule.
        let by_rule = trace.rules.last().is_some_and(|ruling| ruling.because.is_some());
        obstacles.retain(|located| {
            !by_rule
                && located.scope != Scope::Hook
                && Some(located.obstacle.reason) == trace.reason
                && (located.scope != Scope::Ingress || located.interface.as_ref() == Some(&ingress))
        });
        let path = if trace.reason.is_none() { "fast" } else { "slow" };
        Ok(Self {
            path,
            reason: trace.reason,
            egress: trace.egress,
            dropped: trace.dropped,
            consumed: trace.consumed,
            served: trace.served,
            rules: trace.rules,
            middlebox: trace
                .middlebox
                .into_iter()
                .map(|(number, rule)| Applied { number, rule })
                .collect(),
            stages,
            frame: hex::encode(trace.frame),
            obstacles,
        })
    }

    fn describe(&self) -> Vec<String> {
        let mut lines = self.verdict();
        if !self.stages.is_empty() {
            lines.push(format!("  custom stages on its way: {}", self.stages.join(", ")));
        }
        lines.extend(
            self.middlebox
                .iter()
                .map(|Applied { number, rule }| format!("  middlebox rule {number}: {rule}")),
        );
        lines.extend(self.rules.iter().map(|ruling| format!("  {ruling}")));
        lines
    }

    fn verdict(&self) -> Vec<String> {
        if self.served && !self.stages.is_empty() {
            return vec!["goes to a program on AF_XDP".into()];
        }
        if self.served {
            return vec![
                "goes to a server on AF_XDP, which applies its filter and the input rules".into(),
            ];
        }
        if self.consumed {
            return vec!["goes to the monitor, and no further".into()];
        }
        if self.dropped {
            return vec!["is dropped on the fast path".into()];
        }
        if let Some(reason) = self.reason {
            let state = match (self.stages.is_empty(), self.middlebox.is_empty()) {
                (true, true) => "untouched",
                (true, false) => "as the middlebox leaves it",
                (false, _) => "with any changes by custom stages",
            };
            let verdict = format!("goes to Linux {state} ({reason}): {}", reason.meaning());
            return [verdict]
                .into_iter()
                .chain(self.obstacles.iter().flat_map(Located::lines))
                .collect();
        }
        let mac = |first: usize| {
            let octets =
                (first..first + 6).filter_map(|octet| self.frame.get(2 * octet..2 * octet + 2));
            octets.collect::<Vec<_>>().join(":")
        };
        let egress = self.egress.as_deref().unwrap_or_default();
        vec![format!("takes the fast path: leaves by {egress}, from {} to {}", mac(6), mac(0))]
    }
}
