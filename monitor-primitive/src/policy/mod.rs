//! Policies: which records go to which applications, and when.

mod condition;
mod metrics;
mod selection;
mod trigger;

use serde::{Deserialize, Serialize};

pub use condition::Condition;
pub(crate) use selection::Entry;
pub use selection::Selection;
pub(crate) use trigger::Trigger;

/// Longer than the half-open check needs for a verdict.
const DEFAULT_HOLD_SECONDS: f64 = 10.0;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    pub name: String,
    /// A record that meets any of these; with none, every record.
    #[serde(default)]
    pub select: Vec<Selection>,
    pub apps: Vec<String>,
    /// `when` follows from a condition, and `always` from none.
    #[serde(default)]
    pub mode: Option<Mode>,
    #[serde(default)]
    pub when: Option<Condition>,
    /// How many seconds it goes on after its condition last held.
    #[serde(default)]
    pub hold: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Always,
    Manual,
    When,
}

impl Policy {
    pub fn mode(&self) -> Mode {
        self.mode.unwrap_or(if self.when.is_some() { Mode::When } else { Mode::Always })
    }

    pub fn hold_seconds(&self) -> f64 {
        self.hold.unwrap_or(DEFAULT_HOLD_SECONDS)
    }

    pub fn defaults() -> Vec<Self> {
        let policy = |name: &str, select: &[&str], when: Option<&str>| Self {
            name: name.into(),
            select: select.iter().flat_map(|text| text.parse()).collect(),
            apps: vec![name.into()],
            mode: None,
            when: when.and_then(|text| text.parse().ok()),
            hold: None,
        };
        let syns_surge = "flows > 10k or syns > 200 and syns > 4 * usual(syns)";
        let udp_surges = "udp.packets > 200 and udp.packets > 4 * usual(udp.packets)";
        vec![
            policy("accounting", &[], None),
            policy("half-open", &["tcp"], Some(syns_surge)),
            policy("dns", &["port 53"], Some(udp_surges)),
        ]
    }
}

/// Lets a type that keeps its `text` be written as that text.
macro_rules! written_as_text {
    ($name:ident) => {
        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> std::result::Result<Self, String> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> Self {
                value.text
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                out.pad(&self.text)
            }
        }
    };
}
pub(crate) use written_as_text;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_of_the_defaults_parses() {
        let parts: Vec<_> = Policy::defaults().iter().map(|p| (p.select.len(), p.mode())).collect();
        assert_eq!(parts, [(0, Mode::Always), (1, Mode::When), (1, Mode::When)]);
    }
}
