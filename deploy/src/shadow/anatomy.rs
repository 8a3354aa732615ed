//! The parts of a frame by which two are compared.

use std::ops::Range;

const IPV4: [u8; 2] = [0x08, 0x00];
const IPV6: [u8; 2] = [0x86, 0xdd];
const TAGS: [[u8; 2]; 2] = [[0x81, 0x00], [0x88, 0xa8]];
const TCP: u8 = 6;
const UDP: u8 = 17;
/// PSH and FIN.
const LAST_SEGMENT_FLAGS: u8 = 0x09;
const LEAST_FRAME: usize = 60;

/// Places in a frame that holds a whole IP header. The packet may be cut short.
pub struct Anatomy {
    network: usize,
    transport: usize,
    end: usize,
    /// 0 for a fragment.
    protocol: u8,
    is_ipv4: bool,
}

fn word(frame: &[u8], at: usize) -> Option<usize> {
    Some(u16::from_be_bytes(*frame.get(at..)?.first_chunk()?).into())
}

impl Anatomy {
    pub fn of(frame: &[u8]) -> Option<Self> {
        let kind = |at: usize| frame.get(at..)?.first_chunk::<2>();
        let at = (12..).step_by(4).find(|&at| kind(at).is_none_or(|kind| !TAGS.contains(kind)))?;
        let (network, is_ipv4) = (at + 2, *kind(at)? == IPV4);
        let (header, length, protocol) = if is_ipv4 {
            let is_whole = word(frame, network + 6)? & 0x3fff == 0;
            let protocol = if is_whole { *frame.get(network + 9)? } else { 0 };
            (usize::from(frame[network] & 0xf).max(5) * 4, word(frame, network + 2)?, protocol)
        } else if *kind(at)? == IPV6 {
            (40, 40 + word(frame, network + 4)?, *frame.get(network + 6)?)
        } else {
            return None;
        };
        let (transport, end) = (network + header, frame.len().min(network + length));
        (transport <= end).then_some(Self { network, transport, end, protocol, is_ipv4 })
    }

    fn checksum(&self) -> Option<Range<usize>> {
        let at =
            self.transport + [(TCP, 16), (UDP, 6)].iter().find(|one| one.0 == self.protocol)?.1;
        (at + 2 <= self.end).then_some(at..at + 2)
    }

    /// The source and the destination.
    pub fn addresses<'a>(&self, frame: &'a [u8]) -> [&'a [u8]; 2] {
        let (first, size) = if self.is_ipv4 { (12, 4) } else { (8, 16) };
        [0, size].map(|skip| &frame[self.network + first + skip..][..size])
    }

    /// The source and the destination, each with its port.
    pub fn ends(&self, frame: &[u8]) -> [Vec<u8>; 2] {
        let port = |side: usize| {
            self.checksum().map_or(&[][..], |_| &frame[self.transport + 2 * side..][..2])
        };
        [0, 1].map(|side| [self.addresses(frame)[side], port(side)].concat())
    }

    /// What neither routing nor NAT changes.
    pub fn identity(&self, frame: &[u8]) -> Vec<u8> {
        let lasting = if self.is_ipv4 { 2..8 } else { 2..7 };
        let mut body = frame[self.transport..self.end].to_vec();
        if let Some(checksum) = self.checksum() {
            body[..4].fill(0);
            body[checksum.start - self.transport..][..2].fill(0);
        }
        [&frame[self.network..][lasting], &body].concat()
    }

    /// The first segment of TCP or UDP that GRO has joined, and how many it stands for. `length` is
    /// that of the whole frame.
    pub fn first_segment(
        &self,
        frame: &[u8],
        length: usize,
        size: usize,
    ) -> Option<(Vec<u8>, u64)> {
        let header = match self.protocol {
            TCP => usize::from(frame.get(self.transport + 12)? >> 4) * 4,
            UDP => 8,
            _ => return None,
        };
        let payload = self.transport + header;
        let mut first = frame.get(..payload + size)?.to_vec();
        if self.protocol == TCP {
            *first.get_mut(self.transport + 13)? &= !LAST_SEGMENT_FLAGS;
        }
        let mut store = |at: usize, value: usize| {
            first[at..at + 2].copy_from_slice(&(value as u16).to_be_bytes());
        };
        if self.protocol == UDP {
            store(self.transport + 4, header + size);
        }
        if self.is_ipv4 {
            let total = payload + size - self.network;
            let others =
                (0..self.transport - self.network).step_by(2).filter(|at| ![2, 10].contains(at));
            let sum: usize = others.filter_map(|at| word(frame, self.network + at)).sum();
            store(self.network + 2, total);
            store(self.network + 10, 0xffff - (sum + total) % 0xffff);
        } else {
            store(self.network + 4, header + size);
        }
        Some((first, length.checked_sub(payload)?.div_ceil(size.max(1)) as u64))
    }
}

/// The frame with what a device may still change made uniform, and its transport checksum.
pub fn comparable(frame: &[u8]) -> (Vec<u8>, Option<usize>) {
    let (mut bytes, mut checksum) = (frame.to_vec(), None);
    if let Some(anatomy) = Anatomy::of(frame) {
        bytes.truncate(anatomy.end);
        if let Some(place) = anatomy.checksum() {
            // Ones' complement has two zeros.
            checksum = word(frame, place.start).map(|sum| sum % 0xffff);
            bytes[place].fill(0);
        }
    }
    bytes.resize(bytes.len().max(LEAST_FRAME), 0);
    (bytes, checksum)
}

#[cfg(test)]
mod tests {
    use etherparse::{Ipv4HeaderSlice, PacketBuilder};
    use proptest::prelude::*;

    use super::*;

    fn segment(payload: usize) -> Vec<u8> {
        let builder = PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4([10; 4], [11; 4], 9);
        let mut frame = Vec::new();
        builder.tcp(1, 2, 3, 4).write(&mut frame, &vec![7; payload]).unwrap();
        frame
    }

    #[test]
    fn a_joined_frame_gives_a_sound_first_segment() {
        let joined = segment(2500);
        let anatomy = Anatomy::of(&joined).unwrap();
        let (first, count) = anatomy.first_segment(&joined, joined.len(), 1000).unwrap();
        assert_eq!((comparable(&first).0, count), (comparable(&segment(1000)).0, 3));
        let header = Ipv4HeaderSlice::from_slice(&first[14..]).unwrap().to_header();
        assert_eq!(header.header_checksum, header.calc_header_checksum());
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(20_000))]

        #[test]
        fn a_damaged_frame_has_no_part_beyond_its_end(
            changes in prop::collection::vec((12..60usize, prop_oneof![Just(0), Just(17), any::<u8>()]), 0..6),
            kind in prop::sample::select(&[IPV4, IPV6, TAGS[0]]),
            length in 0..90usize,
            size in 0..20usize,
        ) {
            let mut frame = segment(36);
            frame[12..14].copy_from_slice(&kind);
            changes.into_iter().for_each(|(at, value)| frame[at] = value);
            frame.truncate(length);
            prop_assert!(comparable(&frame).0.len() <= length.max(LEAST_FRAME));
            if let Some(anatomy) = Anatomy::of(&frame) {
                prop_assert!(anatomy.identity(&frame).len() + anatomy.addresses(&frame)[1].len() < length);
                prop_assert!(anatomy.first_segment(&frame, length, size).is_none_or(|first| first.0.len() <= length));
            }
        }
    }
}
