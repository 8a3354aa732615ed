//! Each scenario's configuration, traffic and target.

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;

use super::rule::Tool;
use super::{generate, stacks};
use crate::namespace::Namespace;
use crate::rig::Rig;
use crate::traffic::{Family, Traffic, Transport};

pub const PREFIXES: u32 = 50;
pub const TARGET_FLOWS: u32 = 1024;
pub const MAX_FLOWS: u32 = 10_000_000;

const BLOCKLIST_RULES: u32 = 100;
const MIXED_RULES: u32 = 10_000;
const SET_RULES: u32 = 40;
const SET_NETWORKS: usize = 50_000;

/// With `--random`, ports are rewritten as well as addresses.
const MASQUERADE: &str = "-t nat -A POSTROUTING -o out0 -j MASQUERADE --random";

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scenario {
    /// Rules that each drop one source
    Blocklist,
    /// 5-tuple rules, in turns with the blocklist
    Mixed,
    /// Rules on a large hash:net set
    Ipset,
    /// Established UDP flows
    MasqueradeUdp,
    /// Established TCP flows
    MasqueradeTcp,
    /// Time and memory for taking in new mixed rules
    Load,
    /// The daemon's processor time with the large set and no traffic
    Idle,
    /// Through one bridge
    Bridge,
    /// From one bridge into another
    BridgeRouter,
    /// The same with the blocklist
    BridgeGateway,
    /// Between two VLANs of a bridge, with the blocklist
    VlanGateway,
    /// Wrapped by one node, and unwrapped by another
    Vxlan,
}

#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    TimesLinux(f64),
    ShareOfBlocklist(f64),
}

impl Scenario {
    pub fn title(self) -> String {
        match self {
            Self::Blocklist => format!("{BLOCKLIST_RULES} blocklist rules"),
            Self::Mixed => format!("{MIXED_RULES} mixed 5-tuple rules"),
            Self::Ipset | Self::Idle => {
                format!("{SET_RULES} rules on an ipset of {SET_NETWORKS} networks")
            }
            Self::MasqueradeUdp => "Established masqueraded UDP".into(),
            Self::MasqueradeTcp => "Established masqueraded TCP".into(),
            Self::Load => "mixed rules".into(),
            Self::Bridge => "A bridge".into(),
            Self::BridgeRouter => "Routing between bridges".into(),
            Self::BridgeGateway => format!("Routing between bridges, with {BLOCKLIST_RULES} rules"),
            Self::VlanGateway => {
                format!("Routing between a bridge's VLANs, with {BLOCKLIST_RULES} rules")
            }
            Self::Vxlan => "VXLAN, into the tunnel and out of it".into(),
        }
    }

    pub fn target(self) -> Option<Target> {
        match self {
            Self::Blocklist | Self::BridgeGateway | Self::VlanGateway => {
                Some(Target::TimesLinux(8.0))
            }
            Self::Bridge => Some(Target::TimesLinux(3.0)),
            Self::BridgeRouter => Some(Target::TimesLinux(3.5)),
            Self::Vxlan => Some(Target::TimesLinux(2.0)),
            Self::Mixed => Some(Target::ShareOfBlocklist(0.8)),
            Self::Ipset => Some(Target::TimesLinux(4.0)),
            Self::MasqueradeUdp | Self::MasqueradeTcp => Some(Target::TimesLinux(2.5)),
            Self::Load | Self::Idle => None,
        }
    }

    pub fn translates(self) -> bool {
        matches!(self, Self::MasqueradeUdp | Self::MasqueradeTcp)
    }

    pub fn traffic(self, flows: u32) -> Traffic {
        let transport = if self == Self::MasqueradeTcp { Transport::Tcp } else { Transport::Udp };
        Traffic { family: Family::Ipv4, transport, flows, first_prefix: 0, prefixes: PREFIXES }
    }

    /// Returns the second node, if there is one.
    pub fn stack(self, rig: &mut Rig) -> Result<Option<Namespace>> {
        match self {
            Self::Bridge => stacks::bridge(rig)?,
            Self::BridgeRouter | Self::BridgeGateway => stacks::bridged_router(rig)?,
            Self::VlanGateway => stacks::vlan_router(rig)?,
            Self::Vxlan => return stacks::vxlan(rig).map(Some),
            _ => {}
        }
        Ok(None)
    }

    pub fn configure(self, router: &Namespace) -> Result<()> {
        match self {
            Self::Blocklist | Self::BridgeGateway | Self::VlanGateway => {
                Tool::Iptables.load(router, &generate::blocklist(BLOCKLIST_RULES))
            }
            Self::Mixed => Tool::Iptables.load(router, &generate::mixed(MIXED_RULES)),
            Self::Ipset | Self::Idle => configure_set(router),
            Self::MasqueradeUdp | Self::MasqueradeTcp => {
                router.run("iptables", MASQUERADE).map(drop)
            }
            Self::Load | Self::Bridge | Self::BridgeRouter | Self::Vxlan => Ok(()),
        }
    }
}

/// The rules differ in their ports, which all include the traffic's: only the set lets it pass.
fn configure_set(router: &Namespace) -> Result<()> {
    let mut set = String::from("create blocked hash:net\n");
    set.extend(generate::networks(SET_NETWORKS).iter().map(|net| format!("add blocked {net}\n")));
    router.feed("ipset", "restore", &set)?;

    let rule = |index: u32| {
        let (side, last_port) = (["src", "dst"][index as usize % 2], 1000 + index);
        format!(
            "-A FORWARD -p udp -m set --match-set blocked {side} -m udp --dport 1:{last_port} -j DROP\n"
        )
    };
    let rules: String = (0..SET_RULES).map(rule).collect();
    router.feed("iptables-restore", "", &format!("*filter\n{rules}COMMIT\n"))
}
