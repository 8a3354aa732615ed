//! The drops by exact source that come before anything else touches a packet, and that a NIC can
//! therefore make without changing the result.

use std::net::IpAddr;

use shunt_helpers::classifier::Test;

use super::condition::Known;
use super::lookup::Lookups;
use super::program::Site;
use super::sequence::Sequence;
use super::{Condition, CounterId, Item, Rule, Ruleset, Verdict, key};
use crate::snapshot::{HookPoint, Link};
use crate::{Family, abi};

const MAX_RULES: usize = 256;
const MAX_SOURCES: usize = shunt_nic::abi::BLOCKLIST_ENTRIES as usize;

/// One of the first rules on a packet's way.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LeadingRule {
    pub family: Family,
    /// Tests of the ingress interface; the rule does nothing on others.
    interfaces: Condition,
    /// It drops all that comes from these.
    pub sources: Vec<IpAddr>,
    pub counter: Option<CounterId>,
    pub at_ingress: bool,
    /// It does more, so no later rule may overtake it.
    is_last: bool,
}

/// The places in `rules` of those that drop something on `link`.
pub fn on_link(rules: &[LeadingRule], link: &Link, family: Family) -> Vec<usize> {
    let mut known: Known = [(0, 0); _];
    key::fix_ingress(&mut known, link);
    let mut found = Vec::new();
    for (index, rule) in rules.iter().enumerate().filter(|(_, rule)| rule.family == family) {
        if rule.interfaces.clone().given(&known).is_always() {
            found.extend((!rule.sources.is_empty()).then_some(index));
            if rule.is_last {
                break;
            }
        }
    }
    found
}

pub fn leading_rules(
    rules: &Ruleset,
    family: Family,
    sequence: &Sequence,
    known: &Known,
) -> Vec<LeadingRule> {
    // Conntrack takes note of a packet that is dropped later.
    let untouched =
        if sequence.flags & abi::FILTER_TRACKS == 0 { abi::SEGMENT_BEFORE_SNAT } else { 1 };
    let lookups = Lookups::new(rules, family);
    let mut found: Vec<LeadingRule> = Vec::new();
    for &(point, site) in sequence.segments[..untouched as usize].iter().flatten() {
        let chain = &rules.tables[site.table].chains[site.chain];
        let at_ingress = point == HookPoint::Ingress;
        let interfaces = if at_ingress { chain.on_its_devices() } else { Condition::always() };
        let barrier = LeadingRule {
            family,
            interfaces,
            sources: Vec::new(),
            counter: None,
            at_ingress,
            is_last: true,
        };
        let of_rules =
            chain.rules.iter().filter_map(|rule| examine(rule, site, &barrier, &lookups, known));
        let policy_acts =
            chain.base.as_ref().is_some_and(|base| base.drops || base.counter.is_some());
        for rule in of_rules.chain(policy_acts.then(|| barrier.clone())) {
            let ends = rule.is_last && rule.interfaces.is_always();
            found.push(rule);
            if ends || found.len() == MAX_RULES {
                return found;
            }
        }
    }
    found
}

/// `None` for a rule that matches nothing of this family.
fn examine(
    rule: &Rule,
    site: Site,
    barrier: &LeadingRule,
    lookups: &Lookups<'_>,
    known: &Known,
) -> Option<LeadingRule> {
    let mut leading = barrier.clone();
    let of_interface = |test: &Test| (key::IN..key::OUT).contains(&test.word);
    let mut sources = None;
    for item in &rule.items {
        let counted = leading.counter.is_some();
        let condition = match item {
            Item::Match(condition) if !counted => condition.clone().given(known),
            Item::Lookup { query, inverted: false } if !counted => {
                match lookups.members(site.table, query) {
                    Some(members) => members,
                    None => return Some(leading),
                }
            }
            Item::Doubt(doubt) if doubt.condition(HookPoint::Ingress).given(known).is_never() => {
                continue;
            }
            Item::Count(nth) if !counted => {
                leading.counter = Some(rule.counter(*nth));
                continue;
            }
            Item::CountNamed(counter) if !counted => {
                leading.counter = Some(counter.identity);
                continue;
            }
            Item::Verdict(Verdict::Drop) => {
                let Condition(alternatives) = sources.unwrap_or_else(Condition::always);
                let exact =
                    alternatives.iter().filter_map(|tests| exact_source(tests, leading.family));
                leading.sources = exact.take(MAX_SOURCES).collect();
                leading.is_last = leading.sources.len() < alternatives.len();
                return Some(leading);
            }
            _ => return Some(leading),
        };
        if condition.is_never() {
            return None;
        } else if condition.0.iter().flatten().all(of_interface) {
            leading.interfaces = leading.interfaces.and(&condition);
        } else if sources.replace(condition).is_some() {
            return Some(leading);
        }
    }
    Some(leading)
}

fn exact_source(tests: &[Test], family: Family) -> Option<IpAddr> {
    let (first, words) = (key::address(family, true), key::address_size(family) / 4);
    let word = |nth: u8| {
        tests
            .iter()
            .find(|test| **test == Test::equal(first + nth, !0, test.low))
            .map(|test| test.low)
    };
    let bits =
        (0..words as u8).try_fold(0u128, |bits, nth| Some(bits << 32 | u128::from(word(nth)?)))?;
    let address = match family {
        Family::Ipv4 => IpAddr::V4((bits as u32).into()),
        Family::Ipv6 => IpAddr::V6(bits.into()),
    };
    // Linux drops some of these before any rule counts them.
    (tests.len() == words && !address.is_multicast() && !address.is_loopback()).then_some(address)
}
