//! What makes a link part of a stack of devices.

use std::net::Ipv4Addr;

use crate::PerFamily;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Layer {
    #[default]
    Other,
    Bridge(Bridge),
    Vlan(Vlan),
    Vxlan(Vxlan),
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Bridge {
    pub filters_vlans: bool,
    /// The least time for which it keeps a silent station, in hundredths of a second.
    pub hold_time: u32,
    /// Its own switches for br_netfilter.
    pub calls: PerFamily<bool>,
    /// Completes "it ...".
    pub unhandled: Option<String>,
}

/// A bridge's port.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Member {
    pub forwards: bool,
    pub learns: bool,
    pub locked: bool,
    pub hairpin: bool,
    pub isolated: bool,
    pub unhandled: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct VlanRange {
    pub first: u16,
    pub last: u16,
    pub is_pvid: bool,
    pub untagged: bool,
    pub forwards: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Vlan {
    /// `None` if that is in another namespace, or the tag is not 802.1Q's.
    pub lower: Option<u32>,
    pub id: u16,
    pub unhandled: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Vxlan {
    pub vni: u32,
    pub port: u16,
    pub local: Option<Ipv4Addr>,
    /// From the first up to the second; the host's own range unless they rise.
    pub source_ports: [u16; 2],
    pub ttl: u8,
    pub checksums: bool,
    /// Its packets carry more than their frame.
    pub has_metadata: bool,
    /// What keeps XDP from doing its work.
    pub unhandled: Option<String>,
}
