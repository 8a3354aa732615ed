//! Wire formats: IP, TCP, and the ICMP errors that quote them.

mod checksum;
mod emit;
mod icmp;
mod options;
mod parse;

use std::net::{IpAddr, SocketAddr};

pub use emit::send;
pub use icmp::{Complaint, Report};
pub use options::{LARGEST_SCALE, Options, STAMPS_LENGTH, Stamps};
pub use parse::{Packet, parse};

use crate::seq::Seq;

pub const FIN: u8 = 0x01;
pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const PSH: u8 = 0x08;
pub const ACK: u8 = 0x10;

const TCP: u8 = 6;
const IPV4_LENGTH: usize = 20;
const IPV6_LENGTH: usize = 40;
const TCP_LENGTH: usize = 20;
/// Linux's `tcp_min_snd_mss`. Less would let a peer make us send mostly headers.
const SMALLEST_MSS: u16 = 48;

/// Both addresses are of one family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuple {
    pub local: IpAddr,
    pub remote: IpAddr,
    pub local_port: u16,
    pub remote_port: u16,
}

impl Tuple {
    pub fn new(local: SocketAddr, remote: SocketAddr) -> Self {
        Self {
            local: local.ip(),
            remote: remote.ip(),
            local_port: local.port(),
            remote_port: remote.port(),
        }
    }

    pub fn local_address(&self) -> SocketAddr {
        SocketAddr::new(self.local, self.local_port)
    }

    pub fn remote_address(&self) -> SocketAddr {
        SocketAddr::new(self.remote, self.remote_port)
    }

    pub fn mss_for(&self, mtu: u16) -> u16 {
        mtu.saturating_sub((self.ip_length() + TCP_LENGTH) as u16).max(SMALLEST_MSS)
    }

    /// What every host must take: assumed without the option, and the floor for path MTU discovery.
    pub fn default_mss(&self) -> u16 {
        self.mss_for(if self.local.is_ipv4() { 576 } else { 1280 })
    }

    pub fn offered_mss(&self, offer: &Options) -> u16 {
        offer.mss.filter(|&mss| mss != 0).map_or(self.default_mss(), |mss| mss.max(SMALLEST_MSS))
    }

    #[inline]
    fn ip_length(&self) -> usize {
        if self.local.is_ipv4() { IPV4_LENGTH } else { IPV6_LENGTH }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Header {
    pub seq: Seq,
    pub ack: Seq,
    pub flags: u8,
    pub window: u16,
    pub options: Options,
}

impl Header {
    pub fn has(&self, flags: u8) -> bool {
        self.flags & flags != 0
    }
}

pub struct Segment<'a> {
    pub tuple: Tuple,
    pub header: Header,
    pub payload: &'a [u8],
}

impl Segment<'_> {
    #[inline]
    pub fn end(&self) -> Seq {
        let header = &self.header;
        header.seq
            + self.payload.len() as u32
            + u32::from(header.has(SYN))
            + u32::from(header.has(FIN))
    }

    /// Whether it asks for a new connection.
    pub fn is_opening(&self) -> bool {
        self.header.flags & (SYN | ACK | RST | FIN) == SYN
    }
}

#[inline]
fn bytes_at<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

#[inline]
fn u16_at(bytes: &[u8], at: usize) -> Option<u16> {
    bytes_at(bytes, at).map(u16::from_be_bytes)
}

#[inline]
fn seq_at(bytes: &[u8], at: usize) -> Option<Seq> {
    bytes_at(bytes, at).map(u32::from_be_bytes).map(Seq)
}
