//! The firewall as a SYN for a server on AF_XDP meets it.

use std::net::{IpAddr, SocketAddr};

use super::condition::Known;
use super::lookup::Lookups;
use super::outlook::{Fate, Outlook};
use super::sequence::Sequence;
use super::{Filter, RuleName, key};
use crate::snapshot::{Course, Firewall, HookPoint, Link};
use crate::{Family, abi};

const SYN: u32 = 0x02 << 16;
/// With FIN, RST and ACK. The server takes no SYN that has one of those.
const OPENING_FLAGS: u32 = 0x17 << 16;

/// `firewall` has been read for [`Course::Delivered`].
pub fn compile(firewall: &Firewall, link: &Link) -> Filter {
    Filter::compile_for(firewall, Course::Delivered, |family, segment, flags| {
        known_bits(link, family, segment, flags)
    })
}

/// Why some SYN to `address` that Linux would accept cannot be seen to be accepted.
pub fn why_unjudged(filter: &Filter, link: &Link, address: SocketAddr) -> Option<String> {
    let (family, rules) = (Family::of(address.ip()), &filter.source.rules);
    if let Some(obstacle) = filter.obstacles.iter().find(|obstacle| obstacle.holds(family)) {
        return Some(obstacle.detail.clone());
    }
    let sequence = Sequence::of(&filter.source, family, Course::Delivered).ok()?;
    let lookups = Lookups::new(rules, family);
    let mut fate = Fate::Judged;
    for (segment, chains) in (0..).zip(&sequence.segments) {
        let mut known = known_bits(link, family, segment, sequence.flags);
        fix_destination(&mut known, address);
        // Rules that exempt connections from tracking are rare, and then rules for both states count.
        if !rules
            .tables
            .iter()
            .flat_map(|table| table.items())
            .any(|item| *item == super::Item::Notrack)
        {
            known[usize::from(key::CT_STATE)] = (!0, usual_state(segment, sequence.flags));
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

fn usual_state(segment: abi::segment, flags: u32) -> u32 {
    let is_tracked = segment > abi::SEGMENT_BEFORE_TRACKING && flags & abi::FILTER_TRACKS != 0;
    if is_tracked { abi::CT_STATE_NEW } else { abi::CT_STATE_INVALID }
}

/// The server answers only a unicast source whose route leaves by `link`, so no trait is in doubt.
fn known_bits(link: &Link, family: Family, segment: abi::segment, flags: u32) -> Known {
    let mut known: Known = [(0, 0); _];
    key::fix_ingress(&mut known, link);
    known[usize::from(key::OUT)..usize::from(key::CT_STATE)].fill((!0, 0));
    let tcp = libc::IPPROTO_TCP as u32;
    let states = usual_state(segment, flags) | abi::CT_STATE_UNTRACKED;
    let of_header = match family {
        Family::Ipv4 => (key::NETWORK + 2, 0xff << 16, tcp << 16),
        Family::Ipv6 => (key::NETWORK + 1, 0xff << 8, tcp << 8),
    };
    for (word, mask, value) in [
        (key::FAMILY, !0, key::family_word(family)),
        (key::PROTOCOL, !0, tcp),
        (key::TRAITS, !0, abi::TRAIT_DELIVERED),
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
