//! What the route lookup needs to know beside the kernel's answer.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use shunt_loader::{Maps, Result};

use crate::mirror::Mirror;
use crate::{Hop, abi};

/// Packets longer than `length` go to Linux, and are counted under `reason`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Limit {
    pub length: u32,
    pub reason: u32,
}

/// Why a source address needs a closer look; the stricter comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    OwnBroadcast,
    OwnAddress,
    MaybeLocal,
}

/// Entries may overlap, and the strictest that covers an address holds for it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RouteTables {
    pub limits: Vec<(IpNet, Limit)>,
    pub sources: Vec<(IpNet, Source)>,
    pub multipath_hops: BTreeSet<Hop>,
}

impl RouteTables {
    /// Half of each map, since old and new entries are there together during a change.
    pub const MAX_HOPS: usize = abi::MAX_MULTIPATH_HOPS as usize / 2;
    const MAX_PREFIXES: usize = abi::MAX_PREFIXES as usize / 2;
}

pub struct RouteMirror {
    limits: Mirror<abi::prefix_key, abi::route_limit>,
    sources: Mirror<abi::prefix_key, u32>,
    hops: Mirror<abi::hop_key, u32>,
}

impl RouteMirror {
    pub fn open(maps: &Maps) -> Result<Self> {
        Ok(Self {
            limits: Mirror::open(maps, "route_limits")?,
            sources: Mirror::open(maps, "local_sources")?,
            hops: Mirror::open(maps, "multipath_hops")?,
        })
    }

    pub fn replace(&mut self, tables: &RouteTables) -> Result<()> {
        let limits = flatten(&tables.limits, RouteTables::MAX_PREFIXES).into_iter().map(
            |(prefix, Limit { length, reason })| {
                (prefix.into(), abi::route_limit { length, reason })
            },
        );
        self.limits.replace(&limits.collect())?;

        let sources = flatten(&tables.sources, RouteTables::MAX_PREFIXES).into_iter().map(
            |(prefix, source)| match source {
                Source::OwnBroadcast => (prefix.into(), abi::SOURCE_OWN_BROADCAST),
                Source::OwnAddress => (prefix.into(), abi::SOURCE_OWN_ADDRESS),
                Source::MaybeLocal => (prefix.into(), abi::SOURCE_MAYBE_LOCAL),
            },
        );
        self.sources.replace(&sources.collect())?;
        self.hops.replace(&tables.multipath_hops.iter().map(|&hop| (hop.into(), 1)).collect())
    }
}

/// At most `room` entries, whose longest match is never above the least of all matches in
/// `entries`. It is equal unless prefixes had to be shortened to fit.
fn flatten<V: Ord + Copy>(entries: &[(IpNet, V)], room: usize) -> BTreeMap<IpNet, V> {
    let mut sorted: Vec<(IpNet, V)> = entries.iter().map(|&(net, v)| (net.trunc(), v)).collect();
    loop {
        // A prefix now comes before those that it covers, and its least value first.
        sorted.sort_unstable();
        let mut flat = BTreeMap::new();
        let mut covering: Vec<(IpNet, V)> = Vec::new();
        for &(prefix, value) in &sorted {
            while covering.last().is_some_and(|(outer, _)| !outer.contains(&prefix)) {
                covering.pop();
            }
            if covering.last().is_none_or(|&(_, outer)| value < outer) {
                covering.push((prefix, value));
                flat.insert(prefix, value);
            }
        }
        if flat.len() <= room {
            return flat;
        }
        sorted = flat.into_iter().map(|(net, v)| (net.supernet().unwrap_or(net), v)).collect();
    }
}

#[cfg(test)]
mod tests {
    use std::net::{IpAddr, Ipv4Addr};

    use proptest::prelude::*;

    use super::*;

    fn address(first: u8) -> IpAddr {
        Ipv4Addr::new(first, 0, 0, 0).into()
    }

    proptest! {
        #[test]
        fn the_longest_match_is_the_strictest_entry(
            raw in prop::collection::vec((any::<u8>(), 0u8..=8, 0u8..6), 0..40),
            room in 2usize..50,
        ) {
            let entries: Vec<_> =
                raw.iter().map(|&(a, len, v)| (IpNet::new(address(a), len).unwrap(), v)).collect();
            let flat = flatten(&entries, room);
            prop_assert!(flat.len() <= room);
            for probe in (0..=255).map(address) {
                let covering = entries.iter().filter(|(net, _)| net.contains(&probe));
                let least = covering.map(|&(_, v)| v).min().unwrap_or(u8::MAX);
                let matches = flat.iter().filter(|(net, _)| net.contains(&probe));
                let found = matches.max_by_key(|(net, _)| net.prefix_len()).map_or(u8::MAX, |m| *m.1);
                prop_assert!(found <= least);
                prop_assert!(found == least || entries.len() > room);
            }
        }
    }
}
