//! Bridges, VLAN devices and tunnels: what the fast path can go through, and the tables for it.

use std::collections::BTreeMap;

use shunt_helpers::StackTables;
use shunt_helpers::abi::{self, vlan_key, vlan_use};

use super::{Obstacle, netfilter};
use crate::snapshot::{Layer, Link, Quirk, Vxlan};
use crate::{Family, PerFamily, Reason, Snapshot};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Stacks {
    pub tables: StackTables,
    /// The VLAN devices on each link, by its ifindex.
    pub vlan_devices: BTreeMap<u32, Vec<u32>>,
    /// The UDP port whose tunnels XDP can unwrap; 0 if there is none.
    pub tunnel_port: u16,
    /// There were more VLANs than the mirror holds.
    pub overflows: bool,
}

impl Stacks {
    pub fn of(snapshot: &Snapshot) -> Self {
        let mut stacks = Self::default();
        for link in &snapshot.links {
            match &link.layer {
                Layer::Vlan(vlan) => {
                    let Some(lower) = vlan.lower else { continue };
                    stacks.vlan_devices.entry(lower).or_default().push(link.ifindex);
                    stacks.vlan(lower, vlan.id.into()).upper = link.ifindex;
                }
                Layer::Vxlan(vxlan) if link.up => stacks.add_tunnel(snapshot, link, vxlan),
                _ => {}
            }
        }
        // Leaving out a membership errs toward Linux, and leaving out a device would not.
        if stacks.tables.vlans.len() > StackTables::MAX_VLANS {
            return Self { overflows: true, ..Default::default() };
        }
        for link in &snapshot.links {
            for range in link.vlans.iter().filter(|range| range.forwards) {
                let untagged = if range.untagged { abi::VLAN_UNTAGGED } else { 0 };
                for id in range.first..=range.last {
                    if stacks.tables.vlans.len() == StackTables::MAX_VLANS {
                        return Self { overflows: true, ..stacks };
                    }
                    stacks.vlan(link.ifindex, id.into()).flags = abi::VLAN_FORWARDS | untagged;
                }
            }
        }
        stacks
    }

    fn vlan(&mut self, device: u32, id: u32) -> &mut vlan_use {
        self.tables.vlans.entry(vlan_key { device, id }).or_insert(vlan_use { upper: 0, flags: 0 })
    }

    fn add_tunnel(&mut self, snapshot: &Snapshot, link: &Link, vxlan: &Vxlan) {
        let is_usable = tunnel_obstacle(snapshot, link, vxlan).is_none()
            && self.tables.tunnels.len() < StackTables::MAX_TUNNELS;
        let Some(local) = vxlan.local.filter(|_| is_usable) else { return };
        let [first, end] = vxlan.source_ports;
        let [first, end] = if first < end { [first, end] } else { snapshot.sysctls.local_ports };
        let tunnel = abi::tunnel {
            local: bytemuck::cast(local.octets()),
            vni: (vxlan.vni << 8).to_be(),
            port: vxlan.port.to_be(),
            first_source_port: first,
            source_ports: end.saturating_sub(first),
            ttl: if vxlan.ttl == 0 { snapshot.sysctls.default_ttl } else { vxlan.ttl },
            checksums: vxlan.checksums.into(),
        };
        self.tables.tunnels.insert(link.ifindex, tunnel);
        if [0, vxlan.port].contains(&self.tunnel_port) {
            self.tunnel_port = vxlan.port;
            self.vlan(0, tunnel.vni).upper = link.ifindex;
        }
    }

    /// `link` and the devices above it that its frames can reach, without tunnels.
    pub fn above<'a>(&self, snapshot: &'a Snapshot, link: &'a Link) -> Vec<&'a Link> {
        let with_vlans = |link: &'a Link| {
            let devices = self.vlan_devices.get(&link.ifindex).into_iter().flatten();
            devices.filter_map(|&ifindex| snapshot.link(ifindex)).chain([link])
        };
        let bridges = with_vlans(link).filter_map(|link| snapshot.bridge_of(link));
        with_vlans(link).chain(bridges.flat_map(|(bridge, _)| with_vlans(bridge))).collect()
    }
}

/// The families that br_netfilter takes from `link`, if it is a bridge.
pub fn calls(snapshot: &Snapshot, link: &Link) -> PerFamily<bool> {
    let bridge = link.bridge().filter(|_| snapshot.firewall.sees_bridges());
    PerFamily::from_fn(|family| {
        bridge.is_some_and(|bridge| bridge.calls[family] || snapshot.sysctls.bridges_call[family])
    })
}

/// What keeps the fast path from going through `link` in either direction.
pub fn obstacle(snapshot: &Snapshot, link: &Link, reason: Reason) -> Option<Obstacle> {
    let it = |reason, what: &String| Obstacle::new(reason, format!("it {what}"));
    match &link.layer {
        Layer::Vlan(vlan) => vlan.unhandled.as_ref().map(|what| it(Reason::Vlan, what)),
        Layer::Vxlan(vxlan) => {
            vxlan.has_metadata.then(|| Obstacle::new(reason, "its packets carry metadata"))
        }
        Layer::Bridge(bridge) => bridge
            .unhandled
            .as_ref()
            .map(|what| it(Reason::BridgePort, what))
            .or_else(|| netfilter::of_bridge_hooks(&snapshot.firewall)),
        Layer::Other => None,
    }
}

/// The same for what `link` is a member of.
pub fn membership_obstacle(snapshot: &Snapshot, link: &Link, reason: Reason) -> Option<Obstacle> {
    let master = snapshot.link(link.master?);
    let name = master.map_or("another device", |master| &master.name);
    let Some((member, bridge)) = link.member.as_ref().zip(master) else {
        return Some(Obstacle::new(reason, format!("it is a member of {name}")));
    };
    let port = |what: &str| {
        Some(Obstacle::new(Reason::BridgePort, format!("as a port of {name}, it {what}")))
    };
    if let Some(obstacle) = obstacle(snapshot, bridge, reason) {
        let detail = format!("its bridge {name} is left to Linux: {}", obstacle.detail);
        return Some(Obstacle { detail, ..obstacle });
    }
    let passes_copies_on = bridge.has_upper_device
        || bridge.netfilter_ingress
        || bridge.master.is_some()
        || bridge.tc.foreign().next().is_some();
    match &member.unhandled {
        Some(what) => port(what),
        None if link.in_switch => port("may be switched in hardware"),
        None if !member.forwards => port("is not in the state forwarding"),
        None if bridge.promiscuous && passes_copies_on => {
            port("must copy all frames to what is stacked on that")
        }
        None => None,
    }
}

/// What keeps XDP from wrapping and unwrapping for `link`.
pub fn tunnel_obstacle(snapshot: &Snapshot, link: &Link, vxlan: &Vxlan) -> Option<Obstacle> {
    let is_own = |local| snapshot.addresses.iter().any(|&(address, _)| address == local);
    let is_twin = |other: &Link| {
        other.ifindex != link.ifindex
            && matches!(&other.layer, Layer::Vxlan(twin) if (twin.vni, twin.port) == (vxlan.vni, vxlan.port))
    };
    let sets_ttl = || snapshot.routes.quirks.values().any(|&quirk| quirk == Quirk::HopLimit);
    let detail = match &vxlan.unhandled {
        Some(what) => format!("it {what}"),
        None if vxlan.has_metadata => "its packets carry metadata".into(),
        None if link.master.is_some() => "it is a member of another device".into(),
        None if !vxlan.local.is_some_and(is_own) => {
            "its local address is not one of this host's IPv4 addresses".into()
        }
        None if snapshot.links.iter().any(is_twin) => "another device has its VNI and port".into(),
        None if vxlan.ttl == 0 && sets_ttl() => "a route may set its outer TTL".into(),
        None if snapshot.ipsec.guards_input => {
            "an IPsec policy may refuse its outer packets".into()
        }
        None if netfilter::meets_own_packets(&snapshot.firewall, Family::Ipv4) => {
            "netfilter must see its outer packets".into()
        }
        None => return None,
    };
    Some(
        Obstacle::new(Reason::Tunnel, detail)
            .remedy("--hook auto, which leaves the outer packet to Linux"),
    )
}
