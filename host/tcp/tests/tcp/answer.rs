//! What the stack sent to a scripted peer, and how a test compares it.

use std::ops::Deref;

use shunt_tcp::Micros;

use crate::packet::{ACK, FIN, RST, SYN, Segment};

pub const FLAGS: [(char, u8); 4] = [('S', SYN), ('F', FIN), ('R', RST), ('.', ACK)];

#[derive(Debug, Default)]
pub struct Answer {
    /// With relative sequence numbers.
    pub segments: Vec<Segment>,
    /// When each was sent, from the start of the wait.
    pub times: Vec<Micros>,
}

impl Deref for Answer {
    type Target = [Segment];

    fn deref(&self) -> &[Segment] {
        &self.segments
    }
}

impl Answer {
    pub fn lines(&self) -> Vec<String> {
        self.iter().map(line).collect()
    }

    #[track_caller]
    pub fn is(&self, expected: &[&str]) -> &Self {
        assert_eq!(self.lines(), expected);
        self
    }

    /// One RST at `sequence`. Whether it also acknowledges is the stack's choice.
    #[track_caller]
    pub fn is_reset(&self, sequence: u32) {
        assert!(
            matches!(&self[..], [only] if only.has(RST) && only.seq == sequence),
            "{:?}",
            self.lines()
        );
    }

    pub fn bytes(&self) -> usize {
        self.iter().map(|segment| segment.payload.len()).sum()
    }

    /// The time before each segment.
    pub fn gaps(&self) -> Vec<Micros> {
        self.times
            .iter()
            .zip([0].iter().chain(&self.times))
            .map(|(time, last)| time - last)
            .collect()
    }
}

fn line(segment: &Segment) -> String {
    let mut line: String =
        FLAGS.iter().filter(|flag| segment.has(flag.1)).map(|flag| flag.0).collect();
    let start = segment.seq as i32;
    line += &format!(" {start}");
    if !segment.payload.is_empty() {
        line += &format!(":{}", start + segment.payload.len() as i32);
    }
    if segment.has(ACK) {
        line += &format!(" ack {}", segment.ack as i32);
    }
    for (left, right) in &segment.sacks {
        line += &format!(" sack {left}:{right}");
    }
    line
}
