//! What the operator asked for.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use shunt_nic::Profile;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Options {
    /// Empty for all, including those that appear later.
    pub interfaces: Vec<String>,
    pub offload: Offload,
    /// Lets the NIC drop what a blocklist drops.
    pub offload_drops: bool,
    pub hook: Hook,
    /// Plan as though every port were on such a card.
    pub nic: Option<&'static Profile>,
    /// For measurement: the sender runs the NIC stages, with [`crate::Engine::prefix_tag`].
    pub nic_is_external: bool,
    /// With `None` the default policies are in force only while someone watches.
    pub monitor: Option<shunt_monitor::Settings>,
    /// Of flows. It is random unless sketches are to be merged.
    pub hash_key: Option<shunt_monitor::HashKey>,
    pub middlebox: shunt_middlebox::Settings,
    /// Where the middlebox's rules are kept for the next daemon.
    pub rule_journal: Option<std::path::PathBuf>,
    /// The configuration's own.
    pub stages: Vec<crate::stages::NewStage>,
    /// Where custom stages are kept for the next daemon.
    pub stage_file: Option<std::path::PathBuf>,
    /// Nothing will be deployed, so what a daemon has left is only read.
    pub is_rehearsal: bool,
}

macro_rules! choices {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $word:literal),* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum $name {
            #[default]
            $(#[serde(rename = $word)] $variant,)*
        }

        impl $name {
            pub const WORDS: &[&str] = &[$($word),*];
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.pad(Self::WORDS[*self as usize])
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(word: &str) -> Result<Self, String> {
                match word {
                    $($word => Ok(Self::$variant),)*
                    _ => Err(format!("expected one of {}", Self::WORDS.join(", "))),
                }
            }
        }
    };
}

choices! {
    /// Where the NIC stages run.
    Offload { Auto = "auto", Off = "off", Emulated = "emulated", Hw = "hw" }
}

choices! {
    /// Where the host program attaches.
    Hook { Auto = "auto", Xdp = "xdp", Tc = "tc" }
}

choices! {
    /// Where in the pipeline a custom stage runs.
    Position { Start = "start", Middle = "middle", End = "end" }
}

choices! {
    /// Where the operator wants a custom stage.
    Placing { Auto = "auto", Nic = "nic", Host = "host" }
}
