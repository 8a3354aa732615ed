//! What goes into [`Routes`], from announcements and from a scan.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::net::Ipv4Addr;

use ipnet::IpNet;
use shunt_helpers::RouteTables;

use super::route_message::{self, RouteMessage};
use super::survey;
use crate::Family;
use crate::netlink::headers::Rtmsg;
use crate::netlink::{Request, Socket};
use crate::snapshot::{Quirk, Routes};

/// Beyond this many, a quirk is taken to hold for its whole family.
pub const MAX_QUIRKS: usize = 16_384;
const IPV6_MIN_MTU: u32 = 1280;

pub type Key = (IpNet, u64);

/// Reads every table, and the exceptions, one message at a time. Also returns the IPv4 gateways.
pub fn scan() -> io::Result<(Routes, BTreeSet<Ipv4Addr>)> {
    let mut socket = Socket::route()?;
    let mut found = Routes::default();
    let mut gateways = BTreeSet::new();
    for family in Family::ALL {
        let header = Rtmsg { family: family.code(), ..Default::default() };
        socket.stream(&Request::new(libc::RTM_GETROUTE, header), |message| {
            if let Some(route) = route_message::decode(message)? {
                found.note(&route);
                gateways.extend(route.ipv4_gateways());
            }
            Ok(())
        })?;
    }
    if !found.multipath_hops.ipv6.is_empty() {
        let unknown = |_| vec![(Family::Ipv6.everything(), IPV6_MIN_MTU)];
        for (prefix, mtu) in survey::sibling_mtus().unwrap_or_else(unknown) {
            let quirk = Quirk::Mtu { mtu, locked: false, nexthop_object: false };
            found.note_quirk((prefix, mtu.into()), quirk);
        }
    }
    Ok((found, gateways))
}

impl Routes {
    /// Returns whether the route brought anything new.
    pub(super) fn note(&mut self, route: &RouteMessage) -> bool {
        let mut changed = false;
        if let Some((digest, quirk)) = route.quirk {
            changed |= self.note_quirk((route.destination, digest), quirk);
        }
        let hops = &mut self.multipath_hops[route.family];
        for &hop in &route.hops {
            // One too many tells the graph that the set overflowed.
            changed |= hops.len() <= RouteTables::MAX_HOPS && hops.insert(hop);
        }
        changed
    }

    pub(super) fn note_quirk(&mut self, mut key: Key, quirk: Quirk) -> bool {
        if self.quirks.len() >= MAX_QUIRKS && !self.quirks.contains_key(&key) {
            let digest = BuildHasherDefault::<DefaultHasher>::default().hash_one(quirk);
            key = (Family::of(key.0.addr()).everything(), digest);
        }
        self.quirks.insert(key, quirk).is_none()
    }

    pub(super) fn merge(&mut self, more: &Self) {
        for (&key, &quirk) in &more.quirks {
            self.note_quirk(key, quirk);
        }
        for family in Family::ALL {
            self.multipath_hops[family].extend(&more.multipath_hops[family]);
        }
        self.void_gateways.extend(&more.void_gateways);
    }

    pub(super) fn quirks_at(&self, prefix: IpNet) -> impl Iterator<Item = (&Key, &Quirk)> {
        self.quirks.range((prefix, 0)..=(prefix, u64::MAX))
    }

    /// Whether `fib_check_nh_v4_gw()` may find `gateway` in scope host now.
    pub(super) fn is_host_scope(&self, gateway: Ipv4Addr) -> bool {
        // A default route of that scope is a transparent proxy's, in a table for marked packets.
        let covering = (1..=32).map(|length| IpNet::new_assert(gateway.into(), length).trunc());
        let mut quirks = covering.flat_map(|prefix| self.quirks_at(prefix));
        quirks.any(|(_, quirk)| matches!(quirk, Quirk::NotUnicast { .. } | Quirk::HostScope))
    }
}
