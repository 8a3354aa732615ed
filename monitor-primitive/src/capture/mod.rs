//! Reads pcap and pcapng files, compressed or not, as Ethernet frames.

mod link;

use std::collections::BTreeMap;
use std::io::{self, Cursor, Read};
use std::sync::{Arc, OnceLock};

use flate2::read::MultiGzDecoder;
use pcap_parser::traits::PcapReaderIterator;
use pcap_parser::{Block, PcapBlockOwned, PcapError};

use crate::{Error, Result};

/// Room for the largest block: far above any GSO frame.
const BUFFER: usize = 16 << 20;
/// The parser wants the whole file header in its first read.
const START: u64 = 256 << 10;
const GZIP: [u8; 2] = [0x1f, 0x8b];
const NANOSECONDS: u64 = 1_000_000_000;

type Source = Box<dyn Read + Send>;
type Failure = Arc<OnceLock<io::Error>>;

#[derive(Debug, Default)]
pub struct Frame {
    /// In nanoseconds since 1970.
    pub time: u64,
    /// Its start, with an Ethernet header whatever the link was.
    pub bytes: Vec<u8>,
    /// Of the whole frame as Ethernet would carry it.
    pub length: u32,
}

#[derive(Clone, Copy)]
struct Interface {
    link_type: u16,
    ticks_per_second: u128,
    offset_seconds: i64,
}

impl Interface {
    fn time(&self, ticks: u64) -> u64 {
        let since_offset = u128::from(ticks) * u128::from(NANOSECONDS) / self.ticks_per_second;
        let offset = i128::from(self.offset_seconds) * i128::from(NANOSECONDS);
        (since_offset as i128 + offset).clamp(0, i64::MAX.into()) as u64
    }
}

pub struct Capture {
    reader: Box<dyn PcapReaderIterator + Send>,
    decoder: Decoder,
    /// Why the file ended before its end.
    damage: Option<&'static str>,
    failure: Failure,
}

#[derive(Default)]
struct Decoder {
    interfaces: Vec<Interface>,
    is_big_endian: bool,
    frame: Frame,
    frames: u64,
    /// Packets by what kept them from being read.
    skipped: BTreeMap<String, u64>,
}

impl Capture {
    pub fn open(source: impl Read + Send + 'static) -> Result<Self> {
        let failure = Failure::default();
        let (mut start, mut source) = peek(source, &failure);
        if start.starts_with(&GZIP) {
            (start, source) = peek(MultiGzDecoder::new(source), &failure);
        }
        let reader = pcap_parser::create_reader(BUFFER, source).map_err(|_| {
            Error::Refused(match (failure.get(), start.as_slice()) {
                (Some(error), _) => error.to_string(),
                (_, []) => "it is empty".into(),
                (
                    _,
                    [0x28, 0xb5, 0x2f, 0xfd, ..] | [0xfd, b'7', b'z', ..] | [b'B', b'Z', b'h', ..],
                ) => "only gzip is read: decompress it into standard input".into(),
                _ => "it does not start with a whole pcap or pcapng header".into(),
            })
        })?;
        Ok(Self { reader, decoder: Decoder::default(), damage: None, failure })
    }

    pub fn next_frame(&mut self) -> Option<&Frame> {
        while self.damage.is_none() {
            match self.reader.next() {
                Ok((size, block)) => {
                    let is_frame = self.decoder.decode(block);
                    self.reader.consume_noshift(size);
                    if is_frame {
                        return Some(&self.decoder.frame);
                    }
                }
                Err(PcapError::Eof) => return None,
                Err(PcapError::Incomplete(_)) => {
                    self.damage = self.reader.refill().err().map(|_| "damaged")
                }
                Err(PcapError::UnexpectedEof) => self.damage = Some("cut off"),
                Err(_) => self.damage = Some("damaged"),
            }
        }
        None
    }

    /// What was not read, once the frames have ended. It is an error if that was every packet.
    pub fn finish(self) -> Result<Vec<String>> {
        let Decoder { frames, skipped, .. } = self.decoder;
        let mut warnings: Vec<String> = skipped
            .iter()
            .map(|(why, packets)| format!("{packets} packets were skipped: {why}"))
            .collect();
        if frames == 0 && !warnings.is_empty() {
            return Err(Error::Refused(warnings.join("; ")));
        }
        let cause = self.failure.get().map(|error| format!(": {error}"));
        let damage = self.damage.or(cause.as_ref().map(|_| "cut off or damaged"));
        let cause = cause.unwrap_or_default();
        warnings.extend(
            damage.map(|how| format!("the capture is {how} after {frames} packets{cause}")),
        );
        Ok(warnings)
    }
}

/// Ends at the first error and keeps it, where the parser would drop both it and what came before.
struct Forgiving<R>(R, Failure);

impl<R: Read> Read for Forgiving<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).or_else(|error| {
            self.1.get_or_init(|| error);
            Ok(0)
        })
    }
}

/// The start of `source`, and all of it again.
fn peek(source: impl Read + Send + 'static, failure: &Failure) -> (Vec<u8>, Source) {
    let (mut source, mut start) = (Forgiving(source, failure.clone()), Vec::new());
    // It cannot fail.
    let _ = source.by_ref().take(START).read_to_end(&mut start);
    (start.clone(), Box::new(Cursor::new(start).chain(source)))
}

impl Decoder {
    /// Returns whether `block` has made a frame.
    fn decode(&mut self, block: PcapBlockOwned<'_>) -> bool {
        match block {
            PcapBlockOwned::LegacyHeader(header) => self.interfaces.push(Interface {
                link_type: header.network.0 as u16,
                ticks_per_second: if header.is_nanosecond_precision() {
                    NANOSECONDS.into()
                } else {
                    1_000_000
                },
                offset_seconds: 0,
            }),
            PcapBlockOwned::Legacy(packet) => {
                let ticks = self.interfaces.first().map_or(0, |only| only.ticks_per_second as u64);
                let ticks = u64::from(packet.ts_sec) * ticks + u64::from(packet.ts_usec);
                return self.packet(0, Some(ticks), packet.data, packet.origlen.max(packet.caplen));
            }
            PcapBlockOwned::NG(Block::SectionHeader(section)) => {
                self.is_big_endian = section.big_endian();
                self.interfaces.clear();
            }
            PcapBlockOwned::NG(Block::InterfaceDescription(interface)) => {
                let base: u128 = if interface.if_tsresol & 0x80 == 0 { 10 } else { 2 };
                // The parser reads this option as little-endian in any section.
                let offset = interface.if_tsoffset;
                self.interfaces.push(Interface {
                    link_type: interface.linktype.0 as u16,
                    ticks_per_second: base.saturating_pow((interface.if_tsresol & 0x7f).into()),
                    offset_seconds: if self.is_big_endian { offset.swap_bytes() } else { offset },
                });
            }
            PcapBlockOwned::NG(Block::EnhancedPacket(packet)) => {
                let ticks = u64::from(packet.ts_high) << 32 | u64::from(packet.ts_low);
                let data = packet.data.get(..packet.caplen as usize).unwrap_or(packet.data);
                return self.packet(
                    packet.if_id,
                    Some(ticks),
                    data,
                    packet.origlen.max(packet.caplen),
                );
            }
            PcapBlockOwned::NG(Block::SimplePacket(packet)) => {
                let data = packet.data.get(..packet.origlen as usize).unwrap_or(packet.data);
                return self.packet(0, None, data, packet.origlen);
            }
            PcapBlockOwned::NG(_) => {}
        }
        false
    }

    /// A packet without a time has that of the one before.
    fn packet(&mut self, interface: u32, ticks: Option<u64>, data: &[u8], length: u32) -> bool {
        let why = match self.interfaces.get(interface as usize) {
            _ if length == 0 => "they are empty".into(),
            Some(interface)
                if link::to_ethernet(interface.link_type, data, length, &mut self.frame) =>
            {
                self.frame.time = ticks.map_or(self.frame.time, |ticks| interface.time(ticks));
                self.frames += 1;
                return true;
            }
            Some(Interface { link_type, .. }) => {
                format!("link type {link_type} is not Ethernet, Linux cooked, raw IP or loopback")
            }
            None => "the file does not describe their interface".into(),
        };
        *self.skipped.entry(why).or_default() += 1;
        false
    }
}
