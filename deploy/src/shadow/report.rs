//! What a shadow has found.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use shunt_host::{Reason, in_shell};

use crate::output::{grouped, reason_lines};

/// Only the first are kept.
pub const DISAGREEMENTS_KEPT: usize = 20;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Report {
    /// Of the packets that were examined.
    pub fast: u64,
    pub slow: u64,
    pub slow_by_reason: BTreeMap<Reason, u64>,
    /// Of the fast ones that could be compared.
    pub agreed: u64,
    pub disagreed: u64,
    pub disagreements: Vec<Disagreement>,
    /// How often packets went unexamined.
    pub gaps: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Disagreement {
    pub arrived: Passage,
    /// `None` for a packet that does not leave.
    pub shunt: Option<Passage>,
    pub linux: Option<Passage>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Passage {
    pub interface: String,
    /// In hexadecimal.
    pub frame: String,
}

impl Report {
    pub fn summary(&self) -> String {
        let examined = self.fast + self.slow;
        let percent = 100.0 * self.fast as f64 / examined.max(1) as f64;
        let [examined, agreed, disagreed] = [examined, self.agreed, self.disagreed].map(grouped);
        format!(
            "{percent:.1}% of {examined} packets would be accelerated; \
             Linux agreed on {agreed}, and disagreed on {disagreed}"
        )
    }

    pub fn describe(&self) -> Vec<String> {
        let mut lines = vec![format!("shadow: {}", self.summary())];
        if self.gaps > 0 {
            lines.push(
                "these are samples, since packets came faster than they could be examined".into(),
            );
        }
        lines.extend(reason_lines(&self.slow_by_reason));
        for disagreement in &self.disagreements {
            lines.extend([String::new(), disagreement.describe()]);
        }
        lines
    }
}

impl Disagreement {
    pub fn describe(&self) -> String {
        let [shunt, linux] = [&self.shunt, &self.linux].map(|passage| match passage {
            Some(Passage { interface, frame }) => format!("by {interface}: {frame}"),
            None => "nothing".into(),
        });
        let Passage { interface, frame } = &self.arrived;
        let interface = in_shell(interface);
        format!(
            "a disagreement; see shunt explain iif {interface} hex {frame}\n  \
             shunt would send {shunt}\n  Linux sent {linux}"
        )
    }
}
