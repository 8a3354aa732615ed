//! The frames that circle.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddrV4};

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use etherparse::TcpOptionElement::{MaximumSegmentSize, Noop, WindowScale};
use etherparse::{NetHeaders, PacketBuilder, PacketHeaders, TransportHeader};
use serde::Serialize;

use crate::abi::{HEAD_SIZE, HOSTS_IN_PREFIX};
use crate::routes::{ipv4_prefix, ipv6_prefix};
use crate::size::Size;

pub const SENDER_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];
pub const INGRESS_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
pub const GATEWAY_MAC: [u8; 6] = [2, 0, 0, 0, 1, 2];
pub const TTL: u8 = 64;
pub const MSS: u16 = 1460;
pub const MAX_FLOWS: u32 = 10_000_000;
/// Ethernet, IPv4 and TCP.
const TCP_HEADERS: usize = 14 + 20 + 20;
const SENDER: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 2);
/// Many sources lie in 10.128.0.0/9, where the router has no address.
const FIRST_OF_MANY: Ipv4Addr = Ipv4Addr::new(10, 128, 0, 0);
const SOURCE_BITS: u32 = 0x7f_ffff;

pub type Frame = Vec<u8>;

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

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    Udp,
    Tcp,
    /// An MSS, a NOP and a window scale in every segment.
    #[value(skip)]
    TcpWithOptions,
}

/// A frame's place in its connection. For UDP all three look the same.
#[derive(Debug, Clone, Copy)]
pub enum Segment {
    Opening,
    Answer,
    Data,
}

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Sources {
    /// Flows to one destination differ in their ports
    One,
    /// Each flow also has a source address of its own
    Many,
}

#[derive(Debug, Clone, Copy)]
pub struct Traffic {
    pub family: Family,
    pub transport: Transport,
    pub size: Size,
    pub flows: u32,
    pub sources: Sources,
    pub first_prefix: u32,
    pub prefixes: u32,
    /// How many routes lie from one of those prefixes to the next.
    pub stride: u32,
    /// Else each prefix has up to 250 destinations.
    pub has_one_host: bool,
}

pub fn written(mac: [u8; 6]) -> String {
    mac.map(|octet| format!("{octet:02x}")).join(":")
}

impl Traffic {
    pub const USUAL: Self = Self {
        family: Family::Ipv4,
        transport: Transport::Udp,
        size: Size::LEAST,
        flows: 1024,
        sources: Sources::One,
        first_prefix: 0,
        prefixes: 50,
        stride: 1,
        has_one_host: false,
    };

    /// The first flow's frame, from which the tester derives the others.
    pub fn frame(&self, length: u32) -> Result<Frame> {
        let (from, to) = self.ends(0);
        if self.family == Family::Ipv4 {
            return long_frame(INGRESS_MAC, (from, to), self.transport, Segment::Data, length);
        }
        ensure!(self.transport == Transport::Udp, "the tester has TCP over IPv4 only");
        let source = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 2);
        let destination = ipv6_prefix(self.first_prefix).to_bits() + 1;
        let udp = PacketBuilder::ethernet2(SENDER_MAC, INGRESS_MAC)
            .ipv6(source.octets(), destination.to_be_bytes(), TTL)
            .udp(from.port(), to.port());
        let (payload, mut frame) = (vec![0; length as usize - udp.size(0)], Vec::new());
        udp.write(&mut frame, &payload)?;
        Ok(frame)
    }

    pub fn source_bits(&self) -> u32 {
        if self.sources == Sources::Many { SOURCE_BITS } else { 0 }
    }

    /// The source and destination that the tester's `choose_flow` gives an IPv4 flow.
    pub fn ends(&self, flow: u32) -> (SocketAddrV4, SocketAddrV4) {
        let hosts = if self.has_one_host { 1 } else { HOSTS_IN_PREFIX };
        let (prefix, rest) = (flow % self.prefixes * self.stride, flow / self.prefixes);
        let first = if self.sources == Sources::Many { FIRST_OF_MANY } else { SENDER };
        let from = first.to_bits() + (flow & self.source_bits());
        let to = ipv4_prefix(self.first_prefix + prefix).to_bits() + 1 + rest % hosts;
        (
            SocketAddrV4::new(from.into(), 1024u16.wrapping_add((rest / hosts) as u16)),
            SocketAddrV4::new(to.into(), 9),
        )
    }
}

/// One of the least size.
pub fn ipv4_frame(
    next_hop: [u8; 6],
    from: SocketAddrV4,
    to: SocketAddrV4,
    transport: Transport,
    segment: Segment,
) -> Result<Frame> {
    long_frame(next_hop, (from, to), transport, segment, HEAD_SIZE)
}

/// Even a SYN is filled up with data, since the tester knows its frames by their size.
pub fn long_frame(
    next_hop: [u8; 6],
    (from, to): (SocketAddrV4, SocketAddrV4),
    transport: Transport,
    segment: Segment,
    length: u32,
) -> Result<Frame> {
    let ip = PacketBuilder::ethernet2(SENDER_MAC, next_hop).ipv4(
        from.ip().octets(),
        to.ip().octets(),
        TTL,
    );
    let (zeros, mut frame) = (vec![0; length as usize], Vec::new());
    if transport == Transport::Udp {
        let udp = ip.udp(from.port(), to.port());
        let payload = &zeros[udp.size(0)..];
        udp.write(&mut frame, payload)?;
        // No UDP checksum, which IPv4 allows, so the tester need not keep it right.
        frame[40..42].fill(0);
        return Ok(frame);
    }
    let after_syn = 1 + HEAD_SIZE - TCP_HEADERS as u32;
    let tcp = |sequence| ip.tcp(from.port(), to.port(), sequence, u16::MAX);
    let tcp = match segment {
        Segment::Opening => tcp(0).syn(),
        Segment::Answer => tcp(0).syn().ack(after_syn),
        Segment::Data => tcp(after_syn).ack(after_syn).psh(),
    };
    let options = [MaximumSegmentSize(MSS), Noop, WindowScale(7)];
    let tcp = tcp.options(if transport == Transport::TcpWithOptions { &options } else { &[] })?;
    let payload = &zeros[tcp.size(0)..];
    tcp.write(&mut frame, payload)?;
    Ok(frame)
}

/// Fails unless `frame` is TCP or UDP whose lengths and checksums are right.
pub fn check(frame: &[u8]) -> Result<()> {
    use {NetHeaders::*, TransportHeader::*};
    let PacketHeaders { net, transport, payload, .. } = PacketHeaders::from_ethernet_slice(frame)?;
    let payload = payload.slice();
    if let Some(Ipv4(ip, _)) = &net {
        ensure!(ip.header_checksum == ip.calc_header_checksum(), "a wrong IPv4 checksum");
    }
    let (found, right) = match (&net, &transport) {
        (Some(Ipv4(..)), Some(Udp(udp))) => (udp.checksum, 0),
        (Some(Ipv4(ip, _)), Some(Tcp(tcp))) => (tcp.checksum, tcp.calc_checksum_ipv4(ip, payload)?),
        (Some(Ipv6(ip, _)), Some(Udp(udp))) => (udp.checksum, udp.calc_checksum_ipv6(ip, payload)?),
        _ => bail!("another protocol"),
    };
    // Ones' complement has two zeros.
    ensure!(found % 0xffff == right % 0xffff, "a wrong transport checksum");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_check_notices_a_changed_address() -> Result<()> {
        use {Family::*, Transport::*};
        for (family, transport) in [(Ipv4, Udp), (Ipv4, Tcp), (Ipv6, Udp)] {
            let mut frame = Traffic { family, transport, ..Traffic::USUAL }.frame(576)?;
            check(&frame)?;
            frame[30] ^= 1;
            assert!(check(&frame).is_err());
        }
        Ok(())
    }
}
