//! The matches that look at the packet.

use shunt_helpers::classifier::Test;

use super::Extension;
use super::conntrack::states;
use crate::firewall::{Condition, Doubt, Item, Query, Value, key};
use crate::{Family, abi};

impl Extension<'_> {
    pub(super) fn known_match(&self, family: Family) -> Option<Vec<Item>> {
        let after = |doubt, condition| Some(vec![Item::Doubt(doubt), Item::Match(condition)]);
        let ipv6 = family == Family::Ipv6;
        match (self.name, self.revision) {
            ("comment", 0) => Some(Vec::new()),
            ("tcp", 0) => self.tcp(),
            ("udp" | "udplite", 0) => after(Doubt::OddTransport, self.ports(8)?),
            ("multiport", 1) => after(Doubt::OddTransport, self.multiport()?),
            ("icmp" | "icmp6", 0) => after(Doubt::OddTransport, self.icmp(family)?),
            ("rt" | "frag" | "hbh" | "dst" | "ah", 0) if ipv6 => {
                after(Doubt::Extended, Condition::never())
            }
            ("rpfilter", 0) => {
                let marked = self.has(0, 2)?.then_some(Item::Doubt(Doubt::RoutedByMark));
                let passes = after(Doubt::OtherWayBack, Condition::constant(!self.has(0, 8)?))?;
                Some(marked.into_iter().chain(passes).collect())
            }
            ("addrtype", 1) => self.address_type(family),
            ("set", 1..=4) => self.set(),
            ("physdev", 0) => self.bridge_ports(),
            _ => Some(vec![Item::Match(self.plain_match(family)?)]),
        }
    }

    fn plain_match(&self, family: Family) -> Option<Condition> {
        let tos_shift = if family == Family::Ipv4 { 16 } else { 20 };
        let tos = |mask: u32, value: u32| {
            Condition::from(Test::equal(key::NETWORK, mask << tos_shift, value << tos_shift))
        };
        let mark = |word| {
            let equal = Condition::from(Test::equal(word, self.at(4)?, self.at(0)?));
            Some(equal.inverted_if(self.has(8, !0)?))
        };
        Some(match (self.name, self.revision) {
            ("mark", 1) => mark(key::MARK)?,
            ("connmark", 1) => mark(key::CT_MARK)?.and(&key::TRACKED.into()),
            ("dscp", 0) => tos(0xfc, self.byte(0)? << 2).inverted_if(self.has(1, !0)?),
            ("tos", 1) => tos(self.byte(0)?, self.byte(1)?).inverted_if(self.has(2, !0)?),
            ("length", 0) => {
                let [low, high] = self.at::<[u16; 2]>(0)?.map(u32::from);
                key::field(key::LENGTH, !0, 0, low, high).inverted_if(self.has(4, !0)?)
            }
            ("ttl" | "hl", 0) => self.hop_limit(family)?,
            ("iprange", 1) => {
                self.address_range(family, true)?.and(&self.address_range(family, false)?)
            }
            ("mac", 0) => {
                let address = self.bytes(0, 6);
                let equal = Value::bytes(key::SOURCE_MAC, 2, 6).shape()?.between(address, address);
                equal.inverted_if(self.at::<i32>(8)? != 0)
            }
            ("state", 0) => states(self.at(0)?, 1 << 6),
            ("conntrack", 3) => self.conntrack(family)?,
            // The fast path has only frames for this host, from no bridge and with no IPsec.
            ("pkttype", 0) => {
                Condition::constant((self.at::<i32>(0)? == 0) != (self.at::<i32>(4)? != 0))
            }

            ("policy", 0) => Condition::constant(self.at::<u16>(304)? & 4 != 0),
            _ => return None,
        })
    }

    /// `physdev_mt()`
    fn bridge_ports(&self) -> Option<Vec<Item>> {
        const NAMES: u32 = 0b11;
        const IS_IN: u32 = 8;
        const IS_BRIDGED_OR_OUT: u32 = 4 | 16;
        let (inverted, asked) = (self.byte(64)?, self.byte(65)?);
        let traits = abi::TRAIT_FROM_BRIDGE | abi::TRAIT_BRIDGED;
        let states = [
            (0, asked & !inverted),
            (abi::TRAIT_FROM_BRIDGE, asked & !NAMES & !(inverted ^ IS_IN)),
            (traits, asked & !NAMES & !(inverted ^ (IS_IN | IS_BRIDGED_OR_OUT))),
        ];
        let matching = states.into_iter().filter(|&(_, failed)| failed == 0);
        let condition = Condition::any(
            matching.map(|(state, _)| Test::equal(key::TRAITS, traits, state).into()),
        );
        let names = (asked & NAMES != 0).then_some(Item::Doubt(Doubt::FromBridge));
        Some([Item::Match(condition)].into_iter().chain(names).collect())
    }

    /// The start of `xt_tcp` and `xt_udp`.
    fn ports(&self, inversions: usize) -> Option<Condition> {
        let [first, last, first_to, last_to] = self.at(0)?;
        let source =
            key::port(key::TRANSPORT, true, first, last).inverted_if(self.has(inversions, 1)?);
        let destination = key::port(key::TRANSPORT, false, first_to, last_to);
        Some(source.and(&destination.inverted_if(self.has(inversions, 2)?)))
    }

    fn tcp(&self) -> Option<Vec<Item>> {
        let flags =
            Condition::from(Test::equal(key::TCP_FLAGS, self.byte(9)? << 16, self.byte(10)? << 16));
        let condition = self.ports(11)?.and(&flags.inverted_if(self.has(11, 4)?));
        let mut items = vec![Item::Doubt(Doubt::OddTransport), Item::Match(condition)];
        items.extend(self.has(8, !0)?.then(|| Item::Unsupported("a TCP option".into())));
        Some(items)
    }

    fn multiport(&self) -> Option<Condition> {
        let sides: &[bool] = [&[true][..], &[false], &[true, false]].get(self.byte(0)? as usize)?;
        let (ports, starts_range): ([u16; 15], [u8; 15]) = (self.at(2)?, self.at(32)?);
        let mut listed = ports.iter().zip(starts_range).take(self.byte(1)? as usize);
        let mut ranges = Vec::new();
        while let Some((&low, starts_range)) = listed.next() {
            let high = if starts_range != 0 { *listed.next()?.0 } else { low };
            ranges.extend(sides.iter().map(|&source| key::port(key::TRANSPORT, source, low, high)));
        }
        Some(Condition::any(ranges).inverted_if(self.has(47, !0)?))
    }

    fn icmp(&self, family: Family) -> Option<Condition> {
        let [kind, low, high, inverted] = self.at::<[u8; 4]>(0)?.map(u32::from);
        let condition = match (family, kind) {
            (Family::Ipv4, 0xff) => Condition::always(),
            _ => key::field(key::TRANSPORT, 0xffff, 16, kind << 8 | low, kind << 8 | high),
        };
        Some(condition.inverted_if(inverted & 1 != 0))
    }

    fn hop_limit(&self, family: Family) -> Option<Condition> {
        let ((word, shift), limit) = (key::hop_limit(family), self.byte(1)?);
        // Equal, unequal, less, greater.
        let modes =
            [(limit, limit, false), (limit, limit, true), (limit, 255, true), (0, limit, true)];
        let &(low, high, inverted) = modes.get(self.byte(0)? as usize)?;
        Some(key::field(word, 0xff, shift, low, high).inverted_if(inverted))
    }

    fn address_range(&self, family: Family, source: bool) -> Option<Condition> {
        let ((offset, flag), size) =
            (if source { (0, 1) } else { (32, 2) }, key::address_size(family));
        if !self.has(64, flag)? {
            return Some(Condition::always());
        }
        let shape = Value::bytes(key::address(family, source), 0, size).shape()?;
        let (low, high) = (self.bytes(offset, size), self.bytes(offset + 16, size));
        Some(if self.has(64, flag << 4)? {
            shape.outside(low, high)
        } else {
            shape.between(low, high)
        })
    }

    fn address_type(&self, family: Family) -> Option<Vec<Item>> {
        const UNICAST: u16 = 1 << libc::RTN_UNICAST;
        const LOCAL: u16 = 1 << libc::RTN_LOCAL;
        /// `match_type6()` wants all that are named of the first, and one of the second.
        const BY_ADDRESS_IPV6: u16 = 1 << libc::RTN_UNSPEC | 1 << libc::RTN_MULTICAST;
        const BY_ROUTE_IPV6: u16 = LOCAL | 1 << libc::RTN_ANYCAST | 1 << libc::RTN_UNREACHABLE;
        let (types, flags): ([u16; 2], u32) = (self.at(0)?, self.at(4)?);
        // IPv6 then looks for a route by that interface.
        if family == Family::Ipv6 && flags > 3 {
            return None;
        }
        let mut items =
            Vec::from_iter((flags > 3 && types[1] != 0).then_some(Item::Doubt(Doubt::Elsewhere)));
        for (side, doubt) in
            [Doubt::SpecialSource, Doubt::SpecialDestination].into_iter().enumerate()
        {
            let (unicast, local) = match (types[side], family) {
                (0, _) => continue,
                (types, Family::Ipv4) => (types & UNICAST != 0, types & LOCAL != 0),
                (types, Family::Ipv6) => (
                    types & (BY_ADDRESS_IPV6 | BY_ROUTE_IPV6) == 0,
                    types & BY_ADDRESS_IPV6 == 0
                        && (types & BY_ROUTE_IPV6 == 0 || types & LOCAL != 0),
                ),
            };
            let matches = match doubt == Doubt::SpecialDestination && local != unicast {
                true => Condition::from(key::DELIVERED).inverted_if(unicast),
                false => Condition::constant(unicast),
            };
            let inverted = flags >> side & 1 != 0;
            items.extend([Item::Doubt(doubt), Item::Match(matches.inverted_if(inverted))]);
        }
        Some(items)
    }

    fn set(&self) -> Option<Vec<Item>> {
        const RETURN_NOMATCH: u32 = 1 << 7;
        let flags = self.byte(3)?;
        let (exceptions, counter_tests) = match self.revision {
            3 => (self.at(40)?, self.byte(8)? | self.byte(24)?),
            4 => (self.at(40)?, self.byte(16)? | self.byte(32)?),
            _ => (flags, 0),
        };
        let query = Query::Ipset {
            index: self.at(0)?,
            sources: (1..=self.byte(2)?.min(6))
                .map(|dimension| flags >> dimension & 1 != 0)
                .collect(),
            exceptions: exceptions & RETURN_NOMATCH != 0,
        };
        (counter_tests == 0).then(|| vec![Item::Lookup { query, inverted: flags & 1 != 0 }])
    }
}
