//! Every field that a rule can name.

use std::fmt;

use crate::abi;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Layer {
    Frame,
    Ipv4,
    Ipv6,
    Icmp,
    Udp,
    Tcp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    All,
    Interface,
    EtherType,
    Number,
    /// A number that reads better in hexadecimal.
    Bits,
    Protocol,
    Address,
    Port,
    /// Stands for this value of its bits.
    Codepoint(u8),
    Payload,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Field {
    pub name: &'static str,
    pub layer: Layer,
    pub kind: Kind,
    /// In bits, from the start of its header.
    pub offset: u32,
    pub width: u32,
}

macro_rules! fields {
    ($($layer:ident { $($name:literal $kind:expr, $offset:literal + $width:literal;)* })*) => {{
        use Kind::*;
        &[$($(Field { name: $name, layer: Layer::$layer, kind: $kind, offset: $offset, width: $width },)*)*]
    }};
}

/// The frame's header is taken to be the key's first two words.
static FIELDS: &[Field] = fields! {
    Frame {
        "all" All, 0 + 0;
        "in" Interface, 0 + 32;
        "out" Interface, 32 + 32;
        "net-proto" EtherType, 64 + 16;
    }
    Ipv4 {
        "ip-ver" Number, 0 + 4;
        "ip-ihl" Number, 4 + 4;
        "ip-dscp" Number, 8 + 6;
        "ip-ecn" Number, 14 + 2;
        "ip-non-ect" Codepoint(0), 14 + 2;
        "ip-ect1" Codepoint(1), 14 + 2;
        "ip-ect0" Codepoint(2), 14 + 2;
        "ip-ce" Codepoint(3), 14 + 2;
        "ip-len" Number, 16 + 16;
        "ip-id" Number, 32 + 16;
        "ip-flags" Number, 48 + 3;
        "ip-res" Number, 48 + 1;
        "ip-df" Number, 49 + 1;
        "ip-mf" Number, 50 + 1;
        "ip-frag-offset" Number, 51 + 13;
        "ip-ttl" Number, 64 + 8;
        "ip-proto" Protocol, 72 + 8;
        "ip-checksum" Bits, 80 + 16;
        "ip-saddr" Address, 96 + 32;
        "ip-daddr" Address, 128 + 32;
        "ip-payload" Payload, 0 + 0;
    }
    Ipv6 {
        "ip6-ver" Number, 0 + 4;
        "ip6-traffic-class" Number, 4 + 8;
        "ip6-flow-label" Number, 12 + 20;
        "ip6-len" Number, 32 + 16;
        "ip6-next" Protocol, 48 + 8;
        "ip6-hop-limit" Number, 56 + 8;
        "ip6-saddr" Address, 64 + 128;
        "ip6-daddr" Address, 192 + 128;
        "ip6-payload" Payload, 0 + 0;
    }
    Icmp {
        "icmp-type" Number, 0 + 8;
        "icmp-code" Number, 8 + 8;
        "icmp-checksum" Bits, 16 + 16;
        "icmp-payload" Payload, 0 + 0;
    }
    Udp {
        "udp-sport" Port, 0 + 16;
        "udp-dport" Port, 16 + 16;
        "udp-len" Number, 32 + 16;
        "udp-checksum" Bits, 48 + 16;
        "udp-payload" Payload, 0 + 0;
    }
    Tcp {
        "tcp-sport" Port, 0 + 16;
        "tcp-dport" Port, 16 + 16;
        "tcp-seq-num" Number, 32 + 32;
        "tcp-ack-num" Number, 64 + 32;
        "tcp-offset" Number, 96 + 4;
        "tcp-reserved" Number, 100 + 4;
        "tcp-flags" Bits, 104 + 8;
        "tcp-cwr" Number, 104 + 1;
        "tcp-ece" Number, 105 + 1;
        "tcp-urg" Number, 106 + 1;
        "tcp-ack" Number, 107 + 1;
        "tcp-push" Number, 108 + 1;
        "tcp-rst" Number, 109 + 1;
        "tcp-syn" Number, 110 + 1;
        "tcp-fin" Number, 111 + 1;
        "tcp-win" Number, 112 + 16;
        "tcp-checksum" Bits, 128 + 16;
        "tcp-urg-ptr" Number, 144 + 16;
        "tcp-payload" Payload, 0 + 0;
    }
};

impl Layer {
    pub fn is_transport(self) -> bool {
        matches!(self, Self::Icmp | Self::Udp | Self::Tcp)
    }

    pub fn name(self) -> &'static str {
        ["any frame", "IPv4", "IPv6", "ICMP", "UDP", "TCP"][self as usize]
    }
}

impl Field {
    pub fn all() -> &'static [Self] {
        FIELDS
    }

    /// `name` is in lower case.
    pub fn named(name: &str) -> Option<&'static Self> {
        match name.strip_prefix("ip4-") {
            Some(rest) => FIELDS.iter().find(|field| field.name.strip_prefix("ip-") == Some(rest)),
            None => FIELDS.iter().find(|field| field.name == name),
        }
    }

    pub fn most(&self) -> u128 {
        u128::MAX.checked_shr(128 - self.width).unwrap_or(0)
    }

    /// The key's word in which it starts, and the place of its lowest bit in the one where it ends.
    pub(crate) fn place(&self) -> (u8, u32) {
        let first = match self.layer {
            Layer::Frame => abi::WORD_INTERFACES,
            Layer::Ipv4 | Layer::Ipv6 => abi::WORD_NETWORK,
            _ => abi::WORD_TRANSPORT,
        };
        ((first + self.offset / 64) as u8, (self.offset + self.width).wrapping_neg() % 64)
    }

    /// Its `enum mapped_field`, if a connection can give it a value.
    pub(crate) fn mapped(&self) -> Option<u32> {
        Some(match self.name.split_once('-')?.1 {
            "saddr" => abi::MAPPED_SOURCE,
            "daddr" => abi::MAPPED_DESTINATION,
            "sport" => abi::MAPPED_SOURCE_PORT,
            "dport" => abi::MAPPED_DESTINATION_PORT,
            "seq-num" => abi::MAPPED_SEQUENCE,
            "ack-num" => abi::MAPPED_ACKNOWLEDGEMENT,
            "id" | "flow-label" => abi::MAPPED_LABEL,
            _ => return None,
        })
    }

    /// Whether the parse stage reads it.
    pub(crate) fn shapes_packet(&self) -> bool {
        let last = self.name.split_once('-').map_or("", |(_, last)| last);
        !self.layer.is_transport()
            && ["ver", "ihl", "flags", "mf", "frag-offset", "proto", "next"].contains(&last)
    }
}

/// A TCP option, by its kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct TcpOption(pub u8);

impl TcpOption {
    pub const NAMED: [(&str, u8); 7] = [
        ("tcp-opt-mss", 2),
        ("tcp-opt-wscale", 3),
        ("tcp-opt-sackp", 4),
        ("tcp-opt-sack", 5),
        ("tcp-opt-timestamp", 8),
        ("tcp-opt-mptcp", 30),
        ("tcp-opt-fast-open", 34),
    ];

    /// The bytes of its data, unless they vary.
    pub fn data_length(self) -> Option<u32> {
        match self.0 {
            0 | 1 | 4 => Some(0),
            2 => Some(2),
            3 => Some(1),
            8 => Some(8),
            _ => None,
        }
    }

    pub fn is_padding(self) -> bool {
        self.0 < 2
    }
}

impl fmt::Display for TcpOption {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Self::NAMED.iter().find(|(_, kind)| *kind == self.0) {
            Some((name, _)) => out.write_str(name),
            None => write!(out, "tcp-opt {}", self.0),
        }
    }
}
