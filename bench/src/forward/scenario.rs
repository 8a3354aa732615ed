//! What a router is made to do.

use clap::ValueEnum;
use serde::Serialize;

use crate::rulesets::SET_RULES;

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scenario {
    /// Plain routing
    Router,
    /// Routing with rules that each drop one source
    Gateway,
    /// Routing with 5-tuple rules
    Mixed,
    /// Routing with rules on a hash:net set of 50,000 networks
    Ipset,
    /// The gateway, masquerading established flows
    Nat,
    /// Through one bridge
    Bridge,
    /// From one bridge into another
    BridgeRouter,
    /// The same with the gateway's rules
    BridgeGateway,
    /// Between two VLANs of a bridge, with the gateway's rules
    VlanGateway,
    /// Wrapped by one node, and unwrapped by another
    Vxlan,
}

impl Scenario {
    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }

    /// 0 for one that takes none.
    pub fn usual_rules(self) -> u32 {
        match self {
            Self::Mixed => 10_000,
            Self::Ipset => SET_RULES,
            _ if self.has_blocklist() => 100,
            _ => 0,
        }
    }

    pub fn has_blocklist(self) -> bool {
        matches!(self, Self::Gateway | Self::Nat | Self::BridgeGateway | Self::VlanGateway)
    }
}
