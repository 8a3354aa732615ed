//! Addresses as the BPF lookups spell them.

use std::net::IpAddr;

use bytemuck::Zeroable;
use ipnet::IpNet;

use crate::abi;

const AF_INET: u32 = 2;
const AF_INET6: u32 = 10;

/// A neighbour, or without an address whoever is on the link.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hop {
    pub ifindex: u32,
    pub address: Option<IpAddr>,
}

impl From<Hop> for abi::hop_key {
    fn from(hop: Hop) -> Self {
        Self { ifindex: hop.ifindex, address: hop.address.map_or(Zeroable::zeroed(), Into::into) }
    }
}

impl From<IpAddr> for abi::address {
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(v4) => {
                Self { family: AF_INET, words: [bytemuck::cast(v4.octets()), 0, 0, 0] }
            }
            IpAddr::V6(v6) => Self { family: AF_INET6, words: bytemuck::cast(v6.octets()) },
        }
    }
}

impl From<IpNet> for abi::prefix_key {
    fn from(prefix: IpNet) -> Self {
        Self { bits: u32::BITS + u32::from(prefix.prefix_len()), address: prefix.network().into() }
    }
}
