//! Packets, built and parsed by smoltcp so that the stack's own code is not its judge.

use std::net::{IpAddr, SocketAddr};

use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    IpProtocol, IpRepr, Ipv4Packet, Ipv6Packet, TcpOption, TcpPacket, TcpSeqNumber,
};

pub const FIN: u8 = 0x01;
pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const ACK: u8 = 0x10;

#[derive(Clone, Debug)]
pub struct Segment {
    pub from: SocketAddr,
    pub to: SocketAddr,
    pub flags: u8,
    pub seq: u32,
    pub ack: u32,
    pub window: u16,
    pub mss: Option<u16>,
    pub scale: Option<u8>,
    pub sack_permitted: bool,
    pub sacks: Vec<(u32, u32)>,
    /// The value and the echo.
    pub timestamp: Option<(u32, u32)>,
    pub payload: Vec<u8>,
}

/// A client's address and a server's.
pub fn addresses(is_ipv6: bool) -> [SocketAddr; 2] {
    let texts = match is_ipv6 {
        true => ["[2001:db8::1]:40000", "[2001:db8::2]:80"],
        false => ["192.0.2.1:40000", "192.0.2.2:80"],
    };
    texts.map(|text| text.parse().expect("an address"))
}

impl Segment {
    pub fn new(from: SocketAddr, to: SocketAddr) -> Self {
        Self {
            from,
            to,
            flags: 0,
            seq: 0,
            ack: 0,
            window: u16::MAX,
            mss: None,
            scale: None,
            sack_permitted: false,
            sacks: Vec::new(),
            timestamp: None,
            payload: Vec::new(),
        }
    }

    pub fn has(&self, flags: u8) -> bool {
        self.flags & flags != 0
    }

    /// The sequence number after the payload, and after a SYN or FIN.
    pub fn end(&self) -> u32 {
        self.seq.wrapping_add(self.payload.len() as u32 + (self.flags & (SYN | FIN)).count_ones())
    }

    pub fn bytes(&self) -> Vec<u8> {
        let blocks = [0, 1, 2].map(|index| self.sacks.get(index).copied());
        let options = [
            self.mss.map(TcpOption::MaxSegmentSize),
            self.scale.map(TcpOption::WindowScale),
            self.sack_permitted.then_some(TcpOption::SackPermitted),
            self.timestamp.map(|(tsval, tsecr)| TcpOption::TimeStamp { tsval, tsecr }),
            blocks[0].map(|_| TcpOption::SackRange(blocks)),
        ];
        let mut bytes = vec![0; 20];
        for option in options.into_iter().flatten() {
            let start = bytes.len();
            if start + option.buffer_len() <= 60 {
                bytes.resize(start + option.buffer_len(), 0);
                option.emit(&mut bytes[start..]);
            }
        }
        let length = bytes.len().next_multiple_of(4);
        bytes.resize(length, 0);
        bytes[13] = self.flags;
        let mut tcp = TcpPacket::new_unchecked(&mut bytes);
        tcp.set_src_port(self.from.port());
        tcp.set_dst_port(self.to.port());
        tcp.set_seq_number(TcpSeqNumber(self.seq as i32));
        tcp.set_ack_number(TcpSeqNumber(self.ack as i32));
        tcp.set_header_len(length as u8);
        tcp.set_window_len(self.window);
        bytes.extend(&self.payload);
        wrap(self.from.ip(), self.to.ip(), IpProtocol::Tcp, &bytes)
    }

    pub fn parse(packet: &[u8]) -> Self {
        let (from, to, body): (IpAddr, IpAddr, _) = if is_ipv6(packet) {
            let ip = Ipv6Packet::new_checked(packet).expect("an IPv6 header");
            assert_eq!((ip.next_header(), ip.total_len()), (IpProtocol::Tcp, packet.len()));
            assert!(ip.hop_limit() > 0);
            (ip.src_addr().into(), ip.dst_addr().into(), ip.payload())
        } else {
            let ip = Ipv4Packet::new_checked(packet).expect("an IPv4 header");
            assert_eq!((ip.next_header(), ip.total_len().into()), (IpProtocol::Tcp, packet.len()));
            assert!(
                ip.version() == 4
                    && ip.hop_limit() > 0
                    && !ip.more_frags()
                    && ip.frag_offset() == 0
            );
            (ip.src_addr().into(), ip.dst_addr().into(), ip.payload())
        };
        let tcp = TcpPacket::new_checked(body).expect("a TCP header");
        let mut segment = Self {
            flags: body[13],
            seq: tcp.seq_number().0 as u32,
            ack: tcp.ack_number().0 as u32,
            window: tcp.window_len(),
            payload: tcp.payload().to_vec(),
            ..Self::new((from, tcp.src_port()).into(), (to, tcp.dst_port()).into())
        };
        let mut options = tcp.options();
        while !options.is_empty() {
            let (rest, option) = TcpOption::parse(options).expect("an option");
            match option {
                TcpOption::EndOfList => break,
                TcpOption::NoOperation => {}
                TcpOption::MaxSegmentSize(mss) => segment.mss = Some(mss),
                TcpOption::WindowScale(scale) => segment.scale = Some(scale),
                TcpOption::SackPermitted => segment.sack_permitted = true,
                TcpOption::SackRange(blocks) => segment.sacks.extend(blocks.iter().flatten()),
                TcpOption::TimeStamp { tsval, tsecr } => segment.timestamp = Some((tsval, tsecr)),
                TcpOption::Unknown { kind, .. } => panic!("an option of kind {kind}"),
            }
            options = rest;
        }
        segment
    }

    /// Also checks what must hold for every packet that the stack sends.
    pub fn parse_strictly(packet: &[u8]) -> Self {
        let segment = Self::parse(packet);
        let (header, body) = packet.split_at(header_length(packet));
        assert!(is_ipv6(packet) || sum(0, header) == 0xffff, "IP checksum: {segment:?}");
        assert_eq!(sum(pseudo_sum(packet), body), 0xffff, "checksum: {segment:?}");
        assert_eq!((body[12] & 0x0f, body[13] & 0xe0), (0, 0), "stale bits: {segment:?}");
        assert!((segment.flags & (SYN | FIN | RST)).count_ones() <= 1, "{segment:?}");
        assert!(segment.has(SYN | RST | ACK), "{segment:?}");
        let negotiates = segment.mss.is_some() || segment.scale.is_some() || segment.sack_permitted;
        assert!(segment.has(SYN) || !negotiates, "{segment:?}");
        assert!(segment.scale <= Some(14), "{segment:?}");
        for &(left, right) in &segment.sacks {
            assert!(right.wrapping_sub(left) as i32 > 0, "{segment:?}");
        }
        segment
    }
}

fn is_ipv6(packet: &[u8]) -> bool {
    packet[0] >> 4 == 6
}

pub fn header_length(packet: &[u8]) -> usize {
    if is_ipv6(packet) { 40 } else { usize::from(packet[0] & 0x0f).max(5) * 4 }
}

fn protocol(packet: &[u8]) -> IpProtocol {
    packet[if is_ipv6(packet) { 6 } else { 9 }].into()
}

fn sum(start: u16, bytes: &[u8]) -> u16 {
    let (words, odd) = bytes.as_chunks();
    let last = odd.first().map_or(0, |&byte| u64::from(byte) << 8);
    let add = |total: u64, word: &[u8; 2]| total.wrapping_add(u16::from_be_bytes(*word).into());
    let total = words.iter().fold(u64::from(start) + last, add);
    if total == 0 { 0 } else { ((total - 1) % 0xffff + 1) as u16 }
}

pub fn pseudo_sum(packet: &[u8]) -> u16 {
    let [high, low] = ((packet.len() - header_length(packet)) as u16).to_be_bytes();
    let rest = sum(0, &[0, protocol(packet).into(), high, low]);
    sum(rest, if is_ipv6(packet) { &packet[8..40] } else { &packet[12..20] })
}

/// Sets the checksums, if the packet is long enough to have them.
pub fn mend(packet: &mut [u8]) {
    if packet.is_empty() || packet.len() < header_length(packet) {
        return;
    }
    let fill = |bytes: &mut [u8], field: usize, start: u16| {
        if bytes.len() >= field + 2 {
            bytes[field..field + 2].fill(0);
            let checksum = !sum(start, bytes);
            bytes[field..field + 2].copy_from_slice(&checksum.to_be_bytes());
        }
    };
    let (field, start) = match protocol(packet) {
        IpProtocol::Icmp => (2, 0),
        IpProtocol::Icmpv6 => (2, pseudo_sum(packet)),
        _ => (16, pseudo_sum(packet)),
    };
    let (header, body) = packet.split_at_mut(header_length(packet));
    fill(body, field, start);
    if !is_ipv6(header) {
        fill(header, 10, 0);
    }
}

fn wrap(from: IpAddr, to: IpAddr, protocol: IpProtocol, body: &[u8]) -> Vec<u8> {
    let header = IpRepr::new(from.into(), to.into(), protocol, body.len(), 64);
    let mut packet = vec![0; header.header_len()];
    packet.extend(body);
    header.emit(&mut packet[..], &ChecksumCapabilities::ignored());
    mend(&mut packet);
    packet
}

/// The ICMP error about `packet`, with the least quotation allowed. `kinds` has the type and
/// code for IPv4, then for IPv6.
pub fn icmp_error(packet: &[u8], kinds: [[u8; 2]; 2], mtu: u32) -> Vec<u8> {
    let Segment { from, to, .. } = Segment::parse(packet);
    let (protocol, kind, quoted) = match from.is_ipv6() {
        true => (IpProtocol::Icmpv6, kinds[1], packet.len().min(1232)),
        false => (IpProtocol::Icmp, kinds[0], 28),
    };
    let body = [&kind[..], &[0, 0], &mtu.to_be_bytes(), &packet[..quoted]].concat();
    wrap(to.ip(), from.ip(), protocol, &body)
}

pub fn too_big(packet: &[u8], mtu: u16) -> Vec<u8> {
    icmp_error(packet, [[3, 4], [2, 0]], mtu.into())
}
