//! The `[middlebox]` section of the settings file.

use std::path::PathBuf;

use serde::Deserialize;

/// Well below the jiffy at which Linux boots, so that a connection last seen at 0 is dead.
const LONGEST_TIMEOUT: u32 = 2_000_000;
const MOST_CONNECTIONS: u32 = 1 << 25;

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub rules: Option<PathBuf>,
    pub connections: Bounded<MOST_CONNECTIONS>,
    pub timeouts: Timeouts,
    /// What `rules` names.
    #[serde(skip)]
    pub file: Option<RuleFile>,
}

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, Deserialize)]
pub struct RuleFile {
    pub name: String,
    pub text: String,
}

/// Idle seconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timeouts {
    pub tcp_established: Bounded<LONGEST_TIMEOUT>,
    pub tcp: Bounded<LONGEST_TIMEOUT>,
    pub udp: Bounded<LONGEST_TIMEOUT>,
    pub icmp: Bounded<LONGEST_TIMEOUT>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "i64")]
pub struct Bounded<const MOST: u32>(pub u32);

impl<const MOST: u32> TryFrom<i64> for Bounded<MOST> {
    type Error = String;

    fn try_from(number: i64) -> Result<Self, String> {
        let fitting = u32::try_from(number).ok().filter(|number| (1..=MOST).contains(number));
        fitting.map(Self).ok_or(format!("expected a number from 1 to {MOST}"))
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            rules: None,
            connections: Bounded(1 << 20),
            timeouts: Timeouts::default(),
            file: None,
        }
    }
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            tcp_established: Bounded(14_400),
            tcp: Bounded(120),
            udp: Bounded(600),
            icmp: Bounded(600),
        }
    }
}

impl Timeouts {
    /// In the order of `enum box_timeout`.
    pub(crate) fn in_jiffies(self, hz: u64) -> [u64; 4] {
        [self.tcp_established, self.tcp, self.udp, self.icmp]
            .map(|seconds| u64::from(seconds.0) * hz)
    }
}
