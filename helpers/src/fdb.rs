//! The stations that bridges and VXLAN devices know, and the VLANs and tunnels that they are on.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use shunt_loader::{Maps, Result};

use crate::abi;
use crate::mirror::Mirror;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Station {
    /// The ifindex of a bridge or a VXLAN device.
    pub device: u32,
    pub mac: [u8; 6],
    pub vid: u16,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Whereabouts {
    /// This host.
    Local,
    /// Behind a bridge's port. One that ages has the jiffy at which Linux last saw it.
    Port {
        ifindex: u32,
        seen_at: Option<u64>,
    },
    Remote(Ipv4Addr),
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct StackTables {
    /// What finds a device by its tag or its VNI.
    pub vlans: BTreeMap<abi::vlan_key, abi::vlan_use>,
    /// By ifindex.
    pub tunnels: BTreeMap<u32, abi::tunnel>,
}

impl StackTables {
    /// Half of each map, so that the old entries and the new fit together.
    pub const MAX_VLANS: usize = abi::MAX_VLAN_USES as usize / 2;
    pub const MAX_TUNNELS: usize = abi::MAX_TUNNELS as usize;
}

pub struct FdbMirror {
    stations: Mirror<abi::station_key, abi::station>,
    vlans: Mirror<abi::vlan_key, abi::vlan_use>,
    tunnels: Mirror<u32, abi::tunnel>,
    /// A station has found no room.
    overflowed: bool,
}

impl FdbMirror {
    pub fn open(maps: &Maps) -> Result<Self> {
        Ok(Self {
            stations: Mirror::open(maps, "stations")?,
            vlans: Mirror::open(maps, "vlan_uses")?,
            tunnels: Mirror::open(maps, "tunnels")?,
            overflowed: false,
        })
    }

    pub fn replace(&mut self, tables: &StackTables) -> Result<()> {
        self.tunnels.replace(&tables.tunnels)?;
        self.vlans.replace(&tables.vlans)
    }

    /// `None` is a station that is gone, or that only Linux can serve, as it does one without room.
    pub fn update(&mut self, station: Station, whereabouts: Option<Whereabouts>) -> Result<()> {
        let key = station.into();
        match whereabouts {
            None => self.stations.remove(&key),
            Some(found) if self.stations.has_room_for(&key) => self.stations.set(key, found.into()),
            Some(_) => {
                self.overflowed = true;
                Ok(())
            }
        }
    }

    /// Forgets all stations but `listed`.
    pub fn keep_only(&mut self, listed: impl Iterator<Item = Station>) -> Result<()> {
        let listed: std::collections::BTreeSet<abi::station_key> = listed.map(Into::into).collect();
        self.overflowed = false;
        self.stations.retain(|key, _| listed.contains(key))
    }

    pub fn any_station_behind(&self, port: u32) -> Option<[u8; 6]> {
        let mut stations = self.stations.entries();
        stations.find(|(_, station)| station.place == port).map(|(key, _)| bytemuck::cast(key.mac))
    }

    /// Whether stations were left out, and the flood that caused it has ebbed.
    pub fn has_room_again(&self) -> bool {
        self.overflowed && self.stations.entries().len() < abi::MAX_STATIONS as usize / 2
    }
}

impl From<Station> for abi::station_key {
    fn from(Station { device, mac, vid }: Station) -> Self {
        Self { device, mac: bytemuck::cast(mac), vid }
    }
}

impl From<Whereabouts> for abi::station {
    fn from(whereabouts: Whereabouts) -> Self {
        let (kind, place, seen_at) = match whereabouts {
            Whereabouts::Local => (abi::STATION_LOCAL, 0, 0),
            Whereabouts::Port { ifindex, seen_at: Some(at) } => (abi::STATION_AGEING, ifindex, at),
            Whereabouts::Port { ifindex, seen_at: None } => (abi::STATION_FIXED, ifindex, 0),
            Whereabouts::Remote(at) => (abi::STATION_FIXED, bytemuck::cast(at.octets()), 0),
        };
        Self { seen_at, place, kind }
    }
}
