//! Writes a segment straight into the wire's memory.

use std::net::IpAddr;

use super::{Header, IPV4_LENGTH, RST, TCP, TCP_LENGTH, Tuple, checksum};
use crate::{Stats, Wire};

const HOP_LIMIT: u8 = 64;
const DONT_FRAGMENT: u8 = 0x40;

/// Sends `header` and `length` bytes that `payload` fills in. False if the wire has no room.
#[inline]
pub fn send(
    wire: &mut impl Wire,
    stats: &mut Stats,
    tuple: &Tuple,
    header: &Header,
    length: usize,
    payload: impl FnOnce(&mut [u8]),
) -> bool {
    let header_length = TCP_LENGTH + header.options.length();
    let is_sent = wire.send(
        tuple.local,
        tuple.remote,
        tuple.ip_length() + header_length + length,
        |packet| {
            let (ip, tcp) = packet.split_at_mut(tuple.ip_length());
            write_ip(ip, tuple, tcp.len());
            if length > 0 {
                payload(&mut tcp[header_length..]);
            }
            write_tcp(tcp, tuple, header, header_length);
        },
    );
    stats.segments_out += u64::from(is_sent);
    stats.resets_sent += u64::from(is_sent && header.has(RST));
    is_sent
}

#[inline]
fn write_ip(ip: &mut [u8], tuple: &Tuple, length: usize) {
    match (tuple.local, tuple.remote) {
        (IpAddr::V4(source), IpAddr::V4(destination)) => {
            let [high, low] = ((IPV4_LENGTH + length) as u16).to_be_bytes();
            // A packet that is never fragmented needs no identification (RFC 6864).
            let start = [0x45, 0, high, low, 0, 0, DONT_FRAGMENT, 0, HOP_LIMIT, TCP, 0, 0];
            let (source, destination) = (source.octets(), destination.octets());
            let sum = checksum::sum(&start) + checksum::sum(&source) + checksum::sum(&destination);
            ip[..12].copy_from_slice(&start);
            ip[10..12].copy_from_slice(&checksum::finish(sum));
            ip[12..16].copy_from_slice(&source);
            ip[16..20].copy_from_slice(&destination);
        }
        (IpAddr::V6(source), IpAddr::V6(destination)) => {
            let [high, low] = (length as u16).to_be_bytes();
            ip[..8].copy_from_slice(&[0x60, 0, 0, 0, high, low, TCP, HOP_LIMIT]);
            ip[8..24].copy_from_slice(&source.octets());
            ip[24..40].copy_from_slice(&destination.octets());
        }
        _ => debug_assert!(false, "a tuple has one family"),
    }
}

#[inline]
fn write_tcp(tcp: &mut [u8], tuple: &Tuple, header: &Header, header_length: usize) {
    let words = [
        u32::from(tuple.local_port) << 16 | u32::from(tuple.remote_port),
        header.seq.0,
        header.ack.0,
        (header_length as u32 / 4) << 28 | u32::from(header.flags) << 16 | u32::from(header.window),
        0,
    ];
    tcp[..TCP_LENGTH].copy_from_slice(words.map(u32::to_be_bytes).as_flattened());
    header.options.emit(&mut tcp[TCP_LENGTH..header_length]);
    let sum = checksum::pseudo_header(tuple.local, tuple.remote, TCP, tcp.len())
        + words.map(|word| u64::from(word.to_be())).iter().sum::<u64>()
        + checksum::sum(&tcp[TCP_LENGTH..]);
    tcp[16..18].copy_from_slice(&checksum::finish(sum));
}
