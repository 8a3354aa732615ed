//! Between `struct flow_key` and addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub const PROTOCOLS: [(&str, u8); 7] = [
    ("icmp", 1),
    ("tcp", TCP),
    ("udp", UDP),
    ("gre", 47),
    ("esp", 50),
    ("icmpv6", 58),
    ("sctp", 132),
];

/// The mask of a whole address, of either version.
pub const WHOLE: [u32; 4] = [u32::MAX; 4];

pub fn address(words: [u32; 4], version: u8) -> IpAddr {
    match version {
        4 => Ipv4Addr::from(words[0].to_ne_bytes()).into(),
        _ => Ipv6Addr::from(bytemuck::cast::<_, [u8; 16]>(words)).into(),
    }
}

pub fn words(address: IpAddr) -> [u32; 4] {
    match address {
        IpAddr::V4(address) => [u32::from_ne_bytes(address.octets()), 0, 0, 0],
        IpAddr::V6(address) => bytemuck::cast(address.octets()),
    }
}

/// The first `length` bits.
pub fn mask(length: u8) -> [u32; 4] {
    bytemuck::cast((!u128::MAX.checked_shr(length.into()).unwrap_or(0)).to_be_bytes())
}

/// The prefix of `length` bits that has `address`, or the address alone if that is shorter.
pub fn prefix(address: IpAddr, length: u8) -> IpNet {
    IpNet::new(address, length).map_or(address.into(), |prefix| prefix.trunc())
}

/// A bare address for one host, and CIDR otherwise.
pub fn written(prefix: IpNet) -> String {
    if prefix.prefix_len() == prefix.max_prefix_len() {
        prefix.addr().to_string()
    } else {
        prefix.to_string()
    }
}

pub fn protocol_name(protocol: u8) -> String {
    let known = PROTOCOLS.iter().find(|(_, number)| *number == protocol);
    known.map_or(format!("proto {protocol}"), |(name, _)| (*name).into())
}
