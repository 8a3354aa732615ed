//! Which parts of an IPv4 packet make no difference to its route, so that flows can share a shortcut.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::{Graph, SourceCheck};
use crate::abi::SUSPECT_BITS;
use crate::{Family, Snapshot};

/// The default has none.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Wildcards {
    pub ports: bool,
    /// The source, unless its lowest bits are one of these.
    pub source_except: Option<BTreeSet<u32>>,
}

impl Wildcards {
    pub fn of(snapshot: &Snapshot, graph: &Graph) -> Self {
        let rules = || snapshot.rules.iter().filter(|rule| rule.family == Family::Ipv4);
        let looks_back = |check| matches!(check, SourceCheck::Strict | SourceCheck::Loose);
        let source_matters = rules().any(|rule| rule.matches_source)
            || !snapshot.routes.multipath_hops.ipv4.is_empty()
            || !snapshot.grouped_hops.is_empty()
            || graph.ports.iter().any(|port| looks_back(port.routing.ipv4.source_check));
        // No packet from 127.0.0.0/8 gets as far as a shortcut.
        let networks = graph.tables.sources.iter().filter_map(|(network, _)| match network {
            IpNet::V4(network) if network.prefix_len() < 8 || !network.addr().is_loopback() => {
                Some(network)
            }
            _ => None,
        });
        let suspects = networks.flat_map(|network| {
            let all = network.network().to_bits()..=network.broadcast().to_bits();
            all.take(SUSPECT_BITS as usize).map(|address| address % SUSPECT_BITS)
        });
        Self {
            ports: !rules().any(|rule| rule.matches_ports),
            source_except: (!source_matters).then(|| suspects.collect()),
        }
    }
}
