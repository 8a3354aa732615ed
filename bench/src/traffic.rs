//! The frames that circle, and the routes that they take.

use std::net::{Ipv4Addr, Ipv6Addr};

use anyhow::Result;
use clap::ValueEnum;
use etherparse::PacketBuilder;
use serde::Serialize;

use crate::abi::FRAME_SIZE;

pub const SENDER_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];
pub const INGRESS_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
pub const GATEWAY_MAC: [u8; 6] = [2, 0, 0, 0, 1, 2];
pub const TTL: u8 = 64;
pub const MAX_PREFIXES: u32 = 60_000;

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Family {
    Ipv4,
    Ipv6,
}

impl Family {
    pub fn name(self) -> &'static str {
        if self == Self::Ipv4 { "IPv4" } else { "IPv6" }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Traffic {
    pub family: Family,
    pub flows: u32,
    pub first_prefix: u32,
    pub prefixes: u32,
}

fn ipv4_prefix(index: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(Ipv4Addr::new(10, 2, 0, 0).to_bits() + (index << 8))
}

fn ipv6_prefix(index: u32) -> Ipv6Addr {
    Ipv6Addr::new(0x2001, 0xdb8, 2 + index as u16, 0, 0, 0, 0, 0)
}

/// The `ip` command that routes prefix number `index` to the tester.
pub fn route(family: Family, index: u32) -> String {
    match family {
        Family::Ipv4 => format!("route add {}/24 via 10.0.1.2", ipv4_prefix(index)),
        Family::Ipv6 => format!("route add {}/48 via 2001:db8:1::2", ipv6_prefix(index)),
    }
}

impl Traffic {
    /// The first flow's frame, from which the tester derives the others.
    pub fn frame(&self) -> Result<[u8; FRAME_SIZE as usize]> {
        let ethernet = PacketBuilder::ethernet2(SENDER_MAC, INGRESS_MAC);
        let ip = match self.family {
            Family::Ipv4 => {
                let to = ipv4_prefix(self.first_prefix).to_bits() + 1;
                ethernet.ipv4([10, 0, 0, 2], to.to_be_bytes(), TTL)
            }
            Family::Ipv6 => {
                let from = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 2);
                let to = ipv6_prefix(self.first_prefix).to_bits() + 1;
                ethernet.ipv6(from.octets(), to.to_be_bytes(), TTL)
            }
        };
        let udp = ip.udp(1024, 9);
        let mut frame = [0; FRAME_SIZE as usize];
        let payload = vec![0; frame.len() - udp.size(0)];
        udp.write(&mut &mut frame[..], &payload)?;
        if self.family == Family::Ipv4 {
            // No UDP checksum, which IPv4 allows, so the tester need not keep it right.
            frame[40..42].fill(0);
        }
        Ok(frame)
    }
}
