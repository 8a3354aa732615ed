//! The firewall as a SYN for a server on AF_XDP meets it.

use std::net::{IpAddr, SocketAddr};

use super::condition::Known;
use super::filter::usual_state;
use super::lookup::Lookups;
use super::outlook::{Fate, Outlook};
use super::sequence::Sequence;
use super::{Filter, Item, RuleName, key};
use crate::graph::{Obstacle, ingress_obstacles};
use crate::snapshot::{Course, Firewall, HookPoint, Link};
use crate::{Family, Reason, abi};

const SYN: u32 = 0x02 << 16;
/// With FIN, RST and ACK. The server takes no SYN that has one of those.
const OPENING_FLAGS: u32 = 0x17 << 16;

/// What bears on the rules' results beside the packet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Setting {
    pub link: Link,
    /// A policy rule selects by mark.
    pub routes_by_mark: bool,
    /// The server listens on an address of another interface.
    pub is_elsewhere: bool,
    /// Policy may refuse packets for this host.
    pub has_ipsec: bool,
}

/// `firewall` has been read for [`Course::Delivered`].
pub fn compile(firewall: &Firewall, setting: &Setting) -> Filter {
    let known = |family, segment, flags| known_bits(setting, family, segment, flags);
    let mut filter = Filter::compile_for(firewall, Course::Delivered, known);
    let ipsec = setting
        .has_ipsec
        .then(|| Obstacle::new(Reason::Ipsec, "IPsec policy applies to what this host receives"));
    filter.obstacles.extend(ingress_obstacles(&filter, &setting.link).into_iter().chain(ipsec));
    for family in Family::ALL {
        filter.headers[family]
            .take_if(|_| filter.obstacles.iter().any(|obstacle| obstacle.holds(family)));
    }
    filter
}

/// Why some SYN to `address` that Linux would accept cannot be seen to be accepted.
pub fn why_unjudged(filter: &Filter, setting: &Setting, address: SocketAddr) -> Option<String> {
    let (family, rules) = (Family::of(address.ip()), &filter.source.rules);
    if let Some(obstacle) = filter.obstacles.iter().find(|obstacle| obstacle.holds(family)) {
        return Some(obstacle.detail.clone());
    }
    let sequence = Sequence::of(&filter.source, family, Course::Delivered).ok()?;
    let lookups = Lookups::new(rules, family);
    let exempts =
        rules.tables.iter().flat_map(|table| table.items()).any(|item| *item == Item::Notrack);
    let mut fate = Fate::Judged;
    for (segment, chains) in (0..).zip(&sequence.segments) {
        let mut known = known_bits(setting, family, segment, sequence.flags);
        fix_destination(&mut known, address);
        if !exempts {
            known[usize::from(key::CT_STATE)] =
                (!0, usual_state(segment, sequence.flags, abi::CT_STATE_NEW));
        }
        if !filter.sets_marks[family] {
            known[usize::from(key::MARK)] = (!0, 0);
        }
        for &(point, site) in chains {
            let chain = &rules.tables[site.table].chains[site.chain];
            if point != HookPoint::Ingress || !chain.on_its_devices().given(&known).is_never() {
                fate = fate.then(Outlook::of(rules, site, point, &known, &lookups));
            }
        }
    }
    let Fate::Unjudged(site, because) = fate else { return None };
    let table = &rules.tables[site.table];
    Some(format!(
        "{} needs Linux for {because}",
        RuleName::new(table, &table.chains[site.chain], site.rule)
    ))
}

/// The server answers only a unicast source whose route leaves by its link, so the traits are known.
fn known_bits(setting: &Setting, family: Family, segment: abi::segment, flags: u32) -> Known {
    let mut known: Known = [(0, 0); _];
    key::fix_ingress(&mut known, &setting.link);
    known[usize::from(key::OUT)..usize::from(key::CT_STATE)].fill((!0, 0));
    let tcp = libc::IPPROTO_TCP as u32;
    let states = usual_state(segment, flags, abi::CT_STATE_NEW) | abi::CT_STATE_UNTRACKED;
    let traits = abi::TRAIT_DELIVERED
        | (abi::TRAIT_MARK_RULES * u32::from(setting.routes_by_mark))
        | (abi::TRAIT_ELSEWHERE * u32::from(setting.is_elsewhere));
    let of_header = match family {
        Family::Ipv4 => (key::NETWORK + 2, 0xff << 16, tcp << 16),
        Family::Ipv6 => (key::NETWORK + 1, 0xff << 8, tcp << 8),
    };
    for (word, mask, value) in [
        (key::FAMILY, !0, key::family_word(family)),
        (key::PROTOCOL, !0, tcp),
        (key::TRAITS, !0, traits),
        (key::CT_STATE, !states, 0),
        of_header,
    ] {
        known[usize::from(word)] = (mask, value);
    }
    known
}

fn fix_destination(known: &mut Known, address: SocketAddr) {
    let first = key::address(Family::of(address.ip()), false);
    match address.ip() {
        IpAddr::V4(ip) => key::fix_bytes(known, first, &ip.octets()),
        IpAddr::V6(ip) => key::fix_bytes(known, first, &ip.octets()),
    }
    known[usize::from(key::TRANSPORT)] = (0xffff, address.port().into());
    known[usize::from(key::TCP_FLAGS)] = (OPENING_FLAGS, SYN);
    known[usize::from(key::CT_STATUS)] = (!0, 0);
}
