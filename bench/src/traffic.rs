//! The frames that circle, and the routes that they take.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddrV4};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use etherparse::PacketBuilder;
use etherparse::TcpOptionElement::{MaximumSegmentSize, Noop, WindowScale};
use serde::Serialize;

use crate::abi::{FRAME_SIZE, HOSTS_IN_PREFIX};

pub const SENDER_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];
pub const INGRESS_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
pub const GATEWAY_MAC: [u8; 6] = [2, 0, 0, 0, 1, 2];
pub const TTL: u8 = 64;
pub const MSS: u16 = 1460;
pub const MAX_PREFIXES: u32 = 60_000;
/// Ethernet, IPv4 and TCP.
const TCP_HEADERS: usize = 14 + 20 + 20;

pub type Frame = [u8; FRAME_SIZE as usize];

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

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Transport {
    Udp,
    Tcp,
    /// An MSS, a NOP and a window scale in every segment.
    TcpWithOptions,
}

/// A frame's place in its connection. For UDP all three look the same.
#[derive(Debug, Clone, Copy)]
pub enum Segment {
    Opening,
    Answer,
    Data,
}

#[derive(Debug, Clone, Copy)]
pub struct Traffic {
    pub family: Family,
    pub transport: Transport,
    pub flows: u32,
    pub first_prefix: u32,
    pub prefixes: u32,
}

pub fn written(mac: [u8; 6]) -> String {
    mac.map(|octet| format!("{octet:02x}")).join(":")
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
    pub const USUAL: Self = Self {
        family: Family::Ipv4,
        transport: Transport::Udp,
        flows: 1024,
        first_prefix: 0,
        prefixes: 50,
    };

    /// The first flow's frame, from which the tester derives the others.
    pub fn frame(&self) -> Result<Frame> {
        let (from, to) = self.ends(0);
        if self.family == Family::Ipv4 {
            return ipv4_frame(INGRESS_MAC, from, to, self.transport, Segment::Data);
        }
        ensure!(self.transport == Transport::Udp, "the tester has TCP over IPv4 only");
        let source = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 2);
        let destination = ipv6_prefix(self.first_prefix).to_bits() + 1;
        let udp = PacketBuilder::ethernet2(SENDER_MAC, INGRESS_MAC)
            .ipv6(source.octets(), destination.to_be_bytes(), TTL)
            .udp(from.port(), to.port());
        let mut frame = [0; FRAME_SIZE as usize];
        let payload = vec![0; frame.len() - udp.size(0)];
        udp.write(&mut &mut frame[..], &payload)?;
        Ok(frame)
    }

    /// The source and destination that the tester's `choose_flow` gives an IPv4 flow.
    pub fn ends(&self, flow: u32) -> (SocketAddrV4, SocketAddrV4) {
        let (prefix, rest) = (flow % self.prefixes, flow / self.prefixes);
        let (host, port) = (rest % HOSTS_IN_PREFIX, rest / HOSTS_IN_PREFIX);
        let to = ipv4_prefix(self.first_prefix + prefix).to_bits() + 1 + host;
        (
            SocketAddrV4::new(Ipv4Addr::new(10, 0, 0, 2), 1024u16.wrapping_add(port as u16)),
            SocketAddrV4::new(to.into(), 9),
        )
    }
}

/// Even a SYN is filled up with data, since the tester knows its frames by their size.
pub fn ipv4_frame(
    next_hop: [u8; 6],
    from: SocketAddrV4,
    to: SocketAddrV4,
    transport: Transport,
    segment: Segment,
) -> Result<Frame> {
    let ip = PacketBuilder::ethernet2(SENDER_MAC, next_hop).ipv4(
        from.ip().octets(),
        to.ip().octets(),
        TTL,
    );
    let mut frame = [0; FRAME_SIZE as usize];
    if transport == Transport::Udp {
        let udp = ip.udp(from.port(), to.port());
        let payload = vec![0; frame.len() - udp.size(0)];
        udp.write(&mut &mut frame[..], &payload)?;
        // No UDP checksum, which IPv4 allows, so the tester need not keep it right.
        frame[40..42].fill(0);
        return Ok(frame);
    }
    let payload = [0; FRAME_SIZE as usize - TCP_HEADERS];
    let after_syn = 1 + payload.len() as u32;
    let tcp = |sequence| ip.tcp(from.port(), to.port(), sequence, u16::MAX);
    let tcp = match segment {
        Segment::Opening => tcp(0).syn(),
        Segment::Answer => tcp(0).syn().ack(after_syn),
        Segment::Data => tcp(after_syn).ack(after_syn).psh(),
    };
    let options = [MaximumSegmentSize(MSS), Noop, WindowScale(7)];
    let tcp = tcp.options(if transport == Transport::TcpWithOptions { &options } else { &[] })?;
    let room = frame.len() - tcp.size(0);
    tcp.write(&mut &mut frame[..], &payload[..room])?;
    Ok(frame)
}
