//! Reads and checks a packet that came in.

use std::net::IpAddr;

use super::{Header, IPV4_LENGTH, IPV6_LENGTH, Options, Report, Segment, TCP, TCP_LENGTH, Tuple};
use super::{bytes_at, checksum, icmp, seq_at, u16_at};

const HOP_BY_HOP: u8 = 0;
const DESTINATION_OPTIONS: u8 = 60;
const MORE_FRAGMENTS_AND_OFFSET: u16 = 0x3fff;

pub enum Packet<'a> {
    Segment(Segment<'a>),
    Report(Report),
}

/// An IP header that is no fragment's.
pub(super) struct Ip {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub protocol: u8,
    pub header_length: usize,
    pub total_length: usize,
}

impl Ip {
    #[inline]
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        match bytes.first()? >> 4 {
            4 => Self::parse_v4(bytes),
            6 => Self::parse_v6(bytes),
            _ => None,
        }
    }

    #[inline]
    fn parse_v4(bytes: &[u8]) -> Option<Self> {
        let header: &[u8; IPV4_LENGTH] = bytes.first_chunk()?;
        let ip = Self {
            source: bytes_at::<4>(header, 12)?.into(),
            destination: bytes_at::<4>(header, 16)?.into(),
            protocol: header[9],
            header_length: usize::from(header[0] & 0xf) * 4,
            total_length: u16_at(header, 2)?.into(),
        };
        (ip.header_length >= IPV4_LENGTH && u16_at(header, 6)? & MORE_FRAGMENTS_AND_OFFSET == 0)
            .then_some(ip)
    }

    fn parse_v6(bytes: &[u8]) -> Option<Self> {
        let (mut protocol, mut header_length) = (*bytes.get(6)?, IPV6_LENGTH);
        while matches!(protocol, HOP_BY_HOP | DESTINATION_OPTIONS) {
            let [next, length] = bytes_at(bytes, header_length)?;
            protocol = next;
            header_length += (usize::from(length) + 1) * 8;
        }
        Some(Self {
            source: bytes_at::<16>(bytes, 8)?.into(),
            destination: bytes_at::<16>(bytes, 24)?.into(),
            protocol,
            header_length,
            total_length: IPV6_LENGTH + usize::from(u16_at(bytes, 4)?),
        })
    }

    #[inline]
    pub fn pseudo_header(&self, length: usize) -> u64 {
        checksum::pseudo_header(self.source, self.destination, self.protocol, length)
    }
}

/// `None` for all that is malformed, of no use to TCP, or must not be answered.
#[inline]
pub fn parse(bytes: &[u8], takes_unfinished_checksums: bool) -> Option<Packet<'_>> {
    let ip = Ip::parse(bytes)?;
    let (header, body) = bytes.get(..ip.total_length)?.split_at_checked(ip.header_length)?;
    if ip.source.is_ipv4() && !checksum::is_valid(checksum::sum(header)) {
        return None;
    }
    if ip.protocol != TCP {
        return icmp::parse(&ip, body).map(Packet::Report);
    }
    let fixed: &[u8; TCP_LENGTH] = body.first_chunk()?;
    let pseudo_header = ip.pseudo_header(body.len());
    let is_intact = (takes_unfinished_checksums
        && bytes_at(fixed, 16)? == checksum::fold(pseudo_header))
        || checksum::is_valid(pseudo_header + checksum::sum(body));
    if !is_intact || !is_remote_host(ip.source) || is_group(ip.destination) {
        return None;
    }
    let (header, payload) = body.split_at_checked(usize::from(fixed[12] >> 4) * 4)?;
    Some(Packet::Segment(Segment {
        tuple: Tuple {
            local: ip.destination,
            remote: ip.source,
            local_port: u16_at(fixed, 2)?,
            remote_port: u16_at(fixed, 0)?,
        },
        header: Header {
            seq: seq_at(fixed, 4)?,
            ack: seq_at(fixed, 8)?,
            flags: fixed[13],
            window: u16_at(fixed, 14)?,
            options: Options::parse(header.get(TCP_LENGTH..)?),
        },
        payload,
    }))
}

#[inline]
fn is_group(address: IpAddr) -> bool {
    address.is_multicast()
        || address.is_unspecified()
        || matches!(address, IpAddr::V4(v4) if v4.is_broadcast())
}

#[inline]
fn is_remote_host(address: IpAddr) -> bool {
    let is_mapped = matches!(address, IpAddr::V6(v6) if v6.to_ipv4_mapped().is_some());
    !is_group(address) && !address.is_loopback() && !is_mapped
}
