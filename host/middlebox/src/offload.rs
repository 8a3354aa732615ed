//! Chooses the rules that a NIC can apply by itself, with the same result.

use std::collections::{BTreeMap, HashMap};

use bytemuck::Zeroable;
use shunt_nic::abi::{NIC_RULES, nic_action, nic_key};

use crate::language::{Condition, Layer, Match, Rule, Subject, Target, Value, Version};
use crate::{Rulebook, abi};

/// The place of each field's lowest bit in a [`Pattern`].
const SOURCE: u32 = 96;
const DESTINATION: u32 = 64;
const SOURCE_PORT: u32 = 48;
const DESTINATION_PORT: u32 = 32;
const PROTOCOL: u32 = 24;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NicRules {
    /// The bits of the key that they all test.
    pub(crate) mask: u128,
    pub(crate) entries: BTreeMap<nic_key, (nic_action, abi::rule_name)>,
}

/// What all IPv4 packets that a rule matches have in their 5-tuple.
#[derive(Clone, Copy, Default)]
struct Pattern {
    mask: u128,
    value: u128,
    /// The rule matches every whole TCP or UDP packet that has it.
    is_exact: bool,
}

fn place_of(name: &str) -> Option<u32> {
    Some(match name {
        "ip-saddr" => SOURCE,
        "ip-daddr" => DESTINATION,
        "tcp-sport" | "udp-sport" => SOURCE_PORT,
        "tcp-dport" | "udp-dport" => DESTINATION_PORT,
        "ip-proto" => PROTOCOL,
        _ => return None,
    })
}

impl Pattern {
    fn of(rule: &Rule) -> Self {
        let mut pattern = Self { is_exact: true, ..Self::default() };
        if let Some(layer) = rule.scope.transport {
            let protocol = [(Layer::Tcp, 6), (Layer::Udp, 17)]
                .iter()
                .find(|known| known.0 == layer)
                .map_or(1, |known| known.1);
            pattern.fix(0xff << PROTOCOL, protocol << PROTOCOL);
        }
        for test in &rule.matches {
            let &Match {
                is_negated: false,
                subject: Subject::Field(field),
                test: Some((Condition::Equal, ref value)),
            } = test
            else {
                pattern.is_exact = false;
                continue;
            };
            match (place_of(field.name), value) {
                (Some(place), Value::Number(number)) => {
                    pattern.fix(field.most() << place, number << place)
                }
                (Some(place), Value::Prefix(address, length)) => {
                    pattern
                        .fix((field.most() & !(field.most() >> length)) << place, address << place);
                    pattern.is_exact = false;
                }
                _ => pattern.is_exact = false,
            }
        }
        let protocol =
            (pattern.mask >> PROTOCOL & 0xff != 0).then_some(pattern.value >> PROTOCOL & 0xff);
        pattern.is_exact &= matches!(protocol, None | Some(6 | 17));
        pattern
    }

    fn fix(&mut self, mask: u128, value: u128) {
        self.is_exact &= (self.value ^ value) & self.mask & mask == 0;
        self.value |= value & !self.mask;
        self.mask |= mask;
    }
}

/// The mask's own key tells the NIC which fields to take, and keeps its entries from any other's.
pub(crate) fn key_of(value: u128, mask: u128) -> nic_key {
    let places = [SOURCE, DESTINATION, SOURCE_PORT, DESTINATION_PORT, PROTOCOL];
    let fields = places.into_iter().fold(0, |fields, place| fields << 1 | mask >> place & 1);
    bytemuck::cast((value | fields).to_be_bytes())
}

fn action_of(rule: &Rule) -> Option<nic_action> {
    let mut action = nic_action::zeroed();
    let (mut mask, mut value) = (0u128, 0u128);
    for target in &rule.targets {
        let (field, number) = match *target {
            Target::Drop(chance) if u32::from(chance) == abi::CERTAIN => {
                return Some(nic_action { drops: 1, ..action });
            }
            Target::Modify(Subject::Field(field), Value::Number(number)) => (field, number),
            _ => return None,
        };
        let place = match field.name {
            "ip-dscp" => 18,
            "ip-ecn" => 16,
            "ip-ttl" => 8,
            "ip-proto" => return None,
            name => place_of(name)?,
        };
        mask |= field.most() << place;
        value = value & !(field.most() << place) | number << place;
    }
    [action.mask, action.value] = [mask, value].map(|bits| bytemuck::cast(bits.to_be_bytes()));
    action.of_header = checksum_of(value & !(u128::from(u32::MAX) << DESTINATION_PORT));
    action.of_transport = checksum_of(value >> DESTINATION_PORT);
    Some(action)
}

/// As on the wire. A number and the sum of its halfwords leave the same remainder.
fn checksum_of(bits: u128) -> u16 {
    (!((bits % 0xffff) as u16)).to_be()
}

/// Counts the rules that can match a packet of a given key.
#[derive(Default)]
struct Rivals(HashMap<u128, HashMap<u128, usize>>);

impl Rivals {
    fn add(&mut self, pattern: Pattern, mask: u128) {
        *self.0.entry(pattern.mask & mask).or_default().entry(pattern.value & mask).or_default() +=
            1;
    }

    fn of(&self, value: u128) -> usize {
        self.0.iter().filter_map(|(mask, values)| values.get(&(value & mask))).sum()
    }
}

impl NicRules {
    pub fn choose(book: &Rulebook) -> Self {
        let of_ipv4 = book
            .held
            .iter()
            .filter(|held| held.rule.scope.versions().any(|version| version == Version::Ipv4));
        let rules = Vec::from_iter(of_ipv4.map(|held| (held, Pattern::of(&held.rule))));
        // A connection's replies need not match its rule.
        let stateful = || rules.iter().map(|(held, _)| &held.rule).filter(|rule| rule.is_stateful);
        let (may_rewrite, may_drop) = (
            stateful().next().is_none(),
            stateful().all(|rule| rule.targets[0].subject().is_some()),
        );
        let candidates =
            rules.iter().filter(|(held, pattern)| pattern.is_exact && !held.rule.is_stateful);
        let candidates = Vec::from_iter(candidates.filter_map(|&(held, pattern)| {
            let action = action_of(&held.rule)
                .filter(|action| if action.drops != 0 { may_drop } else { may_rewrite })?;
            Some((held.name, pattern, action))
        }));

        let mut counts = BTreeMap::<u128, usize>::new();
        candidates.iter().for_each(|(_, pattern, _)| *counts.entry(pattern.mask).or_default() += 1);
        let mut masks = Vec::from_iter(counts);
        masks.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        let with_mask = |(mask, _): (u128, usize)| {
            let (mut all, mut accepting) = (Rivals::default(), Rivals::default());
            for (held, pattern) in &rules {
                all.add(*pattern, mask);
                if held.rule.targets[0] == Target::Accept {
                    accepting.add(*pattern, mask);
                }
            }
            let mut entries = BTreeMap::new();
            for &(name, Pattern { value, .. }, action) in
                candidates.iter().filter(|(_, pattern, _)| pattern.mask == mask)
            {
                if entries.len() == NIC_RULES as usize {
                    break;
                }
                if if action.drops != 0 { accepting.of(value) == 0 } else { all.of(value) == 1 } {
                    entries.entry(key_of(value, mask)).or_insert((action, name));
                }
            }
            Self { mask, entries }
        };
        masks.into_iter().map(with_mask).find(|rules| !rules.is_empty()).unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Links, RuleFile};

    #[test]
    fn a_rule_goes_to_the_nic_only_where_no_other_could_change_its_result() {
        const DROP: &str = "add ip-saddr 10.0.0.1 drop";
        const MOD: &str = "add udp-dport 53 mod ip-daddr 10.0.0.9 mod ip-dscp 4";
        for (rules, serials) in [
            (&[DROP, "add ip-saddr 10.0.0.2 drop", "add tcp-syn mod ip-ttl 9"][..], &[1, 2][..]),
            (&[DROP, "add ip-saddr 10.1.0.0/16 accept", "add net-proto ip6 accept"], &[1]),
            (&[DROP, "add tcp-dport 22 accept"], &[]),
            (&[DROP, "add ip-saddr != 10.0.0.2 accept"], &[]),
            (&[DROP, "add-stateful ip-saddr 10.1.0.0/16 accept"], &[]),
            (&["add ip-saddr 10.0.0.1 drop 50", "add ip-saddr 10.0.0.2 ip-df drop"], &[]),
            (&[MOD, "add tcp-dport > 53 drop", "add udp-dport 54 accept"], &[1]),
            (&[MOD, "add ip-ttl 1 drop"], &[]),
            (&[MOD, MOD], &[]),
            (&[MOD, "add-stateful tcp-syn shuffle tcp-sport"], &[]),
            (&["add udp-dport 53 mod ip-id 4"], &[]),
        ] {
            let file = RuleFile { name: String::new(), text: rules.join("\n") };
            let chosen =
                NicRules::choose(&Rulebook::default().loaded(&file, &Links::default()).unwrap());
            assert_eq!(
                Vec::from_iter(chosen.entries.values().map(|entry| entry.1.serial)),
                serials,
                "{rules:?}"
            );
        }
    }
}
