//! The kernel's network configuration as plain data, as far as it bears on forwarding.

mod layer;
mod link;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use shunt_helpers::Hop;

pub use layer::*;
pub use link::*;

use crate::firewall::Ruleset;
use crate::{Family, PerFamily};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Snapshot {
    pub links: Vec<Link>,
    /// IPv4 addresses with their interface. Forwarding never looks at IPv6 addresses.
    pub addresses: BTreeSet<(Ipv4Addr, u32)>,
    pub sysctls: Sysctls,
    pub rules: Vec<Rule>,
    pub routes: Routes,
    /// Members of nexthop groups.
    pub grouped_hops: BTreeSet<Hop>,
    pub nexthop_gateways: BTreeSet<IpAddr>,
    /// Links whose IPv4 routes an ICMP redirect may have changed.
    pub redirected_links: BTreeSet<u32>,
    pub firewall: Firewall,
    pub ipsec: Ipsec,
    /// A BPF program has replaced the kernel's flow dissector.
    pub flow_dissector: bool,
    /// `bpf_fib_lookup` picks another IPv4 next hop than forwarding does.
    pub helper_skews_multipath: bool,
    /// XDP sees what a sender behind a veth keeps outside the frame.
    pub veth_shows_skb: bool,
}

impl Snapshot {
    /// `links` is in the order of their ifindexes.
    pub fn link(&self, ifindex: u32) -> Option<&Link> {
        self.links.get(self.links.binary_search_by_key(&ifindex, |link| link.ifindex).ok()?)
    }

    /// The bridge that `link` is a port of.
    pub fn bridge_of(&self, link: &Link) -> Option<(&Link, &Bridge)> {
        let master = self.link(link.master?)?;
        Some((master, master.bridge()?))
    }

    /// Whether `bpf_fib_lookup` can pick another of a route's next hops than Linux would.
    pub fn multipath_is_opaque(&self, family: Family) -> bool {
        self.sysctls.multipath_hash_policy[family] != 0
            || (family == Family::Ipv4 && self.helper_skews_multipath)
    }

    /// Whether an address has one route, for one mark, whoever asks.
    pub fn routes_are_unambiguous(&self, family: Family) -> bool {
        let confs = self.links.iter().filter_map(|link| link.conf[family]);
        self.routes.multipath_hops[family].is_empty()
            && self.grouped_hops.is_empty()
            && !self.rules.iter().any(|rule| rule.family == family && rule.tells_lookups_apart)
            && !confs.chain([self.sysctls.all[family]]).any(|conf| conf.skips_dead_links)
    }

    /// `IN_DEV_RX_REDIRECTS()`, and the test in `rt6_do_redirect()`.
    pub fn accepts_redirects(&self, link: &Link, family: Family) -> bool {
        let all = self.sysctls.all[family].accept_redirects;
        link.conf[family].is_some_and(|conf| match family {
            Family::Ipv4 if conf.forwarding => all && conf.accept_redirects,
            Family::Ipv4 => all || conf.accept_redirects,
            Family::Ipv6 => !conf.forwarding && conf.accept_redirects,
        })
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Sysctls {
    /// `conf/all`.
    pub all: PerFamily<Conf>,
    pub multipath_hash_policy: PerFamily<u32>,
    pub ip_forward_use_pmtu: bool,
    /// Conntrack's, in seconds: for established TCP, for UDP, and for a UDP stream.
    pub connection_timeouts: [u32; 3],
    pub connection_accounting: bool,
    pub forwarding_sets_priority: bool,
    pub default_ttl: u8,
    pub local_ports: [u16; 2],
    /// br_netfilter's.
    pub bridges_call: PerFamily<bool>,
    pub bridges_call_for_tagged: bool,
}

/// A policy routing rule. The kernel evaluates it; these are the traits that matter around that.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rule {
    pub family: Family,
    pub priority: u32,
    pub matches_ports: bool,
    pub matches_mark: bool,
    pub matches_source: bool,
    pub suppresses: bool,
    /// It selects by more than addresses and mark, where firewall rules ask differently.
    pub tells_lookups_apart: bool,
    pub unknown_attribute: Option<u16>,
}

/// The few routes that `bpf_fib_lookup` does not describe in full. The table itself is not copied.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Routes {
    /// By destination, and by a digest that tells routes to one destination apart.
    pub quirks: BTreeMap<(IpNet, u64), Quirk>,
    pub multipath_hops: PerFamily<BTreeSet<Hop>>,
    /// IPv4 gateways that had scope host when a route through them was added. For that route's
    /// life Linux sends straight to the destination, and the helper to the gateway.
    pub void_gateways: BTreeSet<Ipv4Addr>,
    /// Changes were missed, and the table is being read again.
    pub incomplete: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Quirk {
    /// `mtu` is 0 for a lock without a value.
    Mtu {
        mtu: u32,
        locked: bool,
        nexthop_object: bool,
    },
    /// An IPv4 route such as `local` or `broadcast`.
    NotUnicast {
        is_broadcast: bool,
    },
    /// An exception that an ICMP redirect made, or for IPv6 may have made.
    Redirected,
    /// A gateway reached through this IPv4 route is no gateway to Linux, but is one to the helper.
    HostScope,
    /// An IPv4 route that sets the TTL of what this host sends.
    HopLimit,
    UnknownAttribute(u16),
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Firewall {
    pub rules: Ruleset,
    /// Every kernel function on the packet's course, in order.
    pub hooks: PerFamily<Vec<Hook>>,
    /// The functions on the bridge family's hooks, and on IPv4's for input and output.
    pub bridge_hooks: Vec<String>,
    pub local_hooks: Vec<String>,
    /// The rules kept changing while they were read.
    pub incomplete: bool,
}

impl Firewall {
    pub fn has_hooks_of(&self, other: &Self) -> bool {
        self.hooks == other.hooks
            && self.bridge_hooks == other.bridge_hooks
            && self.local_hooks == other.local_hooks
    }

    /// br_netfilter is loaded, and takes packets in this namespace.
    pub fn sees_bridges(&self) -> bool {
        self.bridge_hooks.iter().any(|function| function == "br_nf_pre_routing")
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hook {
    pub point: HookPoint,
    pub function: String,
    pub priority: i32,
    /// Of an nftables chain's table, and its own, where the kernel shows them.
    pub handles: Option<(u64, u64)>,
}

impl Hook {
    pub fn is_nftables(&self) -> bool {
        ["nft_do_chain_ipv4", "nft_do_chain_ipv6", "nft_do_chain_inet"]
            .contains(&self.function.as_str())
    }
}

/// The packets for which the firewall is read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Course {
    #[default]
    Forwarded,
    /// A connection's first, on its way to a local socket.
    Delivered,
}

impl Course {
    pub fn crosses(self, point: HookPoint) -> bool {
        match point {
            HookPoint::Ingress | HookPoint::Prerouting => true,
            HookPoint::Input => self == Self::Delivered,
            _ => self == Self::Forwarded,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HookPoint {
    Ingress,
    Prerouting,
    Input,
    Forward,
    Postrouting,
    Egress,
}

impl HookPoint {
    /// The hooks of IPv4 and IPv6 that a packet from outside can cross, with their `NF_INET_` numbers.
    pub(crate) const OF_IP: [(Self, u32); 4] =
        [(Self::Prerouting, 0), (Self::Input, 1), (Self::Forward, 2), (Self::Postrouting, 4)];

    pub(crate) fn of_number(number: u32) -> Option<Self> {
        Self::OF_IP.iter().find(|hook| hook.1 == number).map(|hook| hook.0)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Ingress => "ingress",
            Self::Prerouting => "prerouting",
            Self::Input => "input",
            Self::Forward => "forward",
            Self::Postrouting => "postrouting",
            Self::Egress => "egress",
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Ipsec {
    /// The destinations that `out` and `fwd` policies select.
    pub destinations: BTreeSet<IpNet>,
    pub blocks_by_default: bool,
    /// Policy may refuse packets for this host.
    pub guards_input: bool,
}
