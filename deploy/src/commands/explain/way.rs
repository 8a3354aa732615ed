//! One packet's way through the real program.

use anyhow::Result;
use serde::Serialize;
use shunt_host::firewall::Ruling;
use shunt_host::{Engine, Options, Plan, Reason, Trace};

use super::located::{Located, Scope, locate};
use crate::commands;
use crate::control::{Client, Request};
use crate::packet::Packet;

#[derive(Serialize)]
pub struct Way {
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
    pub fn follow(packet: Packet, options: Options) -> Result<Self> {
        let ingress = packet.interface.clone();
        let (trace, plan): (Trace, Plan) = match Client::connect()? {
            Some(client) => {
                (client.call(Request::Trace(packet))?, commands::daemon()?.call(Request::Plan)?)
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

    pub fn describe(&self) -> Vec<String> {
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
