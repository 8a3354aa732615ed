//! The frames that a generator repeats.

use std::fs;
use std::path::Path;

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;

use crate::records::{RECORDS, datagram};
use crate::size::Size;
use crate::traffic::{Frame, Segment, Traffic, long_frame};

/// The FCS, the preamble and the gap.
const WIRE_OVERHEAD: f64 = 24.0;
/// Prime to the length of a mix, so that the sizes mingle.
const MIX_STRIDE: usize = 37;

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Work {
    /// UDP over IPv4 to 50 prefixes, by Linux and by shunt
    Forward,
    /// A capture of a switch's records, which shunt's monitor consumes
    Telemetry,
}

pub struct Capture(pub Vec<Frame>);

impl Capture {
    pub fn new(work: Work, size: Size, flows: u32, mac: [u8; 6]) -> Result<Self> {
        let traffic = Traffic::USUAL;
        let lengths = size.mix().into_iter().flat_map(|(length, n)| vec![length; n as usize]);
        let lengths = Vec::from_iter(lengths);
        let packet = |number: u32| {
            let length = lengths[number as usize * MIX_STRIDE % lengths.len()];
            long_frame(mac, traffic.ends(number % flows), traffic.transport, Segment::Data, length)
        };
        let frames = match work {
            Work::Forward => (0..flows.max(lengths.len() as u32)).map(packet).collect(),
            Work::Telemetry => (0..RECORDS).map(|n| datagram(mac, n, false)).collect(),
        };
        Result::map(frames, Self)
    }

    /// In frames a second. Pktgen rounds the mean length down.
    pub fn line_rate(&self, megabits: f64) -> f64 {
        let mean = self.0.iter().map(Vec::len).sum::<usize>() / self.0.len();
        megabits * 1e6 / 8.0 / (mean as f64 + WIRE_OVERHEAD)
    }

    /// As classic pcap of Ethernet, with no times.
    pub fn write(&self, path: &Path) -> Result<()> {
        const MAGIC: u32 = 0xa1b2_c3d4;
        const VERSION: u32 = 4 << 16 | 2;
        let words =
            |words: &[u32]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
        let mut file = words(&[MAGIC, VERSION, 0, 0, u16::MAX.into(), 1]);
        for frame in &self.0 {
            file.extend(words(&[0, 0, frame.len() as u32, frame.len() as u32]));
            file.extend(frame);
        }
        Ok(fs::write(path, file)?)
    }
}
