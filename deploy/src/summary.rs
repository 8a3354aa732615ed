//! A frame in a few words.

use std::net::{IpAddr, SocketAddr};

use etherparse::{LaxNetSlice, LaxSlicedPacket, TransportSlice};

pub fn summary(frame: &[u8]) -> String {
    let Ok(packet) = LaxSlicedPacket::from_ethernet(frame) else { return "a runt".into() };
    let (from, to, protocol): (IpAddr, IpAddr, _) = match &packet.net {
        Some(LaxNetSlice::Ipv4(ip)) => (
            ip.header().source_addr().into(),
            ip.header().destination_addr().into(),
            ip.payload().ip_number,
        ),
        Some(LaxNetSlice::Ipv6(ip)) => (
            ip.header().source_addr().into(),
            ip.header().destination_addr().into(),
            ip.payload().ip_number,
        ),
        _ => return format!("ethertype 0x{}", hex::encode(&frame[12..14])),
    };
    let name = protocol.keyword_str().map_or(format!("protocol {}", protocol.0), str::to_lowercase);
    let (source, destination) = match &packet.transport {
        Some(TransportSlice::Tcp(tcp)) => (tcp.source_port(), tcp.destination_port()),
        Some(TransportSlice::Udp(udp)) => (udp.source_port(), udp.destination_port()),
        _ => return format!("{name} {from} > {to}"),
    };
    format!("{name} {} > {}", SocketAddr::new(from, source), SocketAddr::new(to, destination))
}
