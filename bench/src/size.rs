//! The lengths of the frames in a loop, without the FCS.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use crate::abi::{FRAMES_IN_LOOP, HEAD_SIZE};

const LARGEST: u32 = 1514;
/// Seven to four to one.
const IMIX: [(u32, u32); 3] = [(64, 75), (576, 42), (1500, 11)];

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Size {
    Imix,
    #[serde(untagged)]
    Bytes(u32),
}

impl Size {
    pub const LEAST: Self = Self::Bytes(HEAD_SIZE);

    /// Each length, and how many frames of a loop have it.
    pub fn mix(self) -> Vec<(u32, u32)> {
        match self {
            Self::Imix => IMIX.into(),
            Self::Bytes(length) => vec![(length, FRAMES_IN_LOOP)],
        }
    }

    pub fn mean(self) -> f64 {
        let bytes: u32 = self.mix().iter().map(|(length, copies)| length * copies).sum();
        f64::from(bytes) / f64::from(FRAMES_IN_LOOP)
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(length @ HEAD_SIZE..=LARGEST) => Ok(Self::Bytes(length)),
            _ if text.eq_ignore_ascii_case("imix") => Ok(Self::Imix),
            _ => Err(format!("expected {HEAD_SIZE} to {LARGEST} bytes, or imix")),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Imix => write!(out, "IMIX"),
            Self::Bytes(length) => write!(out, "{length}-byte"),
        }
    }
}
