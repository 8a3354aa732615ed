//! A key field or an action's parameter, and how its values are written.

use std::net::{Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};

pub const MAX_BITS: u32 = 128;

const PROTOCOLS: [(&str, u128); 8] = [
    ("icmp", 1),
    ("tcp", 6),
    ("udp", 17),
    ("gre", 47),
    ("esp", 50),
    ("ah", 51),
    ("icmpv6", 58),
    ("sctp", 132),
];

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    /// As in the program, such as `headers.ipv4.source`.
    pub name: String,
    pub bits: u32,
    pub format: Format,
}

/// How values are listed. Any notation of the right width is read.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Number,
    Ipv4,
    Ipv6,
    Mac,
    Protocol,
    /// Of an enum or a bool.
    Names(Vec<(String, u64)>),
}

impl Field {
    pub fn all_ones(&self) -> u128 {
        u128::MAX >> (MAX_BITS - self.bits)
    }

    /// The mask of the first `length` bits.
    pub fn prefix(&self, length: u32) -> u128 {
        self.all_ones() ^ self.all_ones().checked_shr(length).unwrap_or(0)
    }

    pub fn parse(&self, text: &str) -> Result<u128, String> {
        match self.named(text).or_else(|| self.address(text)).or_else(|| number(text)) {
            Some(value) if value <= self.all_ones() => Ok(value),
            _ => Err(format!("expected {}, found `{text}`", self.expected())),
        }
    }

    pub fn show(&self, value: u128) -> String {
        let name = match &self.format {
            Format::Number => None,
            Format::Ipv4 => Some(Ipv4Addr::from(value as u32).to_string()),
            Format::Ipv6 => Some(Ipv6Addr::from(value).to_string()),
            Format::Mac => Some(value.to_be_bytes().map(|b| format!("{b:02x}"))[10..].join(":")),
            Format::Protocol => PROTOCOLS.iter().find(|it| it.1 == value).map(|it| it.0.into()),
            Format::Names(names) => {
                names.iter().find(|it| value == it.1.into()).map(|it| it.0.clone())
            }
        };
        name.unwrap_or_else(|| value.to_string())
    }

    pub fn type_name(&self) -> String {
        match &self.format {
            Format::Number => format!("bit<{}>", self.bits),
            Format::Ipv4 => "IPv4".into(),
            Format::Ipv6 => "IPv6".into(),
            Format::Mac => "MAC".into(),
            Format::Protocol => "protocol".into(),
            Format::Names(names) => listed(names, "|"),
        }
    }

    fn named(&self, text: &str) -> Option<u128> {
        match &self.format {
            Format::Protocol => {
                PROTOCOLS.iter().find(|it| it.0.eq_ignore_ascii_case(text)).map(|it| it.1)
            }
            Format::Names(names) => names.iter().find(|it| it.0 == text).map(|it| it.1.into()),
            _ => None,
        }
    }

    fn address(&self, text: &str) -> Option<u128> {
        match self.bits {
            32 => text.parse::<Ipv4Addr>().ok().map(|address| u32::from(address).into()),
            48 => mac(text),
            128 => text.parse::<Ipv6Addr>().ok().map(u128::from),
            _ => None,
        }
    }

    fn expected(&self) -> String {
        match &self.format {
            Format::Number => format!("a number from 0 to {}", self.all_ones()),
            Format::Ipv4 | Format::Ipv6 => format!("an {} address", self.type_name()),
            Format::Mac => "a MAC address".into(),
            Format::Protocol => "a protocol such as tcp, or a number from 0 to 255".into(),
            Format::Names(names) => format!("one of {}", listed(names, ", ")),
        }
    }
}

fn listed(names: &[(String, u64)], between: &str) -> String {
    names.iter().map(|(name, _)| &**name).collect::<Vec<_>>().join(between)
}

fn digits(text: &str, radix: u32) -> Option<u128> {
    u128::from_str_radix(text, radix).ok().filter(|_| !text.starts_with('+'))
}

pub fn number(text: &str) -> Option<u128> {
    match text.split_at_checked(2) {
        Some(("0x" | "0X", rest)) => digits(rest, 16),
        Some(("0b" | "0B", rest)) => digits(rest, 2),
        _ => digits(text, 10),
    }
}

fn mac(text: &str) -> Option<u128> {
    let bytes: [&str; 6] = text.split([':', '-']).collect::<Vec<_>>().try_into().ok()?;
    bytes.iter().try_fold(0, |sum, byte| Some(sum << 8 | digits(byte, 16).filter(|&b| b < 256)?))
}
