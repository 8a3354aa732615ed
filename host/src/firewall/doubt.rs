//! Packets for which a supported match is not worth doing exactly.

use shunt_helpers::classifier::Test;

use super::{Condition, key};
use crate::abi;
use crate::snapshot::HookPoint;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Doubt {
    Extended,
    /// Kernels and back ends differ in what they then read, and some drop the packet.
    OddTransport,
    ShortTransport,
    SpecialSource,
    SpecialDestination,
    OtherWayBack,
    /// For a lookup of the destination's type that is confined to one interface.
    Elsewhere,
    /// The traits hold for lookups without a mark.
    RoutedByMark,
    /// Bytes of the network header that the key has only for IPv6.
    Ipv4,
    /// The frame's padding is not cut off yet.
    Ingress,
    /// The key lacks the names of a bridge's ports.
    FromBridge,
    /// At postrouting such a packet has no ingress interface.
    Bridged,
}

impl Doubt {
    /// Finds the packets in doubt.
    pub fn condition(self, point: HookPoint) -> Condition {
        let has = |bit| Condition::from(Test::equal(key::TRAITS, bit, bit));
        match self {
            Self::Extended => has(abi::TRAIT_EXTENDED),
            Self::OddTransport => has(abi::TRAIT_ODD_TRANSPORT),
            Self::ShortTransport => has(abi::TRAIT_SHORT_TRANSPORT),
            Self::SpecialSource => has(abi::TRAIT_SPECIAL_SOURCE),
            Self::SpecialDestination => has(abi::TRAIT_SPECIAL_DESTINATION),
            Self::OtherWayBack => has(abi::TRAIT_OTHER_WAY_BACK),
            Self::RoutedByMark => has(abi::TRAIT_MARK_RULES).and(&key::any_bit(key::MARK, !0)),
            Self::Elsewhere => has(abi::TRAIT_ELSEWHERE),
            Self::FromBridge => has(abi::TRAIT_FROM_BRIDGE),
            Self::Bridged => has(abi::TRAIT_BRIDGED),
            Self::Ipv4 => key::is_family(crate::Family::Ipv4).into(),
            Self::Ingress => Condition::constant(point == HookPoint::Ingress),
        }
    }

    /// Few packets have it, and many rules mind it.
    pub fn is_rare(self) -> bool {
        matches!(self, Self::Extended | Self::OddTransport | Self::ShortTransport)
    }

    /// Completes "needs Linux for ...".
    pub fn describe(self) -> &'static str {
        match self {
            Self::Extended => "packets with IPv6 extension headers",
            Self::OddTransport => "later fragments, extension headers and short transport headers",
            Self::ShortTransport => "packets that may end before the bytes that it reads",
            Self::SpecialSource => "the type of a source that may not be unicast",
            Self::SpecialDestination => "the type of a destination that may not be unicast",
            Self::OtherWayBack => "a reverse path that may not lead back to the ingress interface",
            Self::Elsewhere => "the type of an address that is on another interface",
            Self::RoutedByMark => "a route lookup that a mark can steer",
            Self::Ipv4 => "the IPv4 checksum, or bytes after that header",
            Self::FromBridge => "the name of a bridge's port",
            Self::Bridged => "the ingress interface of bridged packets at postrouting",
            Self::Ingress => "the length at the ingress hook",
        }
    }
}
