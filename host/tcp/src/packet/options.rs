//! TCP options.

use super::{seq_at, u16_at};
use crate::seq::{Seq, Span};

const END: u8 = 0;
const NOP: u8 = 1;
const MSS: u8 = 2;
const SCALE: u8 = 3;
const SACK_PERMITTED: u8 = 4;
const SACK: u8 = 5;
const STAMPS: u8 = 8;
const STAMPS_PREFIX: [u8; 4] = [NOP, NOP, STAMPS, 10];

pub const LARGEST_SCALE: u8 = 14;
pub const STAMPS_LENGTH: u16 = 12;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamps {
    pub value: Seq,
    pub echo: Seq,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Options {
    pub mss: Option<u16>,
    pub scale: Option<u8>,
    pub permits_sack: bool,
    pub stamps: Option<Stamps>,
    pub block_count: u8,
    pub block_room: [Span; 4],
}

impl Options {
    /// Like Linux, skips an option of the wrong size, and stops at one that overruns the header.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Self {
        match bytes.strip_prefix(&STAMPS_PREFIX) {
            Some(body) if body.len() == 8 => Self { stamps: stamps(body), ..Self::default() },
            _ => Self::parse_any(bytes),
        }
    }

    fn parse_any(mut bytes: &[u8]) -> Self {
        let mut options = Self::default();
        loop {
            match *bytes {
                [NOP, ..] => bytes = &bytes[1..],
                [kind, length, ..] if kind != END && (2..=bytes.len()).contains(&length.into()) => {
                    let (option, rest) = bytes.split_at(length.into());
                    options.take(kind, &option[2..]);
                    bytes = rest;
                }
                _ => return options,
            }
        }
    }

    fn take(&mut self, kind: u8, body: &[u8]) {
        match (kind, body.len()) {
            (MSS, 2) => self.mss = u16_at(body, 0),
            (SCALE, 1) => self.scale = Some(body[0].min(LARGEST_SCALE)),
            (SACK_PERMITTED, 0) => self.permits_sack = true,
            (STAMPS, 8) => self.stamps = stamps(body),
            (SACK, 8 | 16 | 24 | 32) => {
                body.chunks(8)
                    .filter_map(pair)
                    .for_each(|(start, end)| self.add_block(Span::new(start, end)));
            }
            _ => {}
        }
    }

    pub fn blocks(&self) -> &[Span] {
        &self.block_room[..self.block_count.into()]
    }

    pub fn add_block(&mut self, block: Span) {
        if let Some(place) = self.block_room.get_mut(usize::from(self.block_count)) {
            *place = block;
            self.block_count += 1;
        }
    }

    #[inline]
    pub fn length(&self) -> usize {
        let words =
            [self.mss.is_some(), self.scale.is_some(), self.permits_sack, self.block_count > 0];
        let stamps = if self.stamps.is_some() { STAMPS_LENGTH.into() } else { 0 };
        4 * words.map(usize::from).iter().sum::<usize>()
            + stamps
            + 8 * usize::from(self.block_count)
    }

    /// Fills `length()` bytes.
    #[inline]
    pub fn emit(&self, into: &mut [u8]) {
        let mut words = into.as_chunks_mut().0.iter_mut();
        let mut put = |word: [u8; 4]| words.next().into_iter().for_each(|place| *place = word);
        if let Some([high, low]) = self.mss.map(u16::to_be_bytes) {
            put([MSS, 4, high, low]);
        }
        if self.permits_sack {
            put([NOP, NOP, SACK_PERMITTED, 2]);
        }
        if let Some(scale) = self.scale {
            put([NOP, SCALE, 3, scale]);
        }
        if let Some(stamps) = self.stamps {
            put(STAMPS_PREFIX);
            put(stamps.value.0.to_be_bytes());
            put(stamps.echo.0.to_be_bytes());
        }
        if self.block_count > 0 {
            put([NOP, NOP, SACK, 2 + 8 * self.block_count]);
        }
        for block in self.blocks() {
            put(block.start.0.to_be_bytes());
            put(block.end.0.to_be_bytes());
        }
    }
}

#[inline]
fn stamps(body: &[u8]) -> Option<Stamps> {
    pair(body).map(|(value, echo)| Stamps { value, echo })
}

#[inline]
fn pair(bytes: &[u8]) -> Option<(Seq, Seq)> {
    seq_at(bytes, 0).zip(seq_at(bytes, 4))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_survive_the_wire() {
        let stamps = Some(Stamps { value: Seq(7), echo: Seq(u32::MAX) });
        let syn = Options {
            mss: Some(1460),
            scale: Some(7),
            permits_sack: true,
            stamps,
            ..Options::default()
        };
        let mut ack = Options { stamps, ..Options::default() };
        (1..4).for_each(|start| ack.add_block(Span::new(Seq(start), Seq(9))));
        for options in [syn, ack] {
            let mut bytes = vec![0xee; options.length()];
            options.emit(&mut bytes);
            assert_eq!(Options::parse(&bytes), options);
        }
    }

    #[test]
    fn bad_options_are_skipped_or_end_the_list() {
        let cases: [(&[u8], _); 6] = [
            (&[SCALE, 3, 200], Some(14)),
            (&[MSS, 3, 1, 99, 2, SCALE, 3, 1], Some(1)),
            (&[99, 0, SCALE, 3, 1], None),
            (&[END, 2, SCALE, 3, 1], None),
            (&[SCALE, 4, 1], None),
            (&[NOP, NOP, STAMPS, 10, 1], None),
        ];
        for (bytes, scale) in cases {
            assert_eq!(Options::parse(bytes), Options { scale, ..Options::default() }, "{bytes:?}");
        }
    }
}
