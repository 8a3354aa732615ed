//! Seeded rules and networks, the same in every run, that the traffic passes without a match.

use std::collections::BTreeSet;
use std::iter::repeat_with;

use super::rule::{ANY_PORT, Network, Ports, Rule};
use crate::traffic::{MAX_FLOWS, Traffic};

/// Prefix lengths and their weights. As in ClassBench's sets, most are hosts or end on a byte.
#[rustfmt::skip]
const RULE_LENGTHS: &[(u32, u32)] = &[
    (0, 12), (8, 3), (12, 2), (16, 9), (18, 2), (20, 3), (21, 2), (22, 3), (23, 3), (24, 20),
    (26, 3), (27, 2), (28, 4), (30, 2), (32, 30),
];
#[rustfmt::skip]
const SET_LENGTHS: &[(u32, u32)] =
    &[(16, 1), (18, 1), (19, 2), (20, 4), (21, 4), (22, 10), (23, 8), (24, 40), (28, 5), (32, 25)];
const PROTOCOLS: &[(Option<&str>, u32)] =
    &[(Some("tcp"), 55), (Some("udp"), 30), (Some("icmp"), 5), (None, 10)];
const SERVICES: [u16; 12] = [9, 21, 22, 25, 53, 80, 123, 161, 443, 3306, 5060, 8080];
/// The rules' addresses cluster in this many /16s, so that prefixes nest and overlap.
const SITES: u32 = 256;

pub fn blocklist(count: u32) -> Vec<Rule> {
    let mut random = Random(1);
    let rule = || Rule { source: Network::around(elsewhere(random.next()), 32), ..Rule::DROP_ALL };
    repeat_with(rule).take(count as usize).collect()
}

/// All different. Many match the traffic in some fields, so no single field rules them all out.
pub fn mixed(count: u32) -> Vec<Rule> {
    let (mut random, mut seen) = (Random(2), BTreeSet::new());
    let mut rules: Vec<_> = repeat_with(|| random.rule())
        .filter(|rule| !may_match_traffic(rule) && seen.insert(Rule { accepts: false, ..*rule }))
        .take(count as usize)
        .collect();
    // Narrow rules come first, or a few wide ones would leave most of the rest unreachable.
    rules.sort_by_key(|rule| {
        let addresses = |network: Network| u128::from(network.span().1 - network.span().0) + 1;
        let ports = |(first, last): Ports| u64::from(last - first) + 1;
        (
            addresses(rule.source) * addresses(rule.destination),
            ports(rule.source_ports) * ports(rule.destination_ports),
            rule.protocol.is_none(),
        )
    });
    rules
}

pub fn networks(count: usize) -> BTreeSet<Network> {
    let (mut random, mut networks) = (Random(3), BTreeSet::new());
    while networks.len() < count {
        networks.insert(Network::around(elsewhere(random.next()), random.weighted(SET_LENGTHS)));
    }
    networks
}

/// A unicast address outside the rig's 10.0.0.0/8.
fn elsewhere(bits: u32) -> u32 {
    (11 << 24) + bits % (213 << 24)
}

fn may_match_traffic(rule: &Rule) -> bool {
    fn overlap<T: Ord>(one: (T, T), other: (T, T)) -> bool {
        one.0 <= other.1 && other.0 <= one.1
    }
    let traffic = Traffic::USUAL;
    let ((from, to), (last_from, _)) = (traffic.ends(0), traffic.ends(MAX_FLOWS - 1));
    let (source, destination) = (from.ip().to_bits(), to.ip().to_bits());
    matches!(rule.protocol, None | Some("udp"))
        && overlap(rule.source.span(), (source, source))
        && overlap(rule.destination.span(), (destination, destination + (traffic.prefixes << 8)))
        && overlap(rule.source_ports, (from.port(), last_from.port()))
        && overlap(rule.destination_ports, (to.port(), to.port()))
}

/// SplitMix64.
struct Random(u64);

impl Random {
    fn next(&mut self) -> u32 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) as u32
    }

    fn below(&mut self, limit: u32) -> u32 {
        self.next() % limit
    }

    fn weighted<T: Copy>(&mut self, choices: &[(T, u32)]) -> T {
        let mut rest = self.below(choices.iter().map(|choice| choice.1).sum());
        let mut index = 0;
        while rest >= choices[index].1 {
            rest -= choices[index].1;
            index += 1;
        }
        choices[index].0
    }

    fn rule(&mut self) -> Rule {
        let (from, to) = Traffic::USUAL.ends(0);
        let protocol = self.weighted(PROTOCOLS);
        let has_ports = matches!(protocol, Some("tcp" | "udp"));
        Rule {
            source: self.network(from.ip().to_bits()),
            destination: self.network(to.ip().to_bits()),
            protocol,
            source_ports: if has_ports && self.below(5) == 0 { self.ports() } else { ANY_PORT },
            destination_ports: if has_ports && self.below(5) > 0 { self.ports() } else { ANY_PORT },
            accepts: self.below(2) == 0,
        }
    }

    /// One in ten lies in or around the /16 of `traffic`.
    fn network(&mut self, traffic: u32) -> Network {
        let far = elsewhere(Self(self.below(SITES).into()).next());
        let site = if self.below(10) == 0 { traffic } else { far };
        Network::around((site & !0xffff) | self.below(1 << 16), self.weighted(RULE_LENGTHS))
    }

    fn ports(&mut self) -> Ports {
        let service = SERVICES[self.below(SERVICES.len() as u32) as usize];
        let (port, width) = (1 + self.below(60_000) as u16, 1 + self.below(2000) as u16);
        self.weighted(&[
            ((service, service), 45),
            ((port, port), 25),
            ((port, port + width), 15),
            ((1024, u16::MAX), 10),
            ((0, 1023), 5),
        ])
    }
}
